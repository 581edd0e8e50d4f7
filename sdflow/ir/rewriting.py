"""Copy statements, and change the names, symbols and accesses in them.

Elements are changed in place and values are replaced, so always use what these functions return.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from sdflow.ir.control import Allocate, Swap
from sdflow.ir.element import Element
from sdflow.ir.indices import Axis, Binding, Fuse, Search, Split
from sdflow.ir.nodes import Assign, Call
from sdflow.ir.scalar import Index, Load, Scalar
from sdflow.ir.state import State
from sdflow.ir.stategraph import StateGraph
from sdflow.ir.tensor import Memlet, Tensor
from sdflow.symbolic import Expr, ExprLike, Range, Subset, expr, sym

E = TypeVar("E", bound=Element)
T = TypeVar("T")


def duplicate(element: E, *, keep_ids: bool = False) -> E:
    """A deep copy that belongs to no graph."""
    copies: dict[Element, Element] = {}

    def copy(value: Any) -> Any:
        if isinstance(value, tuple) and value and isinstance(value[0], Element):
            return tuple(map(copy, value))
        if not isinstance(value, Element):
            return value
        if value not in copies:
            properties = {name: copy(member) for name, member in value.properties().items()}
            properties["id"] = value.id if keep_ids else 0
            copies[value] = type(value)(**properties)
            copies[value].take_after(value)
        return copies[value]

    result: E = copy(element)
    return result


def clone(statement: T) -> T:
    """A statement or body that can be placed beside the original."""
    result: Any = statement
    if isinstance(statement, Assign):
        result = replace(statement, node=None)
    elif isinstance(statement, Call):
        result = replace(statement, node=duplicate(statement.node))
    elif isinstance(statement, Element):
        result = duplicate(statement)
    return result  # type: ignore[no-any-return]


def substitute(statement: T, values: Mapping[str, ExprLike]) -> T:
    """Replace the uses of symbols. A source of a derived index can only be replaced by another symbol."""
    return Rewriter(values=values).apply(statement)


def rename(statement: T, names: Mapping[str, str]) -> T:
    """Rename tensors and symbols, where they are declared and where they are used."""
    return Rewriter({old: sym(new) for old, new in names.items()}, names).apply(statement)


def redirect(statement: T, tensor: str, move: Callable[[Memlet], Memlet]) -> T:
    """Send each access to a tensor elsewhere, such as into a local copy."""
    return Rewriter(moves={tensor: move}).apply(statement)


@dataclass(frozen=True)
class Rewriter:
    """Does any number of substitutions, renamings and redirections in one pass."""

    values: Mapping[str, ExprLike] = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=dict)
    moves: Mapping[str, Callable[[Memlet], Memlet]] = field(default_factory=dict)

    def apply(self, value: T) -> T:
        """Rewrite a statement, an element, any of their properties, or a tuple or list of those."""
        result: T = self._rewrite(value)
        return result

    def _rewrite(self, value: Any) -> Any:
        match value:
            case Expr() | Range() | Subset():
                return value.substitute(self.values)
            case Scalar():
                return value.map(self._leaf)
            case Memlet():
                return self._memlet(value)
            case tuple() | list():
                return type(value)(map(self._rewrite, value))
            case Assign():
                return replace(value, target=self._memlet(value.target), value=self._rewrite(value.value))
            case Call():
                return Call(self._element(value.node), {port: self._memlet(m) for port, m in value.memlets.items()})
            case Element():
                return self._element(value)
        return self._declaration(value)

    def _declaration(self, value: Any) -> Any:
        again = self._rewrite
        match value:
            case Axis():
                return Axis(self._name(value.name), again(value.range))
            case Split():
                outer, inner = map(self._source, value.sources)
                return Split(again(value.axis), outer, inner, again(value.factor), again(value.shift))
            case Fuse():
                return Fuse(again(value.axes), self._source(value.source))
            case Search():
                return Search(again(value.axis), self._source(value.source), self._name(value.offsets))
            case Binding():
                return replace(value, name=self._name(value.name), value=again(value.value), limit=again(value.limit))
            case Tensor():
                facts = replace(value.facts, within=again(value.facts.within))
                layout = {"shape": again(value.shape), "strides": again(value.strides)}
                return replace(value, name=self._name(value.name), facts=facts, **layout)
        return value

    def _name(self, name: str) -> str:
        return self.names.get(name, name)

    def _source(self, name: str) -> str:
        new = expr(self.values[name]).name if name in self.values else name
        if new is None:
            raise ValueError(f"an index is derived from {name}, so it cannot become {self.values[name]}")
        return new

    def _memlet(self, memlet: Memlet) -> Memlet:
        subset = memlet.subset and memlet.subset.substitute(self.values)
        new = Memlet(self._name(memlet.name), subset, memlet.wcr)
        return self.moves[memlet.name](new) if memlet.name in self.moves else new

    def _leaf(self, node: Scalar) -> Scalar:
        if isinstance(node, Index):
            return Index(node.value.substitute(self.values))
        if isinstance(node, Load):
            memlet = self._memlet(Memlet.of(node))
            return Load(memlet.name, memlet.indices, node.dtype)
        return node

    def _element(self, element: E) -> E:
        if isinstance(element, State):
            old = element.steps()
            outsides = [step.uses for step in old]
            new = self._rewrite(old)
            if new != old or [step.uses for step in new] != outsides:
                element.set_steps(new)
            return element
        if not isinstance(element, StateGraph):
            self._properties(element)
        for child in element.children():
            self._element(child)
        return element

    def _properties(self, element: Element) -> None:
        for name, old in element.properties().items():
            if name in element.CHILDREN or isinstance(old, Element):
                continue
            if name == "tensors":
                new: Any = {self._name(key): self._rewrite(tensor) for key, tensor in old.items()}
            elif isinstance(element, Allocate | Swap) and name in ("name", "first", "second"):
                new = self._name(old)
            else:
                new = self._rewrite(old)
            if new != old:
                setattr(element, name, new)
