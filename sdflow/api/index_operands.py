"""Whole sparse tensors as the arguments of a graph that came from index notation, and takes their arrays one by one."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sdflow.frontend.index import Assignment, Lowered
from sdflow.ir import Graph
from sdflow.runtime.calling.signature import ArgumentError
from sdflow.runtime.sparse.kinds import Operand
from sdflow.runtime.sparse.placing import on_host, placed_like
from sdflow.runtime.sparse.tensor import SparseTensor

_OPERANDS = "index.sparse_operands"


class SparseOperand(NamedTuple):
    """The symbols and arguments of a graph that make up one sparse tensor."""

    name: str
    format: str
    sizes: tuple[str, ...]
    arrays: tuple[str, ...]

    def parts(self, source: Any, graph: Graph) -> dict[str, Any]:
        """Their values, from a checked copy of a tensor of any library."""
        tensor = SparseTensor.of(source, self.format)
        *indices, values = Operand.of(tensor.spread).levels.arrays
        dtypes = [graph.tensors[name].dtype for name in self.arrays[:-1]]
        if max(tensor.nnz, *tensor.shape) > min((np.iinfo(dtype).max for dtype in dtypes), default=math.inf):
            cause = f"{self.name} is too large for the indices of {graph.name}."
            raise ArgumentError(cause, remedy="Make the graph from an example like this one.")
        arrays = [placed_like(values, on_host(x).astype(dtype)) for x, dtype in zip(indices, dtypes, strict=True)]
        return dict(zip((*self.arrays, *self.sizes), (*arrays, values, *tensor.shape), strict=True))


def sparse_operands(graph: Graph) -> list[SparseOperand]:
    """Of a graph that came from index notation, as far as it still has their arguments."""
    rows = (line.split(" ") for line in graph.notes.get(_OPERANDS, "").splitlines())
    found = (
        SparseOperand(name, format_, tuple(sizes.split(",")), tuple(arrays.split(",")))
        for name, format_, sizes, arrays in (row for row in rows if len(row) == 4)
    )
    return [operand for operand in found if {*operand.arrays} <= graph.tensors.keys() & {*graph.arguments}]


def annotate(lowered: Lowered, assignment: Assignment) -> None:
    """So that the graph, also from a file, can show its expression and take whole sparse tensors."""
    rows = [
        f"{x.tensor} {x.stored.format} {','.join(map(str, x.stored.shape))} {','.join(t.name for t in x.stored.arrays)}"
        for x in lowered.inputs
        if not x.stored.format.is_dense
    ]
    lowered.graph.sources = {assignment.location.file: assignment.location.text}
    lowered.graph.notes = {_OPERANDS: "\n".join(rows)} if rows else {}


def by_parts(graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A call's values by name, with each sparse tensor taken apart. By position, one stands for all its arrays."""
    if not (operands := sparse_operands(graph)):
        remedy = f"Call the program, or pass the parts by name: {', '.join(graph.arguments)}."
        raise ArgumentError(f"{graph.name} takes no sparse tensor whole.", remedy=remedy)
    owners = {array: operand.name for operand in operands for array in operand.arrays}
    names = list(dict.fromkeys(owners.get(name, name) for name in graph.arguments))
    if len(args) > len(names) or not kwargs.keys().isdisjoint(names[: len(args)]):
        raise ArgumentError(f"{graph.name} takes {', '.join(names)}, each once.")
    given = {**dict(zip(names, args, strict=False)), **kwargs}
    values = {name: value for name, value in given.items() if name not in owners.values()}
    for operand in operands:
        for name, part in operand.parts(given[operand.name], graph).items() if operand.name in given else ():
            if name in operand.sizes and values.get(name, part) != part:
                raise ArgumentError(f"{graph.name} has {name} = {values[name]}, but in {operand.name} it is {part}.")
            values[name] = part
    return values
