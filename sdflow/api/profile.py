"""`sdflow.profile`: where a call's time goes."""

from __future__ import annotations

import contextlib
import html
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from sdflow.analysis.advice import occupancy
from sdflow.api.compile import Compiled, compile
from sdflow.api.dispatch import Dispatcher
from sdflow.api.program import Program
from sdflow.errors import Location, MissingDependency
from sdflow.ir import Element, Graph
from sdflow.runtime.bench import Bench, Work
from sdflow.runtime.gpu.cubins import cubin_of


@dataclass(frozen=True)
class KernelProfile:
    """One kernel, copy or library routine. `seconds` covers all its launches in a call, and the rest one launch.

    bytes      the least traffic that the graph allows: each element that is read or written, once
    occupancy  the share of a multiprocessor's threads that the kernel can keep resident
    """

    name: str
    launches: int
    seconds: float
    element_id: int = 0
    location: Location | None = None
    bytes: int | None = None
    blocks: int | None = None
    threads: int | None = None
    shared_bytes: int | None = None
    registers: int | None = None
    spill_bytes: int | None = None
    occupancy: float | None = None

    @property
    def bandwidth(self) -> float | None:
        """Bytes a second."""
        return self.bytes * self.launches / self.seconds if self.bytes and self.seconds else None


_COLUMNS: dict[str, Callable[[KernelProfile], object]] = {
    "kernel": lambda kernel: kernel.name,
    "launches": lambda kernel: kernel.launches,
    "µs": lambda kernel: f"{kernel.seconds * 1e6:,.1f}",
    "GB/s": lambda kernel: kernel.bandwidth and f"{kernel.bandwidth / 1e9:,.1f}",
    "grid": lambda kernel: kernel.blocks,
    "block": lambda kernel: kernel.threads,
    "registers": lambda kernel: kernel.registers,
    "spills": lambda kernel: kernel.spill_bytes,
    "shared": lambda kernel: kernel.shared_bytes,
    "occupancy": lambda kernel: kernel.occupancy and f"{kernel.occupancy:.0%}",
}


@dataclass(frozen=True, repr=False)
class Profile:
    """`seconds` is the time of a run: the sum over `kernels` if there are any, and else by the wall clock.

    `bytes` counts the arguments and results once each.
    """

    compiled: Compiled
    seconds: float
    bytes: int
    kernels: tuple[KernelProfile, ...]

    def __repr__(self) -> str:
        return "\n".join([self._headline(), *(_aligned(self._table()) if self.kernels else ())])

    def _repr_html_(self) -> str:
        from sdflow.files.pictures import notebook_html

        rows = ("".join(f"<td>{html.escape(cell)}</td>" for cell in row) for row in self._table() * bool(self.kernels))
        table = f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"
        times = {
            k.element_id: f"{k.seconds * 1e6:,.1f} µs, {k.seconds / (self.seconds or 1):.0%}" for k in self.kernels
        }
        return f"<p>{html.escape(self._headline())}</p>{table}{notebook_html(self.compiled.graph, times) or ''}"

    def _headline(self) -> str:
        rate = f", {self.bytes / self.seconds / 1e9:,.1f} GB/s over its arguments and results" if self.seconds else ""
        return f"{self.compiled.signature.name} on {self.compiled.target}: {self.seconds * 1e6:,.1f} µs{rate}"

    def _table(self) -> list[list[str]]:
        rows = ([cell(kernel) for cell in _COLUMNS.values()] for kernel in self.kernels)
        return [list(_COLUMNS), *(["" if value is None else str(value) for value in row] for row in rows)]


def profile(program: Graph | Callable[..., Any], /, *args: Any, **kwargs: Any) -> Profile:
    """Times a function, a program or a graph, compiled or not, on these arguments, which are left as they are."""
    program = compile(program) if isinstance(program, Graph) else program
    runnable = program if isinstance(program, Dispatcher | Compiled) else Program(program)
    compiled = runnable.variant(*args, **kwargs) if isinstance(runnable, Dispatcher) else runnable
    call = runnable.prepare(args, kwargs)
    with contextlib.ExitStack() as stack:
        bench = Bench(call, stack)
        measurement = bench.measure()
    symbols = call.binding.symbols
    kernels = tuple(_kernel(compiled, name, work, symbols) for name, work in measurement.work.items())
    return Profile(compiled, measurement.seconds, bench.bytes, kernels)


def _kernel(compiled: Compiled, name: str, work: Work, symbols: Mapping[str, int]) -> KernelProfile:
    if work.launch is None:
        return KernelProfile(name, work.count, work.seconds)
    code, number, blocks, shared_bytes = work.launch
    kernel, device = code.kernels[number], compiled.graph.device
    usage = None
    with contextlib.suppress(MissingDependency):  # the emulator runs without NVRTC
        usage = cubin_of(code.source, device).usage[name]
    shared_bytes += usage.shared_bytes if usage else 0
    return KernelProfile(
        name,
        work.count,
        work.seconds,
        kernel.element_id,
        kernel.location,
        _traffic(compiled.graph.find(kernel.element_id), symbols),
        blocks,
        kernel.threads,
        shared_bytes,
        usage.registers if usage else None,
        usage.spill_bytes if usage else None,
        occupancy(device, kernel.threads, usage.registers, shared_bytes).share if usage else None,
    )


def _traffic(element: Element | None, symbols: Mapping[str, int]) -> int | None:
    """None where it depends on a loop's index or on data."""
    from sdflow.analysis import cost_of, value_at

    return value_at(cost_of(element).bytes, symbols) if element else None


def _aligned(rows: list[list[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip() for row in rows]
