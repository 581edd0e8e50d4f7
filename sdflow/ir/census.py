"""Counts of the names that the statements of a body use and declare, kept up to date statement by statement."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

from sdflow.ir.element import Element
from sdflow.ir.nodes import Access, Node
from sdflow.ir.state import Block, State
from sdflow.ir.uses import Names, Uses

if TYPE_CHECKING:
    from sdflow.ir.stategraph import StateGraph, Transition

_NOTHING: tuple[Names, ...] = (frozenset(),) * 7

_LOCK = threading.RLock()
"""Several threads may read one graph."""


class Census:
    """For each name, how many statements have it. A statement is a node of a state, another block, or a transition."""

    def __init__(self, body: StateGraph) -> None:
        self._body = body
        self._counts = tuple(Counter[str]() for _ in _NOTHING)
        self._counted: dict[Element, tuple[Names, ...]] = {}
        self._changed: set[Element] = set()
        self._states: defaultdict[Element, set[State]] = defaultdict(set)
        """Those that have held each node. A node's `parent` does not tell, while it is being moved."""
        self.notice(body.children())

    def notice(self, members: Iterable[Element]) -> None:
        """These blocks and transitions have changed, come or gone."""
        for member in members:
            if isinstance(member, State):
                self.notice_nodes(member, member.nodes)
            else:
                self._changed.add(member)

    def notice_nodes(self, state: State, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if not isinstance(node, Access):
                self._changed.add(node)
                self._states[node].add(state)

    @property
    def uses(self) -> Uses:
        return Uses(*map(frozenset, self._current()[:5]))

    @property
    def users(self) -> Counter[str]:
        """How many statements use each tensor."""
        return self._current()[5]

    @property
    def declared(self) -> Counter[str]:
        """How many statements declare each name, themselves or further inside."""
        return self._current()[6]

    def _current(self) -> tuple[Counter[str], ...]:
        with _LOCK:
            while self._changed:
                self._count(self._changed.pop())
        return self._counts

    def _count(self, element: Element) -> None:
        new = self._names(element)
        old = self._counted.pop(element, _NOTHING)
        if new is not _NOTHING:
            self._counted[element] = new
        for counts, before, after in zip(self._counts, old, new, strict=True):
            if before != after:
                _recount(counts, before, after)

    def _names(self, element: Element) -> tuple[Names, ...]:
        uses: Uses | None = None
        if isinstance(element, Node):
            states = (state for state in self._states[element] if state.holds(element) and self._body.holds(state))
            uses = next((state.uses_of_node(element) for state in states), None)
        elif self._body.holds(element):
            uses = cast("Block | Transition", element).uses
        return _NOTHING if uses is None else (*uses, uses.tensors, element.declared_names)


def _recount(counts: Counter[str], before: Names, after: Names) -> None:
    for name in after - before:
        counts[name] = counts.get(name, 0) + 1
    for name in before - after:
        if left := counts.pop(name) - 1:
            counts[name] = left
