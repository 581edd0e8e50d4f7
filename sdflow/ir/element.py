"""The base of everything in a graph: identity, ownership, journalled changes and cached facts."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, dataclass_transform

from sdflow.errors import Location
from sdflow.ir.journal import Change

if TYPE_CHECKING:
    from sdflow.ir.graph import Graph
    from sdflow.ir.tensor import Tensor

T = TypeVar("T")
E = TypeVar("E", bound="Element")

_TRANSIENT = ("graph", "parent", "_decisions", "_cache", "_journal")


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field,))
class _Declared:
    """Makes every subclass a dataclass that is compared by identity."""

    def __init_subclass__(cls) -> None:
        dataclass(eq=False, repr=False)(cls)


class Element(_Declared):
    """The fields of a subclass are its properties: files and forms are made from them.

    Fields hold immutable values (a mapping is replaced, never changed), and assigning one is journalled.
    An element gets its id when it first becomes part of a graph.
    """

    CHILDREN: ClassVar[tuple[str, ...]] = ()
    """The fields that hold the elements that this one owns."""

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
        if self.graph is None or attribute not in self.CHILDREN:
            self._set(attribute, value)
            return
        with self.graph.journal.transaction("Edit"):
            self._set(attribute, value)

    def _set(self, attribute: str, value: Any) -> None:
        old = self.__dict__.get(attribute)
        if self.graph is not None:
            if value is old:
                return
            self.graph.journal.record(Change(self, attribute, old, value))
        self.restore(attribute, value)
        if attribute in self.CHILDREN:
            self._adopt(_as_tuple(old), _as_tuple(value))

    def restore(self, attribute: str, value: Any) -> None:
        """Assign without a record. This is the journal's to call."""
        self.__dict__[attribute] = value
        element: Element | None = self
        while element is not None:
            element._cache.clear()
            element = element.parent
        if self.graph is not None:
            self.graph._cache.clear()

    def remember(self, method: Callable[[E], T], result: T) -> None:
        """Supply what a method that is `cached_on_contents` would compute."""
        self._cache[inspect.unwrap(method)] = result

    def _adopt(self, old: tuple[Element, ...], new: tuple[Element, ...]) -> None:
        if old:
            kept = set(new)
            for child in old:
                if child.parent is self and child not in kept:
                    child._set("parent", None)
        for child in new:
            if child.parent is not self:
                child._set("parent", self)
        if self.graph is not None:
            self.graph.enrol(child for child in new if child.graph is not self.graph)

    def children(self) -> Iterator[Element]:
        for attribute in self.CHILDREN:
            yield from _as_tuple(getattr(self, attribute))

    def walk(self) -> Iterator[Element]:
        """This element and all below it, each before its children."""
        pending: list[Element] = [self]
        while pending:
            element = pending.pop()
            yield element
            if element.CHILDREN:
                pending.extend(reversed(list(element.children())))

    def all(self, kind: type[E]) -> list[E]:
        """The elements of one kind, from here down, outer ones first."""
        return [element for element in self.walk() if isinstance(element, kind)]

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
        return {name: value for name, value in self.__dict__.items() if name not in _TRANSIENT}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_cache": {}}

    def __repr__(self) -> str:
        from sdflow.ir.text import title

        place = f" ({self.location})" if self.location else ""
        return f"<{type(self).__name__} #{self.id}{' ' * bool(self.label)}{self.label}: {title(self)}{place}>"


class Scope(Element):
    """An element that owns tensors."""

    tensors: Mapping[str, Tensor] = dataclasses.field(default_factory=dict, kw_only=True)

    def declare(self, *tensors: Tensor) -> None:
        """Add tensors, or replace those of the same names."""
        self.tensors = {**self.tensors, **{tensor.name: tensor for tensor in tensors}}

    def undeclare(self, *names: str) -> None:
        gone = set(names)
        self.tensors = {name: tensor for name, tensor in self.tensors.items() if name not in gone}


def _as_tuple(value: Element | tuple[Element, ...] | None) -> tuple[Element, ...]:
    if value is None:
        return ()
    return value if isinstance(value, tuple) else (value,)


def cached_on_contents(function: Callable[[E], T]) -> Callable[[E], T]:
    """Keep the result until the element, or anything below it, changes."""

    @wraps(function)
    def cached(element: E) -> T:
        if function not in element._cache:
            element._cache[function] = function(element)
        result: T = element._cache[function]
        return result

    return cached


def cached_on_graph(function: Callable[[E], T]) -> Callable[[E], T]:
    """Keep the result until anything in the element's graph changes."""

    @wraps(function)
    def cached(element: E) -> T:
        if element.graph is None:
            return function(element)
        cache, key = element.graph._cache, (function, element)
        if key not in cache:
            cache[key] = function(element)
        result: T = cache[key]
        return result

    return cached
