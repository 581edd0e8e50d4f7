"""Choose which library nodes become maps, and which stay calls of a routine."""

from __future__ import annotations

from collections.abc import Callable

from sdflow.analysis.cost.sizes import estimate
from sdflow.ir import Call, Communication, Copy, Graph, LibraryNode, Map, MatMul, Operand, State
from sdflow.ir.dtypes import kind_of
from sdflow.ir.library import ArgSort, Cholesky, Inverse, Solve, Sort
from sdflow.transformations.auto.products import SMALL_PRODUCT
from sdflow.transformations.core.editing import call_of
from sdflow.transformations.offload.placing import crosses_devices
from sdflow.transformations.reductions import ExpandLibrary

ROUTINES = (ArgSort, Cholesky, Inverse, MatMul, Solve, Sort)
"""The library nodes that every target can call as they are."""

THIN_SIDE = 4
"""A product with no longer a side than this is bound by memory, and gains more from fusion than from a routine."""


def has_routine(call: Call) -> bool:
    if isinstance(call.node, Communication):
        return True
    if isinstance(call.node, Copy):
        return crosses_devices(call)
    operands = call.operands().values()
    if not isinstance(call.node, ROUTINES) or call.node.enclosing(Map) or not all(map(_is_strided, operands)):
        return False
    dtypes = {operand.dtype for operand in operands}
    return not isinstance(call.node, MatMul) or (len(dtypes) == 1 and kind_of(dtypes.pop()) in "fc")


def routine_is_faster(call: Call) -> bool:
    if not isinstance(call.node, MatMul) or not has_routine(call):
        return has_routine(call)
    a, b = call.memlets["a"].shape, call.memlets["b"].shape
    if len(a) == 1 or len(b) == 1:
        return False
    rows, depth, columns = (estimate([extent], call.node) for extent in (*a[-2:], b[-1]))
    return rows * depth * columns > SMALL_PRODUCT and min(rows, depth, columns) > THIN_SIDE


def _is_strided(operand: Operand) -> bool:
    return operand.tensor.strides_in(operand.subset) is not None


def expand(graph: Graph, stays: Callable[[Call], bool]) -> None:
    """Expand all nodes but those that stay, and then the nodes in their expansions."""
    while sites := [site for state in graph.all(State) for site in _sites(state, stays)]:
        for site in sites:
            ExpandLibrary().apply(graph, site)


def _sites(state: State, stays: Callable[[Call], bool]) -> list[LibraryNode] | list[State]:
    nodes = [node for node in state.nodes if isinstance(node, LibraryNode)]
    wanted = [node for node in nodes if not stays(call_of(node))]
    return [state] if len(wanted) == len(nodes) > 1 else wanted
