"""Save and load graphs."""

from __future__ import annotations

from sdflow.errors import SdflowError
from sdflow.files import read_graph, write_graph
from sdflow.files.disk import PathLike
from sdflow.ir import Graph


def save(graph: Graph, path: PathLike) -> None:
    """Write a graph, valid or not, as a `.sdflow` file. A name that ends in `.gz` or `.sdflowz` is compressed."""
    if not isinstance(graph, Graph):
        raise SdflowError(
            f"save takes a graph and then a path, but got a {type(graph).__name__}.",
            remedy="A program gives its graph with to_graph().",
        )
    write_graph(graph, path)


def load(path: PathLike) -> Graph:
    """Read a graph file. Nothing in it is run."""
    return read_graph(path)
