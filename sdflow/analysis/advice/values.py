"""Advice on what a graph computes, for any target."""

from __future__ import annotations

import re
from collections.abc import Iterator

from sdflow.analysis.advice.findings import Advice
from sdflow.errors import Location
from sdflow.ir import Access, Assign, Cast, Graph, Map, Storage
from sdflow.ir.dtypes import FLOAT64, dtype_name, kind_of
from sdflow.ir.maps import assignments_in

_ASKS_FOR_DOUBLES = re.compile(r"float64|double|astype\(float\)|dtype=float\b")


def value_advice(graph: Graph) -> list[Advice]:
    return [*_unwritten_results(graph), *_crept_in_float64(graph)]


def _unwritten_results(graph: Graph) -> Iterator[Advice]:
    for name in graph.result_tensors:
        tensor = graph.tensors.get(name)
        if tensor and tensor.size != 0 and name not in graph.arguments and name not in graph.body.uses.changes:
            nodes = tuple(access.id for access in graph.all(Access) if access.name == name)
            finding = f"Nothing writes the result {name}, so it holds whatever was in memory."
            yield Advice("unwritten result", finding, "Connect a node to it.", nodes, tensor.location)


def _crept_in_float64(graph: Graph) -> Iterator[Advice]:
    """One finding for each line that widens, in a program whose arrays of floats are all narrower."""
    floats = [tensor.dtype for tensor in graph.argument_tensors if tensor.ndim and kind_of(tensor.dtype) == "f"]
    if not floats or FLOAT64 in floats:
        return
    lines: dict[tuple[str, int] | None, tuple[Location | None, list[int]]] = {}
    for step in assignments_in(graph):
        assert step.node is not None
        place = step.node.nearest_location
        if step.node.enclosing(Map) and _widens(step) and not (place and _ASKS_FOR_DOUBLES.search(place.text)):
            lines.setdefault((place.file, place.line) if place else None, (place, []))[1].append(step.node.id)
    for place, ids in lines.values():
        yield Advice(
            "float64",
            f"{dtype_name(floats[0])} values are widened to float64 here, which doubles their bytes and is slower.",
            "Look for an array made without dtype=, an integer array, or a NumPy scalar such as np.sqrt(2).",
            tuple(ids),
            place,
        )


def _widens(step: Assign) -> bool:
    """A total that is kept in a wider register is no slip."""
    assert step.node is not None
    if step.target.wcr and step.node.tensor(step.target.name).storage == Storage.REGISTER:
        return False
    casts = (node for node in step.value.walk() if isinstance(node, Cast) and node.dtype == FLOAT64)
    return any(kind_of(cast.operand.dtype) == "f" and cast.operand.dtype != FLOAT64 for cast in casts)
