"""Every place where a part of a graph reads or changes a tensor."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from sdflow.analysis.context import BEFORE_TESTS, knowledge_within
from sdflow.analysis.knowledge import Knowledge
from sdflow.errors import Location
from sdflow.ir import (
    Allocate,
    Assign,
    Binding,
    Branch,
    Call,
    Combiner,
    Element,
    LibraryNode,
    Loop,
    Map,
    Memlet,
    Nest,
    Scalar,
    Search,
    State,
    Statement,
    Swap,
    Tasklet,
    Transition,
    cached_on_graph,
    own_bindings,
)
from sdflow.symbolic import Range, Subset
from sdflow.symbolic.facts import Facts

Mode: TypeAlias = Literal["read", "write", "update"]


@dataclass(frozen=True, eq=False)
class MemoryAccess:
    """One access by `element`, seen from `root`: what is declared in or below that varies, and the rest is fixed.

    In a map's header or on a transition, `stage` counts the bindings that come before the access.
    """

    tensor: str
    subset: Subset
    mode: Mode
    wcr: Combiner | None
    element: Element
    root: Element
    stage: int = field(default=0, repr=False)

    @property
    def scopes(self) -> tuple[Nest, ...]:
        """The scopes around the access, from the root inwards."""
        chain = [self.element]
        while chain[-1] is not self.root and chain[-1].parent is not None:
            chain.append(chain[-1].parent)
        return tuple(element for element in reversed(chain) if isinstance(element, Nest))

    @property
    def knowledge(self) -> Knowledge:
        return knowledge_within(self.element, self.stage)

    @property
    def facts(self) -> Facts:
        """What holds whenever the access is made."""
        return self.knowledge.facts

    @property
    def binding(self) -> Binding | None:
        """The binding that makes the access, if one does."""
        return own_bindings(self.element)[self.stage] if self.stage >= 0 and own_bindings(self.element) else None

    @property
    def location(self) -> Location | None:
        return (self.binding and self.binding.location) or self.element.nearest_location

    def __str__(self) -> str:
        return str(Memlet(self.tensor, self.subset))


def accesses(part: Element | Statement, within: Element | None = None) -> list[MemoryAccess]:
    """The accesses in a part to tensors that are declared outside it, in program order.

    With `within`, an element around the part, they are seen from there: its indices vary too, and tensors that
    it or a scope between declares are left out. A binding has no place of its own, so it needs `within`.
    """
    if isinstance(part, Binding):
        if within is None:
            return list(_reads(part.value, place := Tasklet(part.value), place))
        return [access for access in accesses(within) if access.binding is part]
    element = part if isinstance(part, Element) else part.node or Tasklet(part.value)  # type: ignore[union-attr]
    if within is None or within is element:
        return list(_outer_accesses(part) if isinstance(part, Element) else _step(part, element, element))
    own: set[str] = set()
    for scope in element.ancestors():
        own.update(scope.tensors if isinstance(scope, Nest) else ())
        if scope is within:
            break
    found = _walk(part, within) if isinstance(part, Element) else _step(part, element, within)
    return [access for access in found if access.tensor not in own]


@cached_on_graph
def _outer_accesses(element: Element) -> tuple[MemoryAccess, ...]:
    return tuple(_walk(element, element))


def _walk(element: Element, root: Element) -> Iterator[MemoryAccess]:
    yield from own_accesses(element, root)
    if isinstance(element, State):
        for step in element.steps():
            yield from _walk(step, root) if isinstance(step, Map) else _step(step, step.node or element, root)
        return
    own = element.tensors if isinstance(element, Nest) else ()
    for child in element.children():
        yield from (access for access in _walk(child, root) if access.tensor not in own)


def own_accesses(element: Element, root: Element) -> Iterator[MemoryAccess]:
    """The accesses that an element makes itself, and not through elements inside it."""
    match element:
        case Tasklet(parent=State() as state) | LibraryNode(parent=State() as state):
            step = state.step_of(element)
            assert not isinstance(step, Map)
            yield from _step(step, element, root)
        case Loop() | Transition():
            yield from _reads(element.condition, element, root, BEFORE_TESTS)
        case Branch():
            yield from _reads(element.condition, element, root)
        case Map():
            for search in element.derived:
                if isinstance(search, Search):
                    rows = Subset.of(Range(search.axis.range.start, search.axis.range.stop + 1))
                    yield MemoryAccess(search.offsets, rows, "read", None, element, root, BEFORE_TESTS)
        case Allocate():
            yield MemoryAccess(element.name, Subset.whole(element.shape), "write", None, element, root)
        case Swap():
            for name in (element.first, element.second):
                whole = Subset.whole(element.tensor(name).shape)
                yield MemoryAccess(name, whole, "read", None, element, root)
                yield MemoryAccess(name, whole, "write", None, element, root)
    for stage, binding in enumerate(own_bindings(element)):
        yield from _reads(binding.value, element, root, stage)


def _reads(value: Scalar | None, element: Element, root: Element, stage: int = 0) -> Iterator[MemoryAccess]:
    for load in value.loads if value else ():
        yield MemoryAccess(load.tensor, Subset(load.indices), "read", None, element, root, stage)


def _step(step: Assign | Call, element: Element, root: Element) -> Iterator[MemoryAccess]:
    written: Iterable[Memlet]
    if isinstance(step, Assign):
        yield from _reads(step.value, element, root)
        written = (step.target,)
    else:
        written = [memlet for port, memlet in step.memlets.items() if port in step.node.OUTPUTS]
        for port, memlet in step.memlets.items():
            if port not in step.node.OUTPUTS:
                yield MemoryAccess(memlet.name, memlet.subset or Subset(), "read", None, element, root)
    for memlet in written:
        mode: Mode = "update" if memlet.wcr else "write"
        yield MemoryAccess(memlet.name, memlet.subset or Subset(), mode, memlet.wcr, element, root)
