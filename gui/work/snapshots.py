"""Jobs get a graph as its text, and most follow one another on the same text."""

from __future__ import annotations

from functools import lru_cache

from sdflow.files import loads
from sdflow.ir import Graph


@lru_cache(maxsize=2)
def shared_graph(text: str) -> Graph:
    """Jobs share this graph and its cached analysis. One that changes it must take a copy."""
    return loads(text)
