"""Values for the tensors that are read and never written."""

from __future__ import annotations

from sdflow.ir.builder import Builder
from sdflow.ir.control import Nest
from sdflow.ir.graph import Graph
from sdflow.ir.scalar import const


def clear_unset(graph: Graph) -> None:
    """NumPy lets a program read what `np.empty` made and nothing has set. A graph does not, so it gets zeros."""
    for scope in graph.all(Nest):
        uses = scope.body.uses
        if unset := sorted((uses.reads | uses.updates).intersection(scope.tensors) - uses.writes - {*graph.arguments}):
            build = Builder(graph.namer(), scope.location)
            for tensor in map(scope.tensor, unset):
                with build.over(tensor.shape) as index:
                    build.assign(tensor[index], const(0, tensor.dtype))
            scope.body.set_statements([*build.statements, *scope.body.statements()])
