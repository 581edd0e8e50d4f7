"""Save and load graphs."""

from __future__ import annotations

import os
import re

from sdflow.errors import SdflowError
from sdflow.files import loads, parse_json, read_text, write_graph
from sdflow.files.disk import PathLike
from sdflow.ir import Graph

_SDFG = re.compile(r'"type"\s*:\s*"SDFG"')


def save(graph: Graph, path: PathLike) -> None:
    """Write a graph, valid or not, as a `.sdflow` file. A name that ends in `.gz` or `.sdflowz` is compressed."""
    if not isinstance(graph, Graph):
        raise SdflowError(
            f"save takes a graph and then a path, but got a {type(graph).__name__}.",
            remedy="A program gives its graph with to_graph().",
        )
    if os.fspath(path).lower().endswith((".sdfg", ".sdfgz")):
        raise SdflowError(f"Cannot write {os.fspath(path)}: DaCe's format is only read.", remedy="Name it `.sdflow`.")
    write_graph(graph, path)


def load(path: PathLike) -> Graph:
    """Read a `.sdflow` file, or DaCe's `.sdfg` or `.sdfgz`, whatever its name. Nothing in it is run."""
    text, name = read_text(path), os.fspath(path)
    if _SDFG.search(text):
        document = parse_json(text, name, strict=False)
        if isinstance(document, dict) and document.get("type") == "SDFG":
            from sdflow.api.dace import from_sdfg

            return from_sdfg(document, name)
    return loads(text, name)
