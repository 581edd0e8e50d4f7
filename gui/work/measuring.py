"""The time of a run and of each of its kernels, and what the target can reach."""

from __future__ import annotations

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from sdflow import ir
from sdflow.analysis import on_gpu
from sdflow.analysis.kernel_names import kernel_names, outermost_nodes
from sdflow.analysis.traffic import runs, traffic_of
from sdflow.api.compile import Compiled, compile
from sdflow.api.inputs import random_inputs
from sdflow.api.profile import KernelProfile, profile
from sdflow.api.program import Program
from sdflow.errors import SdflowError
from sdflow.gui.model.times import KernelTime, Measurement, Roofs
from sdflow.gui.units import bytes_text, counted
from sdflow.gui.work.arguments import Arguments, taken_by
from sdflow.gui.work.checking import owners_in
from sdflow.ir.dtypes import FLOAT32, FLOAT64
from sdflow.symbolic import at_least, less

_MOST_TIMED_ALONE = 48
_ROOF_SIZES = {"cpu": (1 << 26, 768), "cuda": (1 << 28, 4096)}
"""The bytes of an array that no cache holds, and the side of a product that keeps all units busy."""


def measurements(original: ir.Graph, compiled: Compiled, arguments: Arguments) -> Iterator[Measurement]:
    """The whole run comes first. Each later one has more kernels, and the last has the roofs."""
    whole = profile(compiled, **taken_by(original, arguments.fresh()))
    measurement, graph = Measurement(arguments.conditions, whole.seconds), compiled.graph.copy()
    yield measurement
    graph.set_hints(arguments.sizes)
    owners, names = owners_in(original, graph), kernel_names(original)
    parts: dict[int | str, list[KernelTime]] = defaultdict(list)
    for kernel in _kernels(graph, compiled.target, whole.kernels, whole.seconds, arguments.sizes):
        element = original.find(owners.get(kernel.id, 0))
        owner = next((e.id for e in ((element, *element.ancestors()) if element else ()) if e.id in names), 0)
        parts[owner or kernel.name].append(replace(kernel, id=owner, name=names.get(owner, kernel.name)))
        measurement = replace(measurement, kernels=tuple(map(_summed, parts.values())))
        yield measurement
    if compiled.target in _ROOF_SIZES:
        is_double = any(tensor.ndim and tensor.dtype == FLOAT64 for tensor in original.argument_tensors)
        yield replace(measurement, roofs=_roofs(compiled.target, FLOAT64 if is_double else FLOAT32))


def _kernels(
    graph: ir.Graph, target: str, launched: Sequence[KernelProfile], seconds: float, sizes: Mapping[str, int]
) -> Iterator[KernelTime]:
    """A GPU times its launches. The CPU has no timers between maps, so each is timed as a graph of its own.

    So are library calls, whose launches do not say which node they serve.
    """
    nodes = list(outermost_nodes(graph))
    timed = {kernel.element_id: kernel for kernel in launched}
    others = [node for node in nodes if node.id not in timed and not on_gpu(node) and target != "interpreter"]
    for node in nodes:
        if kernel := timed.get(node.id):
            yield _counted(node, kernel.seconds, kernel.launches, _launch_text(kernel))
    for kernel in launched:
        if not kernel.element_id and (kernel.name.startswith("copy") or len(others) > _MOST_TIMED_ALONE):
            yield KernelTime(0, kernel.name, kernel.seconds, kernel.launches)
    for node in others if len(others) <= _MOST_TIMED_ALONE else ():
        count = runs(node, graph) or 1
        if len(nodes) == 1 and not node.enclosing(ir.Loop):
            yield _counted(node, seconds, 1, "")
            continue
        with contextlib.suppress(SdflowError, IndexError, ValueError):  # it may depend on data that is not there
            alone = _alone(graph, node)
            inputs = random_inputs(alone, {n: v for n, v in sizes.items() if n in alone.symbols}, positive=True)
            once = profile(compile(alone, target), **inputs).seconds
            yield _counted(node, once * count, count, "timed alone, on random data")


def _counted(node: ir.Map | ir.LibraryNode, seconds: float, launches: int, details: str) -> KernelTime:
    operations, levels = traffic_of(node)
    totals = {level: count and count * launches for level, count in levels.items()}
    kind = type(node).__name__ if isinstance(node, ir.LibraryNode) else ""
    details = ", ".join(filter(None, (kind, f"{launches:,} runs" * (launches > 1), details)))
    return KernelTime(node.id, ir.title(node), seconds, launches, operations and operations * launches, totals, details)


def _launch_text(kernel: KernelProfile) -> str:
    facts = {
        f"{counted(kernel.blocks or 0, 'block')} of {kernel.threads}": kernel.threads,
        f"{kernel.registers} registers": kernel.registers,
        f"{bytes_text(kernel.shared_bytes or 0)} shared": kernel.shared_bytes,
        f"{bytes_text(kernel.spill_bytes or 0)} spilled": kernel.spill_bytes,
        f"{kernel.occupancy or 0:.0%} occupancy": kernel.occupancy,
    }
    return ", ".join(text for text, known in facts.items() if known)


def _summed(parts: Sequence[KernelTime]) -> KernelTime:
    """The kernels that one node of the editor's graph became."""
    main = max(parts, key=lambda part: part.seconds)
    levels = {level: sum(part.levels.get(level) or 0 for part in parts) or None for level in main.levels}
    operations = sum(part.operations or 0 for part in parts) or main.operations
    return replace(main, seconds=sum(part.seconds for part in parts), operations=operations, levels=levels)


def _alone(graph: ir.Graph, node: ir.Node) -> ir.Graph:
    """Loops around the node stand at their middle trips."""
    assert isinstance(node.parent, ir.State)
    step = ir.clone(node.parent.step_of(node))
    tensors = {name: node.tensor(name) for name in sorted(step.uses.tensors)}
    axes = [loop.axis for loop in node.ancestors() if isinstance(loop, ir.Loop) and loop.axis]
    bounds = [limit for a in axes for limit in (at_least(a.position, a.length // 2), less(a.position, a.length))]
    bound = {*step.uses.symbols, *(axis.name for axis in axes)}
    return ir.Graph(
        graph.name,
        tuple(tensors),
        symbols={**graph.symbols, **dict.fromkeys(sorted(bound - graph.symbols.keys()), ir.Symbol())},
        assumptions=(*(a for a in graph.assumptions if not isinstance(a, ir.Aligned) or a.tensor in tensors), *bounds),
        device=graph.device,
        tensors=tensors,
        body=ir.StateGraph.of([step]),
    )


def _doubled(x: Any) -> Any:
    return x * 2


def _squared(x: Any) -> Any:
    return x @ x


@cache
def _roofs(target: str, dtype: ir.DType) -> Roofs:
    size, side = _ROOF_SIZES[target]
    copy = profile(Program(_doubled, target), np.ones(size // dtype.itemsize, dtype))
    product = profile(Program(_squared, target), np.ones((side, side), dtype))
    return Roofs(copy.bytes / copy.seconds, 2 * math.pow(side, 3) / product.seconds)
