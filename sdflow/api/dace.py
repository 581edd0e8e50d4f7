"""A DaCe file as an ordinary graph: the translation, and the transformations that tidy it."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

from sdflow.analysis.validation.placement import placement_problems
from sdflow.analysis.validation.stages import is_well_formed
from sdflow.errors import SdflowError, Unsupported, describe
from sdflow.files import FileError, spec
from sdflow.frontend import dace
from sdflow.ir import Graph, Region
from sdflow.ir.garbage import collector_paused
from sdflow.transformations import CountLoop, GpuOffload, OpenScope, RaiseControlFlow, RemoveDeadCode, ReturnToHost
from sdflow.transformations.core.statements import attempt


@collector_paused()
def from_sdfg(document: Any, name: str) -> Graph:
    """The graph of a parsed `.sdfg` file. `name` stands for the file in messages."""
    try:
        graph, remarks = dace.translate(document)
        remarks += _legalize(graph)
    except RecursionError:
        raise FileError(f"{name}: {spec.too_deep()}") from None
    except SdflowError as error:
        kind = Unsupported if isinstance(error, Unsupported) else FileError
        raise kind(f"{name}: {error.cause}", remedy=error.remedy) from None
    graph.history = ()
    graph.journal.forget()
    for remark in dict.fromkeys(remarks):
        warnings.warn(f"{name}: {remark}", stacklevel=4)
    return graph


def _legalize(graph: Graph) -> Iterator[str]:
    RaiseControlFlow().apply_everywhere(graph)
    _open_regions(graph)
    dace.scope_temporaries(graph)
    if not is_well_formed(graph):
        return
    CountLoop().apply_everywhere(graph)
    _open_regions(graph)
    dace.delay_operands(graph)
    while RemoveDeadCode().apply_everywhere(graph):
        pass
    dace.check_accesses(graph)
    yield from dace.order_racing_maps(graph)
    OpenScope().apply_everywhere(graph)
    yield from dace.infer_illegal_schedules(graph)
    yield from _place_again(graph)


def _place_again(graph: Graph) -> Iterator[str]:
    refusal = next(placement_problems(graph), None)
    if refusal is None or not attempt(ReturnToHost(), graph, graph):
        return
    with graph.journal.trial():
        fits = attempt(GpuOffload(), graph, graph) and not any(placement_problems(graph))
    if fits:
        GpuOffload().apply(graph, graph)
    outcome = "What runs on the GPU, and how, is inferred again." if fits else "The graph now runs on the host."
    yield describe(f"{refusal.reason} {outcome}", refusal.location)


def _open_regions(graph: Graph) -> None:
    for region in reversed(graph.all(Region)):
        attempt(OpenScope(), graph, region)
