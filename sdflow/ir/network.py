"""What states and bodies share: a networkx graph that stores their members, and its journalled changes."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import compress, count
from operator import is_not
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar, cast

import networkx as nx

from sdflow.ir.element import Element

N = TypeVar("N", bound=Element)
E = TypeVar("E", bound=Element)

Ranked = Mapping[Any, int]
"""Members with their ranks."""

_RANK_GAP = 1 << 96
"""Room for insertions between two members. When it is used up, all ranks are spaced out again."""


class Members:
    """A field that reads as the tuple of a network's nodes, or of its edges."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, network: Network[Any, Any] | None, owner: type) -> tuple[Any, ...]:
        return () if network is None else tuple(network._order[self._name])


def members() -> Any:
    return Members()


class Network(Element, Generic[N, E]):
    """An element whose children are the nodes and the edges of a multigraph. `CHILDREN` names those two fields.

    Members keep an order, by their ranks. An edge may name a node that is no member, as in a graph being drawn.
    """

    EDGE: ClassVar[type[Element]]
    """The class of the edges."""

    if TYPE_CHECKING:
        _store: ClassVar[nx.MultiDiGraph[Any]]
        _order: ClassVar[dict[str, list[Any]]]
        _ranks: ClassVar[dict[Any, int]]
        _ends: ClassVar[dict[Any, tuple[Any, Any]]]
        _taken: ClassVar[set[Any]]
        """The members that another owner has adopted, as happens for a while when statements are moved."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        self = super().__new__(cls)
        order: dict[str, list[Any]] = {attribute: [] for attribute in cls.CHILDREN}
        self.__dict__.update(_store=nx.MultiDiGraph(), _order=order, _ranks={}, _ends={}, _taken=set())
        return self

    @property
    def network(self) -> nx.MultiDiGraph[N]:
        """A live, read-only view of the store, in which each edge element is its own key."""
        return self._store.copy(as_view=True)

    def children(self) -> list[Element]:
        nodes, edges = self._order.values()
        return nodes + edges

    def holds(self, member: Element) -> bool:
        return member in self._ranks

    def rank(self, member: Element) -> int:
        """A number that orders a member among the nodes, or among the edges."""
        return self._ranks[member]

    def edges_into(self, node: Element) -> list[E]:
        store = self._store
        sources = store.predecessors(node) if node in store else ()
        return self.in_order([edge for source in sources for edge in store.get_edge_data(source, node)])

    def edges_from(self, node: Element) -> list[E]:
        store = self._store
        targets = store.successors(node) if node in store else ()
        return self.in_order([edge for target in targets for edge in store.get_edge_data(node, target)])

    def in_order(self, parts: list[Any]) -> list[Any]:
        return sorted(parts, key=self._ranks.__getitem__) if len(parts) > 1 else parts

    def add(self, *parts: N | E) -> None:
        """Add nodes and edges, after those that are there."""
        with self.editing():
            for attribute, are_edges in zip(self.CHILDREN, (False, True), strict=True):
                new = [part for part in parts if isinstance(part, self.EDGE) == are_edges and not self.holds(part)]
                self.splice(attribute, len(self._order[attribute]), new)

    def remove(self, *parts: N | E) -> None:
        """Remove edges, and nodes with their edges."""
        edges = [edge for part in parts for edge in (*self.edges_into(part), *self.edges_from(part))]
        edges += [cast(E, part) for part in parts if part in self._ends]
        with self.editing():
            self.splice(self.CHILDREN[1], 0, (), dict.fromkeys(edges))
            self.splice(self.CHILDREN[0], 0, (), [part for part in dict.fromkeys(parts) if self.holds(part)])

    def _set_children(self, attribute: str, value: Any) -> None:
        old, new = self._order[attribute], list(dict.fromkeys(value))
        if not old:
            self.splice(attribute, 0, new)
            return
        head, tail = common_ends(old, new)
        self.splice(attribute, head, new[head : len(new) - tail], old[head : len(old) - tail])
        if self._taken:
            self._adopt((), [member for member in new if member in self._taken])

    def splice(
        self, attribute: str, at: int, new: Sequence[Any], old: Collection[Any] = (), *, is_wiring: bool = False
    ) -> None:
        """Take the `old` members out, and put the `new` ones before the position `at`. A member may be in both.

        For `is_wiring`, see `Membership`.
        """
        if not new and not old:
            return
        removed = {member: self._ranks[member] for member in old}
        added = self._ranked(self._order[attribute], at, new, removed)
        self.perform(Membership(self, attribute, removed, added, is_wiring))
        self._adopt([member for member in old if member not in added], new)

    def _ranked(self, order: list[Any], at: int, new: Sequence[Any], removed: dict[Any, int]) -> Ranked:
        """Ranks for new members. If there is no room, the others move too, and are added to `removed`."""
        before = next((order[k] for k in range(at - 1, -1, -1) if order[k] not in removed), None) if new else None
        after = next((order[k] for k in range(at, len(order)) if order[k] not in removed), None) if new else None
        if after is None:
            return dict(zip(new, count(self._ranks.get(before, 0) + _RANK_GAP, _RANK_GAP)))
        if before is None:
            return dict(zip(new, count(self._ranks[after] - _RANK_GAP * len(new), _RANK_GAP)))
        if gap := (self._ranks[after] - self._ranks[before]) // (len(new) + 1):
            return dict(zip(new, count(self._ranks[before] + gap, gap)))
        earlier, later = ([member for member in part if member not in removed] for part in (order[:at], order[at:]))
        removed.update((member, self._ranks[member]) for member in order)
        return dict(zip((*earlier, *new, *later), count(0, _RANK_GAP)))

    def exchange(self, attribute: str, removed: Ranked, added: Ranked, is_wiring: bool) -> None:
        """Change the members without a record. This is for changes to call."""
        order, ranks = self._order[attribute], self._ranks
        for member, rank in removed.items():
            del order[bisect_left(order, rank, key=ranks.__getitem__)]
            del ranks[member]
        ranks.update(added)
        for member in added:
            insort(order, member, key=ranks.__getitem__)
        leaving = [member for member in removed if member not in added]
        coming = [member for member in added if member not in removed]
        if attribute == self.CHILDREN[0]:
            self._store.add_nodes_from(coming)
            self._drop_loose(leaving)
        else:
            for edge in coming:
                self._link(edge)
            for edge in leaving:
                self._unlink(edge)
        self._taken.difference_update(leaving)
        self.invalidate(attribute)

    def _link(self, edge: Any) -> None:
        self._ends[edge] = edge.source, edge.target
        self._store.add_edge(edge.source, edge.target, key=edge)

    def _unlink(self, edge: Any) -> None:
        ends = self._ends.pop(edge)
        self._store.remove_edge(*ends, key=edge)
        self._drop_loose(ends)

    def _drop_loose(self, nodes: Iterable[Any]) -> None:
        """A node that is no member stays in the store only while an edge names it."""
        store = self._store
        for node in nodes:
            if node not in self._ranks and node in store and not (*store.successors(node), *store.predecessors(node)):
                store.remove_node(node)

    def _notice(self, child: Element, attribute: str | None) -> None:
        if attribute in ("source", "target") and child in self._ends:
            self._unlink(child)
            self._link(child)

    def _lose(self, child: Element) -> None:
        if child in self._ranks:
            self._taken.add(child)

    def _gain(self, child: Element) -> None:
        """A member that comes back may have been changed meanwhile. Any other was noticed when it was added."""
        if child in self._taken:
            self._taken.remove(child)
            child.invalidate("parent")


class Membership(NamedTuple):
    """Nodes, or edges, that were removed from a network and added to it.

    `is_wiring` says that the state was wired as a list of steps before the change, and is so after its transaction.
    """

    element: Network[Any, Any]
    attribute: str
    removed: Ranked
    added: Ranked
    is_wiring: bool

    def undo(self) -> None:
        self.element.exchange(self.attribute, self.added, self.removed, self.is_wiring)

    def redo(self) -> None:
        self.element.exchange(self.attribute, self.removed, self.added, self.is_wiring)


def common_ends(old: Sequence[object], new: Sequence[object]) -> tuple[int, int]:
    """How many items at the start, and then how many at the end, are the same objects in both."""
    shorter = min(len(old), len(new))
    head = next(compress(count(), map(is_not, old, new)), shorter)
    tail = next(compress(count(), map(is_not, reversed(old), reversed(new))), shorter)
    return head, min(tail, shorter - head)
