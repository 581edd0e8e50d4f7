"""Names in a graph: which are declared, and how to get new ones.

Tensors and symbols share one lexical namespace. No name hides another, but sibling scopes may repeat one.
"""

from __future__ import annotations

import keyword
import re
from bisect import bisect_left
from collections.abc import Iterable
from itertools import count

from sdflow.ir.element import Element
from sdflow.symbolic import is_view_axis

_NUMBERS_TRIED = 16


def is_valid_name(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name) and not is_view_axis(name)


def declared_names(element: Element) -> frozenset[str]:
    """Every tensor, index and bound symbol that is declared in or below the element."""
    return element.declared_names


class Namer:
    """Hands out names that differ from `taken` and from one another."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._counts: dict[str, int] = {}

    def fresh(self, hint: str) -> str:
        name = hint
        if not hint.isidentifier() or is_view_axis(hint):
            hint = name = "t" + re.sub(r"[^0-9A-Za-z_]", "_", hint)
        if name in self.taken or keyword.iskeyword(name):
            self._counts[hint] = self._free_number(hint)
            name = f"{hint}_{self._counts[hint]}"
        self.taken.add(name)
        return name

    def _free_number(self, hint: str) -> int:
        """The least that is free among the next few. Beyond those, a search by halves finds one."""
        first = self._counts.get(hint, 0) + 1

        def is_free(number: int) -> bool:
            return f"{hint}_{number}" not in self.taken

        if free := next(filter(is_free, range(first, first + _NUMBERS_TRIED)), None):
            return free
        beyond = next(filter(is_free, count(first + len(self.taken))))
        return bisect_left(range(beyond), True, lo=first + _NUMBERS_TRIED, key=is_free)
