"""A kernel from outside: its parameters, the scratch memory that it asks of the host, and its launch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from sdflow.analysis.kernel_names import kernel_names
from sdflow.codegen.abi import Kernel
from sdflow.codegen.cuda.combiners import Combiners
from sdflow.codegen.printing import Printer
from sdflow.codegen.spelling import ctype
from sdflow.ir import DType, Map
from sdflow.lowering.gpu.grid import Grid
from sdflow.lowering.repeats import Repeat
from sdflow.symbolic import ZERO, Expr, ExprLike, expr, maximum


@dataclass(frozen=True)
class _Parameter:
    declaration: str
    argument: Callable[[Printer, Repeat | None], object]
    """Its value at a launch, of the kernel's own map or of one that repeats it."""


class KernelFunction:
    """Collects what the body turns out to need, and then writes the signature and the launch."""

    def __init__(self, grid: Grid, host: Printer) -> None:
        self.grid, self.analysis, self.host, self.context = grid, grid.analysis, host, host.context
        graph = self.context.graph
        own = kernel_names(graph)[grid.analysis.kernel.map.id]
        self.name = self.context.names.fresh(f"{graph.name}_{'kernel' if own == graph.name else own}")
        self.namer = self.context.graph.namer()
        self.combiners = Combiners(host, self.context.device.reserve())
        self._parameters: dict[str, _Parameter] = {}
        self._buffers: list[tuple[str, DType, Expr]] = []
        self._tickets = ZERO
        self.first_block = None if grid.blocks_at_once is None else self.namer.fresh("first_block")
        """The symbol for the number of a launch's first block, if there may be several launches."""

    def parameter(self, name: str, kind: str, argument: Callable[[Printer, Repeat | None], object] | str) -> str:
        value = (lambda host, repeat: argument) if isinstance(argument, str) else argument
        self._parameters.setdefault(name, _Parameter(f"{kind} {name}", value))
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
        return self.parameter(name, "const sd::Divisor", lambda host, _: f"sd::Divisor::of({host.index(value)})")

    def fault(self) -> str:
        return self.parameter(self._fault_name, "sd::Fault*", self._fault_name)

    @cached_property
    def _tickets_name(self) -> str:
        return self.context.names.fresh("tickets")

    @cached_property
    def _fault_name(self) -> str:
        return self.context.names.fresh("fault")

    # ---- Text ----

    @contextmanager
    def definition(self) -> Iterator[None]:
        out, teams = self.context.device, self.analysis.teams
        out.line()
        head = out.reserve()
        with out.block():
            self.prologue = out.reserve()
            yield
        clusters = f" __cluster_dims__({teams.cluster}, 1, 1)" if teams.cluster > 1 else ""
        bounds = ", ".join(map(str, filter(None, (teams.threads, self.grid.resident_blocks))))
        head.line(f'extern "C" __global__ void __launch_bounds__({bounds}){clusters}')
        head.line(f"{self.name}({', '.join(parameter.declaration for parameter in self._parameters.values())})")

    def launch(self, host: Printer, kernel: Map) -> None:
        """For the kernel's own map, or one that repeats it."""
        teams, repeat = self.analysis.teams, kernel.decision(Repeat)
        self.context.kernels.append(Kernel(self.name, teams.threads, teams.cluster, kernel.id, kernel.nearest_location))
        with host.out.block():
            self._allocate(host)
            if self.first_block is None or self.grid.blocks_at_once is None:
                self._launch(host, repeat, str(host.index(teams.blocks)))
                return
            first, blocks, step = (
                host.symbol(self.first_block),
                host.index(teams.blocks),
                host.index(self.grid.blocks_at_once),
            )
            with host.out.block(f"for (int64_t {first} = 0; {first} < ({blocks}); {first} += {step})"):
                self._launch(host, repeat, f"sd::min(({blocks}) - {first}, {step})")

    def _allocate(self, host: Printer) -> None:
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

    def _launch(self, host: Printer, repeat: Repeat | None, blocks: str) -> None:
        shape = [len(self.context.kernels) - 1, blocks, host.index(self.analysis.shared_bytes)]
        arguments = [*shape, *(parameter.argument(host, repeat) for parameter in self._parameters.values())]
        host.out.line(f"SDFLOW_TRY(sdflow::launch(rt, {', '.join(map(str, arguments))}));  // {self.name}")
