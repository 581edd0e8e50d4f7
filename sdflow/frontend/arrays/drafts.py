"""The program while it is traced: nested lists that can still be added to, and their conversion to a graph's body.

Paths that meet must agree on where their variables live, which is known only after all of them have been traced.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias, TypeVar

from sdflow.errors import Location
from sdflow.frontend.arrays.guards import Context
from sdflow.ir import (
    Allocate,
    Binding,
    Builder,
    Loop,
    Map,
    Region,
    Rewriter,
    Scalar,
    Statement,
    Storage,
    Tensor,
)
from sdflow.symbolic import Expr, sym

T = TypeVar("T")
_DEEPEST_REGION = 10
"""Each size from data opens a scope for the rest of its block. Past this depth, arrays are allocated instead."""


@dataclass(eq=False)
class Draft:
    """A body.

    bound           the symbols that hold values read from data, with the times of their binding
    inline          it stands among its parent's items as if its own were the parent's
    may_be_skipped  its end may be reached less or more often than its parent's start
    conditional     that is so for it or for any draft around it
    is_trial        it may yet be thrown away, and its statements traced in another way
    """

    parent: Draft | None = None
    nest: Map | Loop | None = None
    context: Context = field(default_factory=Context)
    items: list[Item] = field(default_factory=list)
    bound: dict[object, tuple[Expr, int]] = field(default_factory=dict)
    opened: int = 0
    inline: bool = False
    may_be_skipped: bool = False
    conditional: bool = False
    is_trial: bool = False

    def path(self) -> Iterator[Draft]:
        """This draft and those around it."""
        draft: Draft | None = self
        while draft is not None:
            yield draft
            draft = draft.parent

    def flat(self) -> Iterator[Item]:
        for item in self.items:
            yield from item.flat() if isinstance(item, Draft) else (item,)

    @property
    def is_empty(self) -> bool:
        return next(self.flat(), None) is None

    @property
    def in_map(self) -> bool:
        return any(isinstance(draft.nest, Map) for draft in self.path())


@dataclass(frozen=True)
class Nested:
    nest: Map | Loop | Region
    body: Draft


@dataclass(frozen=True)
class Fork:
    condition: Scalar
    then: Draft
    otherwise: Draft
    location: Location | None


Item: TypeAlias = "Statement | Tensor | Nested | Fork | Draft"


@dataclass
class GraphWriter:
    """Writes drafts through a builder, replacing symbols, and giving each tensor the scope that it needs."""

    build: Builder
    replaced: Mapping[str, Expr]
    results: frozenset[str]
    is_global: Callable[[Expr], bool]

    def __post_init__(self) -> None:
        self._rewriter = Rewriter(self.replaced)
        self._maps = 0

    def write(self, draft: Draft) -> None:
        self._write(list(draft.flat()), set())

    def _write(self, items: Sequence[Item], late: set[str]) -> None:
        """`late` holds the symbols that were bound after the nearest scope began."""
        for position, item in enumerate(items):
            if isinstance(item, Tensor):
                tensor = self._rewritten(item)
                if tensor.name in self.results:
                    self.build.tensors[tensor.name] = (
                        tensor if all(map(self.is_global, tensor.shape)) else self._allocated(tensor)
                    )
                elif tensor.resizable or tensor.symbols.isdisjoint(late):
                    self._declare(tensor)
                elif len(self.build.frames) > _DEEPEST_REGION and not self._maps and tensor.strides is None:
                    self._declare(self._allocated(tensor))
                else:
                    with self.build.inside(Region(self.build.namer.fresh("sized"), location=tensor.location)):
                        self._write(items[position:], set())
                    return
            elif isinstance(item, Nested):
                self._write_nest(item)
            elif isinstance(item, Fork):
                self._write_fork(item, late)
            else:
                assert not isinstance(item, Draft)
                if isinstance(item, Binding):
                    late.add(item.name)
                self.build.add(self._rewritten(item))

    def _rewritten(self, item: T) -> T:
        return self._rewriter.apply(item) if self.replaced else item

    def _declare(self, tensor: Tensor) -> None:
        if self._maps and not tensor.shape:
            tensor = replace(tensor, storage=Storage.REGISTER)
        next(frame for frame in reversed(self.build.frames) if frame.nest).tensors[tensor.name] = tensor

    def _allocated(self, tensor: Tensor) -> Tensor:
        """A tensor whose shape comes from data, in a form that any scope can declare. It is allocated here."""
        if tensor.resizable:
            return tensor
        self.build.add(Allocate(tensor.name, tensor.shape, location=tensor.location))
        own = tuple(sym(self.build.namer.fresh(f"{tensor.name}_size")) for _ in tensor.shape)
        return replace(tensor, shape=own, resizable=True)

    def _write_nest(self, nested: Nested) -> None:
        is_map = isinstance(nested.nest, Map)
        self._maps += is_map
        with self.build.inside(self._rewritten(nested.nest)):
            self.write(nested.body)
        self._maps -= is_map

    def _write_fork(self, fork: Fork, late: set[str]) -> None:
        condition, then, otherwise = self._rewritten(fork.condition), fork.then, fork.otherwise
        if then.is_empty and otherwise.is_empty:
            return
        self.build.location = fork.location
        with self.build.if_(condition):
            self._write(list(then.flat()), set(late))
        if not otherwise.is_empty:
            with self.build.else_():
                self._write(list(otherwise.flat()), set(late))
