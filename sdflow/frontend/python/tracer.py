"""The state of one trace of a Python function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from sdflow.errors import Location
from sdflow.frontend.arrays.drafts import Draft
from sdflow.frontend.arrays.tracer import ArrayTracer
from sdflow.frontend.arrays.values import Value
from sdflow.frontend.python.foreign import Foreign
from sdflow.frontend.python.outside import Outside
from sdflow.frontend.python.strategy import Site, Strategy
from sdflow.ir import Graph, Map


class Made(NamedTuple):
    """A list or dict, and where it was made."""

    container: Any
    draft: Draft
    site: Site | None


class Tracer(ArrayTracer):
    """Adds what the walk over Python needs.

    sources         the text of the traced functions, by file
    compared        the arguments that `is` took to be different arrays
    refilled        the tensors that hold a variable where paths meet
    target          the variable that the current statement assigns, after which new arrays are named
    parallel_loops  the user's own `sdflow.map` loops
    passes          what is done to the graph once it is whole, such as differentiating a region
    callers         the places of the calls that are being inlined
    containers      the lists and dicts that the function has made, by their ids
    """

    def __init__(self, strategy: Strategy) -> None:
        super().__init__()
        self.strategy = strategy
        self.outside = Outside(self)
        self.foreign = Foreign(self, self.outside.libraries)
        self.sources: dict[str, str] = {}
        self.compared: set[str] = set()
        self.refilled: set[str] = set()
        self.target: str | None = None
        self.parallel_loops: list[Map] = []
        self.passes: list[Callable[[Graph], None]] = []
        self.callers: list[Location | None] = []
        self.containers: dict[int, Made] = {}

    def note_sequence(self, value: Value) -> None:
        self.foreign.refuse_pair(value)
        self.outside.ask([value], "iter")
