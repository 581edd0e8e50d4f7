"""Which names the statements of a body use and declare, kept up to date statement by statement."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from typing import TYPE_CHECKING, cast

from sdflow.ir.element import Element
from sdflow.ir.nodes import Access, Node
from sdflow.ir.state import Block, State
from sdflow.ir.uses import Names, Uses

if TYPE_CHECKING:
    from sdflow.ir.stategraph import StateGraph, Transition

_NOTHING: tuple[Uses, Names] = Uses(), frozenset()

_LOCK = threading.RLock()
"""Several threads may read one graph."""


class Census:
    """A statement here is a node of a state, another block, or a transition."""

    def __init__(self, body: StateGraph) -> None:
        self._body = body
        self._counted: dict[Element, tuple[Uses, Names]] = {}
        self._uses = [Counter[str]() for _ in Uses._fields]
        self._declared = Counter[str]()
        self._users: defaultdict[str, set[Element]] = defaultdict(set)
        self._changed: set[Element] = set()
        self._states: defaultdict[Element, set[State]] = defaultdict(set)
        """Those that have held each node. A node's `parent` does not tell, while it is being moved."""
        self.notice(body.children())

    @property
    def uses(self) -> Uses:
        self._catch_up()
        return Uses(*map(frozenset, self._uses))

    @property
    def declared(self) -> Counter[str]:
        """How many statements declare each name, themselves or further inside."""
        self._catch_up()
        return self._declared

    def users_of(self, tensor: str) -> Set[Element]:
        self._catch_up()
        return self._users.get(tensor, frozenset())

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

    def _catch_up(self) -> None:
        with _LOCK:
            while self._changed:
                self._count(self._changed.pop())

    def _count(self, statement: Element) -> None:
        uses, declared = names = self._names(statement)
        old_uses, old_declared = self._counted.get(statement, _NOTHING)
        self._counted[statement] = names
        _recount(self._declared, old_declared, declared)
        if uses != old_uses:
            for counts, before, after in zip(self._uses, old_uses, uses, strict=True):
                _recount(counts, before, after)
            for tensor in old_uses.tensors ^ uses.tensors:
                self._users[tensor] ^= {statement}

    def _names(self, statement: Element) -> tuple[Uses, Names]:
        if isinstance(statement, Node):
            for state in self._states[statement]:
                if state.holds(statement) and self._body.holds(state):
                    return state.uses_of_node(statement), statement.declared_names
        elif self._body.holds(statement):
            return cast("Block | Transition", statement).uses, statement.declared_names
        return _NOTHING


def _recount(counts: Counter[str], before: Names, after: Names) -> None:
    for name in after - before:
        counts[name] = counts.get(name, 0) + 1
    for name in before - after:
        if left := counts.pop(name) - 1:
            counts[name] = left
