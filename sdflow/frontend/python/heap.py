"""Attributes, dict entries, list members and globals that a program assigns.

Each is changed where it is kept, and has a `Cell`, which is saved, restored and merged along with the variables.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from sdflow.frontend.arrays.values import Compound, NotStatic, Value

UNBOUND = object()
"""What a variable or an attribute holds before it is assigned."""

Store = dict[Any, Value] | list[Value]


class Cell(str):
    """One entry of a store. It serves as the name of a variable, and equals only itself: `str` gives a plain one."""

    store: Store
    key: Any
    initial: Value
    born: int

    def __new__(cls, store: Store, key: Any, born: int) -> Self:
        cell = super().__new__(cls, key if isinstance(key, str) and key.isidentifier() else "item")
        cell.store, cell.key, cell.born = store, key, born
        cell.initial = cell.value
        return cell

    __eq__, __ne__, __hash__ = object.__eq__, object.__ne__, object.__hash__

    @property
    def value(self) -> Value:
        return self.store.get(self.key, UNBOUND) if isinstance(self.store, dict) else self.store[self.key]

    def put(self, value: Value) -> None:
        if value is UNBOUND and isinstance(self.store, dict):
            self.store.pop(self.key, None)
        else:
            self.store[self.key] = value


def value_in(variables: Mapping[str, Value], name: str) -> Value:
    """That of a variable or a cell, in a snapshot which may be older than the cell."""
    return variables.get(name, name.initial if isinstance(name, Cell) else UNBOUND)


class Held:
    """The class of an object that only Python has, as the program runs. See `held`."""


@dataclass(frozen=True, eq=False)
class Instance(Compound):
    """An object that the program makes."""

    cls: type
    attributes: dict[str, Value] = field(default_factory=dict)

    def __hash__(self) -> int:
        if self.cls is Held:
            known, remedy = self.attributes["known"], "Use keys that are known when compiling."
            raise NotStatic(f"What {known.name} gives as the program runs cannot be a key.", known.location, remedy)
        return object.__hash__(self)

    def rows(self, t: Any) -> Any:
        return self.attributes["known"].rows(t, self) if self.cls is Held else None

    def refusal(self) -> Exception | None:
        return self.attributes["known"].refusal() if self.cls is Held else None

    def parts(self) -> Sequence[Value]:
        found: list[Value] = []
        pending: list[Value] = [self]
        seen: set[int] = set()
        while pending:  # objects may refer to one another
            value = pending.pop()
            if (members := members_by_key(value)) is None:
                found.append(value)
            elif id(value) not in seen:
                seen.add(id(value))
                pending += members.values()
        return found


def members_by_key(value: Value) -> Mapping[Any, Value] | None:
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    return value.attributes if isinstance(value, Instance) else value if isinstance(value, dict) else None


def class_of(value: Value) -> type:
    return value.cls if isinstance(value, Instance) else type(value)


def store_of(value: Value) -> Value:
    return value.attributes if isinstance(value, Instance) else value


@dataclass(eq=False)
class Appended(Compound):
    """What is added to a list of the caller's whose content the program does not read, and so does not depend on."""

    on_read: Callable[[], Any]
    items: Value = None

    def parts(self) -> Sequence[Value]:
        return ()

    def __len__(self, *_: object) -> Any:
        return self.on_read()

    before_use = __iter__ = __getitem__ = __contains__ = __add__ = __radd__ = __mul__ = __rmul__ = __len__
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = __len__
    __hash__ = object.__hash__


class Origin(NamedTuple):
    """The caller's object that a store stands for. `find` gets it from the arguments of a call, and `key` names it."""

    store: Store | Compound
    key: object
    find: Callable[[Mapping[str, Any]], Any]
    has_attributes: bool = False


@dataclass
class Heap:
    """Stores are known by their ids.

    born       when each was made; the caller's are not listed
    namespaces those that hold attributes or variables, and so may lack one on some paths
    rearranged the caller's lists that have changed in more than single members
    copied     those that were copied where paths met, and the statement there. A change would show that
    joined     the variable that each was the value of there
    """

    cells: dict[tuple[int, Any], Cell] = field(default_factory=dict)
    origins: dict[int, Origin] = field(default_factory=dict)
    born: dict[int, int] = field(default_factory=dict)
    namespaces: set[int] = field(default_factory=set)
    rearranged: set[int] = field(default_factory=set)
    copied: dict[int, ast.stmt | None] = field(default_factory=dict)
    joined: dict[int, str] = field(default_factory=dict)

    def cell(self, store: Store, key: Any) -> Cell:
        if (id(store), key) not in self.cells:
            self.cells[id(store), key] = Cell(store, key, self.born.get(id(store), 0))
        return self.cells[id(store), key]

    def forget(self, store: Store) -> None:
        self.cells = {place: cell for place, cell in self.cells.items() if cell.store is not store}

    def snapshot(self) -> dict[str, Value]:
        return {cell: cell.value for cell in self.cells.values()}

    def restore(self, variables: Mapping[str, Value], since: int | None = None) -> None:
        """Give the stores their values in a snapshot: all, or those that were made before `since`."""
        for cell in self.cells.values():
            if since is None or cell.born < since:
                cell.put(value_in(variables, cell))

    def changed(self, before: Mapping[str, Value], ends: Sequence[Mapping[str, Value]], since: int) -> list[str]:
        """The cells of older stores that some path has assigned."""
        cells = (cell for cell in self.cells.values() if cell.born < since)
        return [cell for cell in cells if any(value_in(end, cell) is not value_in(before, cell) for end in ends)]
