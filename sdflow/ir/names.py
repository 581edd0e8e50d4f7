"""Names in a graph: which are declared, and how to get new ones.

Tensors and symbols share one lexical namespace. No name hides another, but sibling scopes may repeat one.
"""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable

from sdflow.ir.control import Nest
from sdflow.ir.element import Element, cached_on_contents
from sdflow.ir.state import State
from sdflow.ir.stategraph import Transition
from sdflow.symbolic import is_view_axis


def is_valid_name(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name) and not is_view_axis(name)


@cached_on_contents
def declared_names(element: Element) -> frozenset[str]:
    """Every tensor, index and bound symbol that is declared in or below the element."""
    own: list[str] = []
    if isinstance(element, Nest):
        own += [*element.indices, *element.tensors]
        own += [name for tensor in element.tensors.values() if tensor.resizable for name in tensor.symbols]
    elif isinstance(element, Transition):
        own += [binding.name for binding in element.assignments]
    below = [n for n in element.nodes if n.CHILDREN] if isinstance(element, State) else element.children()
    return frozenset(own).union(*map(declared_names, below))


class Namer:
    """Hands out names that differ from `taken` and from one another."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._counts: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        name = hint
        if not hint.isidentifier() or is_view_axis(hint):
            hint = name = "t" + re.sub(r"[^0-9A-Za-z_]", "_", hint)
        while name in self.taken or keyword.iskeyword(name):
            self._counts[hint] = self._counts.get(hint, 0) + 1
            name = f"{hint}_{self._counts[hint]}"
        self.taken.add(name)
        return name
