"""Choose which library nodes become maps, and which stay calls of a routine."""

from __future__ import annotations

from collections.abc import Callable

from sdflow.analysis.cost.sizes import estimate
from sdflow.analysis.tiles.kernel import is_tile_kernel
from sdflow.ir import Call, Graph, LibraryNode, Map, Operand, Schedule, State, Storage
from sdflow.symbolic import Expr
from sdflow.transformations.core.editing import call_of
from sdflow.transformations.reductions.expand import ExpandLibrary, has_expansion


def has_routine(call: Call, on_gpu: bool = False) -> bool:
    """Routines take strided views. `on_gpu` says where the node will be, if its operands are not there yet."""
    operands = call.operands()
    on_gpu = on_gpu or any(operand.tensor.storage == Storage.GPU_GLOBAL for operand in operands.values())
    can_call = all(map(_is_strided, operands.values())) and _can_call_from_its_place(call.node, on_gpu)
    return can_call and call.node.has_routine(operands, on_gpu)


def _can_call_from_its_place(node: LibraryNode, on_gpu: bool) -> bool:
    """The iterations of a map can call only C, and only from a CPU's threads."""
    schedules = {scope.schedule for scope in node.ancestors() if isinstance(scope, Map)}
    is_in_c = type(node).c_routine is not LibraryNode.c_routine
    return not schedules or (is_in_c and not on_gpu and schedules <= {None, Schedule.SEQUENTIAL, Schedule.CPU_THREAD})


def routine_is_faster(call: Call, on_gpu: bool) -> bool:
    def size(extent: Expr) -> int:
        return estimate([extent], call.node)

    return has_routine(call, on_gpu) and call.node.prefers_routine(call.operands(), size, on_gpu)


def _is_strided(operand: Operand) -> bool:
    return operand.tensor.strides_in(operand.subset) is not None


def expand(graph: Graph, stays: Callable[[Call], bool]) -> int:
    """Expand all nodes but those that stay or have no expansion, and then the new ones. Returns the number of steps."""
    count = 0
    while sites := [site for state in graph.all(State) for site in _sites(state, stays)]:
        for site in sites:
            ExpandLibrary().apply(graph, site)
        count += len(sites)
    return count


def _sites(state: State, stays: Callable[[Call], bool]) -> list[LibraryNode] | list[State]:
    nodes = [node for node in state.nodes if isinstance(node, LibraryNode)]
    if nodes and any(isinstance(around, Map) and is_tile_kernel(around) for around in state.ancestors()):
        return nodes[:0]
    wanted = [call.node for call in map(call_of, nodes) if has_expansion(call) and not stays(call)]
    return [state] if len(wanted) == len(nodes) > 1 else wanted
