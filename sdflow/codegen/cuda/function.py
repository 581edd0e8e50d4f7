"""A kernel from outside: its parameters, the scratch memory that it asks of the host, and its launch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from sdflow.analysis.gpu.layout import Layout
from sdflow.analysis.gpu.parts import Part
from sdflow.analysis.gpu.stages import ThreadStage
from sdflow.codegen.abi import Kernel
from sdflow.codegen.cuda.combiners import Combiners
from sdflow.codegen.printing import Printer
from sdflow.codegen.spelling import ctype
from sdflow.ir import DType, Storage
from sdflow.symbolic import ZERO, Expr, ExprLike, expr, maximum, minimum, total

_MOST_BLOCKS = 2**31 - 1
_SCRATCH_BYTES_A_LAUNCH = 256 << 20
_FEW_GATHERED_BYTES = 64
_RESIDENT_THREADS, _RESIDENT_BLOCKS = 1024, 16
_LIGHT_BYTES, _LIGHT_ACCESSES = 160, 100
"""The data in registers, and the accesses, that should still fit the 64 registers of so many resident threads."""


@dataclass(frozen=True)
class _Parameter:
    declaration: str
    argument: str


class Function:
    """Collects what the body turns out to need, and then writes the signature and the launch."""

    def __init__(self, layout: Layout, host: Printer) -> None:
        self.layout, self.host, self.context = layout, host, host.context
        location = layout.kernel.location
        self.name = self.context.names.fresh(
            f"{self.context.graph.name}_{f'line{location.line}' if location else 'map'}"
        )
        self.namer = self.context.graph.namer()
        self.combiners = Combiners(host, self.context.device.reserve())
        self._parameters: dict[str, _Parameter] = {}
        self._buffers: list[tuple[str, DType, Expr]] = []
        self._tickets = ZERO
        self._loaded_bytes = 0
        self._gathers = False

    def parameter(self, name: str, kind: str, argument: str) -> str:
        self._parameters.setdefault(name, _Parameter(f"{kind} {name}", argument))
        return name

    def buffer(self, hint: str, dtype: DType, count: ExprLike) -> str:
        """A pointer to uninitialised global memory that lasts for the launch."""
        name = self.context.names.fresh(hint)
        self._buffers.append((name, dtype, expr(count)))
        return self.parameter(name, f"{ctype(dtype)}*", f"{name}.data")

    def tickets(self, count: Expr) -> tuple[str, Expr]:
        """A pointer to counters at zero, and the position of the first of `count` new ones."""
        first, self._tickets = self._tickets, self._tickets + count
        return self.parameter(self._tickets_name, "unsigned*", self._tickets_name), first

    def divisor(self, value: Expr) -> str:
        """An `sd::Divisor` for a value that the host knows."""
        self.context.headers.add("divisor.h")
        name = self.context.names.own(f"by {value}")
        return self.parameter(name, "const sd::Divisor", f"sd::Divisor::of({self.host.index(value)})")

    def fault(self) -> str:
        return self.parameter(self._fault_name, "sd::Fault*", self._fault_name)

    @cached_property
    def _tickets_name(self) -> str:
        return self.context.names.fresh("tickets")

    @cached_property
    def _fault_name(self) -> str:
        return self.context.names.fresh("fault")

    # ---- A grid may take several launches: if it is too large, or if its temporaries would be ----

    def scratch_slices(self, owner: Part, name: str) -> int | None:
        """How many slices of a tensor each block has in global memory; None unless that is where it is kept."""
        teams, piece = self.layout.teams, self.layout.homes.slices[owner, name]
        if piece.tensor.storage == Storage.GPU_GLOBAL:
            return teams.count(teams.team_inside(owner))
        return None if piece.tensor.storage == Storage.GPU_SHARED or piece.in_registers else teams.threads

    @cached_property
    def blocks_at_once(self) -> Expr:
        layout, teams = self.layout, self.layout.teams
        bytes_a_block = total(
            layout.pitch(owner, name) * (self.scratch_slices(owner, name) or 0) * piece.tensor.dtype.itemsize
            for (owner, name), piece in layout.homes.slices.items()
        )
        most = expr(_MOST_BLOCKS) if bytes_a_block == 0 else _SCRATCH_BYTES_A_LAUNCH // bytes_a_block
        return maximum(most // teams.cluster, 1) * teams.cluster

    @cached_property
    def first_block(self) -> str | None:
        """The symbol for the number of a launch's first block, if there may be several launches."""
        most = self.host.facts.bounds(self.layout.teams.blocks - self.blocks_at_once)[1]
        return None if most is not None and most <= 0 else self.namer.fresh("first_block")

    @property
    def blocks_a_launch(self) -> Expr:
        blocks = self.layout.teams.blocks
        return minimum(blocks, self.blocks_at_once) if self.first_block else blocks

    # ---- Text ----

    @contextmanager
    def definition(self) -> Iterator[None]:
        out, teams = self.context.device, self.layout.teams
        out.line()
        head = out.reserve()
        with out.block():
            self.prologue = out.reserve()
            yield
        clusters = f" __cluster_dims__({teams.cluster}, 1, 1)" if teams.cluster > 1 else ""
        head.line(f'extern "C" __global__ void __launch_bounds__({self._launch_bounds()}){clusters}')
        head.line(f"{self.name}({', '.join(parameter.declaration for parameter in self._parameters.values())})")

    def note_loads(self, size: int, *, gathers: bool = False) -> None:
        """A thread has this many bytes in flight at some point."""
        self._gathers |= gathers
        self._loaded_bytes = max(self._loaded_bytes, size)

    def _launch_bounds(self) -> str:
        """Unless it is told how many threads are enough, the assembler spills a light kernel to fit in more."""
        layout, threads = self.layout, self.layout.teams.threads
        pieces = (piece for piece in layout.homes.slices.values() if piece.in_registers and piece.tensor.ndim)
        kept = arrays = sum(piece.size.offset * piece.tensor.dtype.itemsize for piece in pieces if piece.size)
        stages = (stage for rooted in layout.reductions.stages.values() for stage in rooted)
        kept += sum(stage.size * stage.tensor.dtype.itemsize for stage in stages if isinstance(stage, ThreadStage))
        if self._gathers and kept + self._loaded_bytes <= _FEW_GATHERED_BYTES:
            return str(threads)  # It waits for memory several times in turn, and gains from every resident thread.
        # Loads that fill the kept arrays need no registers of their own.
        live = kept + self._loaded_bytes * (self._loaded_bytes != arrays)
        light = live <= _LIGHT_BYTES and len(layout.kernel.accesses) <= _LIGHT_ACCESSES
        return f"{threads}, {min(_RESIDENT_THREADS // threads, _RESIDENT_BLOCKS)}" if light else str(threads)

    def launch(self) -> None:
        host, teams, kernel = self.host, self.layout.teams, self.layout.kernel
        self.context.kernels.append(Kernel(self.name, teams.threads, teams.cluster, kernel.map.id, kernel.location))
        with host.out.block():
            self._allocate()
            if self.first_block is None:
                self._launch(str(host.index(teams.blocks)))
                return
            first, blocks, step = (
                host.symbol(self.first_block),
                host.index(teams.blocks),
                host.index(self.blocks_at_once),
            )
            with host.out.block(f"for (int64_t {first} = 0; {first} < ({blocks}); {first} += {step})"):
                self._launch(f"sd::min(({blocks}) - {first}, {step})")

    def _allocate(self) -> None:
        host = self.host
        for name, dtype, count in self._buffers:
            host.out.line(f"sdflow::DeviceBuffer<{ctype(dtype)}> {name}(rt);")
            host.out.line(f"SDFLOW_TRY({name}.allocate({host.index(count)}));")
        requests = {
            self._tickets_name: f"rt->zeroed(rt, {host.index(4 * maximum(self._tickets, 1))})",
            self._fault_name: "rt->device_fault(rt)",
        }
        for name, request in requests.items():
            if name in self._parameters:
                host.out.line(f"void* {name} = {request};")
                host.out.line(f"if (!{name}) return SDFLOW_FAILED;")

    def _launch(self, blocks: str) -> None:
        shape = [str(len(self.context.kernels) - 1), blocks, str(self.host.index(self.layout.shared_bytes))]
        arguments = ", ".join(shape + [parameter.argument for parameter in self._parameters.values()])
        self.host.out.line(f"SDFLOW_TRY(sdflow::launch(rt, {arguments}));  // {self.name}")
