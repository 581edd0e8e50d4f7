"""Advice on a graph, with mends that have been tried."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sdflow.analysis.advice import Advice, Mend, Usage, kernel_advice, value_advice, warp_accesses
from sdflow.analysis.gpu import geometry, kernels
from sdflow.analysis.traffic import typical
from sdflow.api.compile import compile
from sdflow.errors import SdflowError
from sdflow.ir import Graph, Map, Storage
from sdflow.ir.plain import from_plain
from sdflow.runtime.gpu.cubins import cubin_of
from sdflow.transformations import catalog, together
from sdflow.transformations.core.sites import elements_of, site_from

_FEWER_SECTORS, _AS_MANY = 0.75, 1.1
"""Of the sectors before a mend. The counts come from samples, so they vary a little."""


def advice_on(graph: Graph, sizes: Mapping[str, int] | None = None) -> Iterator[Advice]:
    """For a valid graph, which stays as it is. Each piece keeps the first of its mends that is legal and helps."""
    graph = graph.copy()
    graph.set_hints(sizes or {})
    yield from value_advice(graph)
    usage = _usage(graph)
    for kernel in kernels(graph):
        for advice in kernel_advice(kernel, usage.get(kernel.id)):
            working = (mend for mend in advice.mends if _helps(graph, kernel, mend, advice))
            yield dataclasses.replace(advice, mends=tuple(filter(None, [next(working, ())])))


def follow(graph: Graph, mend: Mend) -> None:
    """Take the steps of a mend, all or none."""
    made: Any = None
    with together(graph):
        for name, parameters, ids in mend:
            step = from_plain(dict(parameters), catalog()[name])
            maps = (element for element in elements_of(made) if isinstance(element, Map))
            made = step.apply(graph, next(maps, graph) if ids is None else site_from(graph, ids))


class _Assessment(NamedTuple):
    findings: list[str]
    sectors: float
    blocks: int


def _helps(graph: Graph, kernel: Map, mend: Mend, advice: Advice) -> bool:
    """A mend that trades one finding for another does not count, and nor does one that only hides it."""
    before = after = _assessed(graph, kernel, advice)
    with contextlib.suppress(SdflowError), graph.journal.trial():
        follow(graph, mend)
        after = _assessed(graph, kernel, advice) if kernel.attached else before
    return (
        len(after.findings) < len(before.findings)
        and after.findings.count(advice.kind) < before.findings.count(advice.kind)
        and after.sectors <= before.sectors * (_FEWER_SECTORS if advice.kind == "uncoalesced access" else _AS_MANY)
        and (advice.kind != "low occupancy" or after.blocks > before.blocks)
    )


def _assessed(graph: Graph, kernel: Map, advice: Advice) -> _Assessment:
    usage = _usage(graph).get(kernel.id) if advice.kind == "spills" else None
    in_global = (access for access in warp_accesses(kernel) if access.tensor.storage == Storage.GPU_GLOBAL)
    return _Assessment(
        [other.kind for other in kernel_advice(kernel, usage)],
        sum(access.requests * access.transactions for access in in_global),
        typical(geometry(kernel).blocks, kernel) or 0,
    )


def _usage(graph: Graph) -> Mapping[int, Usage]:
    """By the ids of the kernels; empty without NVRTC."""
    if not kernels(graph):
        return {}
    try:
        module = compile(graph, "emulator").module
        usage = cubin_of(module.device_source, graph.device).usage
    except SdflowError:
        return {}
    return {kernel.element_id: usage[kernel.name] for kernel in module.kernels if kernel.name in usage}
