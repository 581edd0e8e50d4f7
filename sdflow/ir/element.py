"""The base of everything in a graph: identity, ownership, journalled changes and cached facts."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import wraps
from itertools import count
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

from sdflow.errors import Location
from sdflow.ir.journal import Change

if TYPE_CHECKING:
    from sdflow.ir.graph import Graph
    from sdflow.ir.tensor import Tensor

T = TypeVar("T")
E = TypeVar("E", bound="Element")

_NO_NAMES: frozenset[str] = frozenset()


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field,))
class _Declared:
    """Makes every subclass a dataclass that is compared by identity."""

    _FIELDS: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(eq=False, repr=False)(cls)
        cls._FIELDS = tuple(field.name for field in dataclasses.fields(cls))  # type: ignore[arg-type]


class Element(_Declared):
    """The fields of a subclass are its properties: files and forms are made from them.

    Fields hold immutable values (a mapping is replaced, never changed), and assigning one is journalled.
    An element gets its id when it first becomes part of a graph.
    """

    CHILDREN: ClassVar[tuple[str, ...]] = ()
    """The fields that hold the elements that this one owns."""

    HOLDS_DATAFLOW: ClassVar[bool] = False
    """Whether this is a state. What changes inside one leaves the control flow around it as it was."""

    id: int = dataclasses.field(default=0, kw_only=True)
    label: str = dataclasses.field(default="", kw_only=True)
    location: Location | None = dataclasses.field(default=None, kw_only=True)

    if TYPE_CHECKING:
        graph: Graph | None = dataclasses.field(init=False)
        parent: Element | None = dataclasses.field(init=False)
        _cache: dict[object, Any] = dataclasses.field(init=False)

    def __new__(cls: type[E], *args: Any, **kwargs: Any) -> E:
        self = super().__new__(cls)
        self.__dict__.update(graph=None, parent=None, _cache={})
        return self

    def __setattr__(self, attribute: str, value: Any) -> None:
        if attribute in self.CHILDREN:
            with self.editing():
                self._set_children(attribute, value)
        elif self.graph is None and self.parent is None and not self._cache:
            self.__dict__[attribute] = value
        else:
            self._set(attribute, value)

    def editing(self) -> AbstractContextManager[object]:
        """Makes several changes one, which is undone as a whole."""
        return nullcontext() if self.graph is None else self.graph.journal.transaction("Edit")

    def perform(self, change: Change) -> None:
        """Make a change, and record it."""
        if self.graph is not None:
            self.graph.journal.record(change)
        change.redo()

    def _set(self, attribute: str, value: Any) -> None:
        if value is not (old := self.__dict__.get(attribute)) or attribute not in self.__dict__:
            self.perform(Assignment(self, attribute, old, value))

    def _set_children(self, attribute: str, child: Any) -> None:
        old = self.__dict__.get(attribute)
        self._set(attribute, child)
        self._adopt([] if old is None or old is child else [old], [child])

    def _adopt(self, leaving: Iterable[Element], coming: Iterable[Element]) -> None:
        for child in leaving:
            if child.parent is self:
                child._set_parent(None)
        coming = [child for child in coming if child.parent is not self or child.graph is not self.graph]
        for child in coming:
            child._set_parent(self)
        if self.graph is not None and coming:
            self.graph.enrol(child for child in coming if child.graph is not self.graph)

    def _set_parent(self, parent: Element | None) -> None:
        if self.graph is None:
            self.restore("parent", parent)
        else:
            self._set("parent", parent)

    def restore(self, attribute: str, value: Any) -> None:
        """Assign without a record. This is for changes to call."""
        if attribute != "parent":
            self.__dict__[attribute] = value
            self.invalidate(attribute)
            return
        if self.parent is not None:
            self.parent._lose(self)
        self.__dict__["parent"] = value
        self._cache.clear()
        if value is not None:
            value._gain(self)

    def invalidate(self, attribute: str, *, control: bool = True) -> None:
        """Drop what was derived from a field. `control` is false for a change that no control flow depends on."""
        self._cache.clear()
        control &= not self.HOLDS_DATAFLOW
        child, owner = self, self.parent
        while owner is not None:
            owner._cache.clear()
            owner._notice(child, attribute if child is self else None)
            control &= not owner.HOLDS_DATAFLOW
            child, owner = owner, owner.parent
        if self.graph is not None:
            self.graph._cache.clear()
            if control and child is self.graph:
                self.graph.control_cache.clear()

    def _notice(self, child: Element, attribute: str | None) -> None:
        """A field of a child has changed; with None, something below the child."""

    def _lose(self, child: Element) -> None:
        """A child is getting another owner, or none."""

    def _gain(self, child: Element) -> None:
        child.invalidate("parent")

    def take_after(self, original: Self) -> None:
        """A copy may take over what is known of its original."""

    def forget_derived(self) -> None:
        self._cache.clear()

    def children(self) -> list[Element]:
        return [getattr(self, attribute) for attribute in self.CHILDREN]

    @property
    def declared_names(self) -> frozenset[str]:
        """Every tensor, index and bound symbol that is declared in or below the element."""
        return _NO_NAMES.union(*[child.declared_names for child in self.children()])

    def walk(self) -> Iterator[Element]:
        """This element and all below it, each before its children."""
        pending: list[Element] = [self]
        while pending:
            element = pending.pop()
            yield element
            if element.CHILDREN:
                pending.extend(reversed(element.children()))

    def all(self, kind: type[E]) -> list[E]:
        """The elements of one kind, from here down, outer ones first."""
        return list(self._all(kind))

    def _all(self, kind: type[E]) -> list[E]:
        """A scope keeps its list, so that a search after an edit goes only into the scopes that have changed."""
        found: list[E] | None = self._cache.get(kind)
        if found is None:
            found = [self] if isinstance(self, kind) else []
            pending = self.children()[::-1]
            while pending:
                element = pending.pop()
                if isinstance(element, Scope):
                    found += element._all(kind)
                    continue
                if isinstance(element, kind):
                    found.append(element)
                if element.CHILDREN:
                    pending += element.children_toward(kind)[::-1]
            self._cache[kind] = found
        return found

    def children_toward(self, kind: type[Element]) -> list[Element]:
        """The children, or at least those that could be of a kind or hold one."""
        return self.children()

    def ancestors(self) -> Iterator[Element]:
        """The owners, nearest first."""
        element = self.parent
        while element is not None:
            yield element
            element = element.parent

    def enclosing(self, kind: type[E]) -> E | None:
        return next((element for element in self.ancestors() if isinstance(element, kind)), None)

    @property
    def attached(self) -> bool:
        """Whether the element is part of its graph now, and has not been removed or replaced."""
        return self.graph is not None and (self is self.graph or self.graph in self.ancestors())

    @property
    def nearest_location(self) -> Location | None:
        return next((element.location for element in (self, *self.ancestors()) if element.location), None)

    def owner_of(self, tensor: str) -> Scope | None:
        """The scope that declares the tensor, as seen from inside this element."""
        element: Element | None = self
        while element is not None and not (isinstance(element, Scope) and tensor in element.tensors):
            element = element.parent
        return element

    def tensor(self, name: str) -> Tensor:
        """The tensor that `name` means inside this element; KeyError if there is none."""
        owner = self.owner_of(name)
        if owner is None:
            raise KeyError(name)
        return owner.tensors[name]

    @property
    def decisions(self) -> tuple[object, ...]:
        """How the element runs, in a graph that `lowering.lower` gave. Files and copies leave these out."""
        decisions: tuple[object, ...] = self.__dict__.get("_decisions", ())
        return decisions

    def decide(self, *decisions: object | None) -> None:
        self.__dict__["_decisions"] = (*self.decisions, *(each for each in decisions if each is not None))

    def decided(self, kind: type[T]) -> list[T]:
        return [decision for decision in self.decisions if isinstance(decision, kind)]

    def decision(self, kind: type[T]) -> T | None:
        return next(iter(self.decided(kind)), None)

    def properties(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._FIELDS}

    def heading(self) -> str:
        """One line that says what the element is, without its contents."""
        return type(self).__name__.lower()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_cache": {}}

    def __repr__(self) -> str:
        place = f" ({self.location})" if self.location else ""
        return f"<{type(self).__name__} #{self.id}{' ' * bool(self.label)}{self.label}: {self.heading()}{place}>"


class Scope(Element):
    """An element that owns tensors."""

    tensors: Mapping[str, Tensor] = dataclasses.field(default_factory=dict, kw_only=True)

    def declare(self, *tensors: Tensor) -> None:
        """Add tensors, or replace those of the same names."""
        if added := {tensor.name: tensor for tensor in tensors}:
            replaced = {name: self.tensors[name] for name in added if name in self.tensors}
            self.perform(Declaration(self, replaced, added, {}))

    def undeclare(self, *names: str) -> None:
        if removed := {name: self.tensors[name] for name in names if name in self.tensors}:
            positions = dict(zip(self.tensors, count()))
            self.perform(Declaration(self, removed, {}, {positions[name]: name for name in removed}))


class Assignment(NamedTuple):
    element: Element
    attribute: str
    old: Any
    new: Any

    def undo(self) -> None:
        self.element.restore(self.attribute, self.old)

    def redo(self) -> None:
        self.element.restore(self.attribute, self.new)


class Declaration(NamedTuple):
    """Tensors of a scope that were added, replaced or removed. `removed` has the names by their old positions."""

    element: Scope
    old: Mapping[str, Tensor]
    new: Mapping[str, Tensor]
    removed: Mapping[int, str]

    @property
    def attribute(self) -> str:
        return "tensors"

    def undo(self) -> None:
        if not self.removed:
            self._apply(self.old, self.new.keys() - self.old.keys())
            return
        items = list(self.element.tensors.items())
        for position, name in sorted(self.removed.items()):
            items.insert(position, (name, self.old[name]))
        self._install(dict(items))

    def redo(self) -> None:
        self._apply(self.new, self.removed.values())

    def _apply(self, added: Mapping[str, Tensor], removed: Iterable[str]) -> None:
        tensors = {**self.element.tensors, **added}
        for name in removed:
            del tensors[name]
        self._install(tensors)

    def _install(self, tensors: Mapping[str, Tensor]) -> None:
        changed = (*self.old.values(), *self.new.values())
        self.element.__dict__["tensors"] = tensors
        self.element.invalidate("tensors", control=any(tensor.bears_on_symbols for tensor in changed))


def cached_on_contents(function: Callable[[E], T]) -> Callable[[E], T]:
    """Keep the result until the element, or anything below it, changes."""

    @wraps(function)
    def cached(element: E) -> T:
        cache: dict[object, T] = element._cache
        if function not in cache:
            cache[function] = function(element)
        return cache[function]

    return cached


def cached_on_graph(function: Callable[[E], T]) -> Callable[[E], T]:
    """Keep the result until anything in the element's graph changes."""
    return _cached_in(lambda graph: graph._cache, function)


def cached_on_control(function: Callable[[E], T]) -> Callable[[E], T]:
    """Keep the result until the graph changes outside its states: its symbols, assumptions or control flow."""
    return _cached_in(lambda graph: graph.control_cache, function)


def cached_on_header(function: Callable[[E], T]) -> Callable[[E], T]:
    """Keep the result until one of the graph's own fields changes, other than its tensors and its body."""
    return _cached_in(lambda graph: graph.header_cache, function)


def _cached_in(cache_of: Callable[[Graph], dict[object, Any]], function: Callable[[E], T]) -> Callable[[E], T]:
    @wraps(function)
    def cached(element: E) -> T:
        if element.graph is None:
            return function(element)
        cache: dict[object, T] = cache_of(element.graph)
        if (key := (function, element)) not in cache:
            cache[key] = function(element)
        return cache[key]

    return cached
