"""Checks that the parts of a distributed graph refer to its partitions, and that all ranks can reach its messages."""

from __future__ import annotations

from collections.abc import Iterator

from sdflow.analysis.schedules import enclosing_maps
from sdflow.analysis.validation.check import Check, problem
from sdflow.errors import Refusal
from sdflow.ir import Communication, Graph, title
from sdflow.ir.library.communication import RowTransfer

_REMEDY = "Undo Distribute, make the change, and apply it again."


def blocks_have_partitions(graph: Graph) -> Iterator[Refusal]:
    distribution = graph.distribution
    if distribution:
        needed = frozenset(distribution.symbols).union(*(part.extent.symbols for part in distribution.partitions))
        for name in sorted(needed - graph.symbols.keys()):
            yield problem(graph, f"The distribution needs the symbol {name}, which is not declared.", _REMEDY)
    for tensor in graph.tensors.values():
        blocked = tensor.blocked
        if blocked and not (blocked.partition in _partitions(graph) and 0 <= blocked.axis < tensor.ndim):
            yield problem(graph, f"`{tensor}` names an axis or a partition that does not exist.", _REMEDY)


def messages_are_collective(node: Communication) -> Iterator[Refusal]:
    graph, name = node.graph, type(node).__name__
    if graph is None or graph.distribution is None:
        yield problem(node, f"{name} stands in a graph that is not distributed.", "Let Distribute derive the messages.")
    elif isinstance(node, RowTransfer) and node.partition not in _partitions(graph):
        yield problem(node, f"{name} names the partition {node.partition!r}, which does not exist.", _REMEDY)
    elif around := [scope for scope in enclosing_maps(node) if scope.params]:
        reason = f"{name} stands in `{title(around[0])}`, but the ranks have to communicate in one order."
        yield problem(node, reason, "Use a loop.")


def _partitions(graph: Graph) -> list[str]:
    return [part.start for part in graph.distribution.partitions] if graph.distribution else []


CHECKS: tuple[Check, ...] = ((Graph, blocks_have_partitions), (Communication, messages_are_collective))
