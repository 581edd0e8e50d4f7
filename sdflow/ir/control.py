"""The blocks of a state graph other than states."""

from __future__ import annotations

from dataclasses import field
from typing import Literal

from sdflow.ir.element import Element, Scope, cached_on_contents
from sdflow.ir.indices import Axis
from sdflow.ir.scalar import Scalar
from sdflow.ir.state import Block
from sdflow.ir.stategraph import StateGraph, Statement
from sdflow.ir.uses import Uses
from sdflow.symbolic import Expr

ErrorName = Literal[
    "IndexError",
    "ValueError",
    "ZeroDivisionError",
    "OverflowError",
    "AssertionError",
    "LinAlgError",
    "RuntimeError",
    "UnboundLocalError",
    "TypeError",
    "FloatingPointError",
    "Exception",
]


class Nest(Scope):
    """A scope around a body: a graph, a map, a loop or a region."""

    CHILDREN = ("body",)

    body: StateGraph = field(default_factory=StateGraph.empty, kw_only=True)

    @property
    def indices(self) -> tuple[str, ...]:
        """The symbols that the scope declares."""
        return ()

    @property
    def header_uses(self) -> Uses:
        """What the scope uses outside its body."""
        return Uses()

    @property
    def own_names(self) -> list[str]:
        """The indices and tensors that the scope declares, and the sizes of those that are resizable."""
        sizes = [name for tensor in self.tensors.values() if tensor.resizable for name in tensor.symbols]
        return [*self.indices, *self.tensors, *sizes]

    @property
    @cached_on_contents
    def declared_names(self) -> frozenset[str]:
        return self.body.declared_names.union(self.own_names)

    @property
    @cached_on_contents
    def uses(self) -> Uses:
        shapes = Uses(symbols=frozenset().union(*[tensor.symbols for tensor in self.tensors.values()]))
        return Uses.union((self.header_uses, shapes, self.body.uses)).without({*self.indices, *self.tensors})

    def declarations(self) -> list[object]:
        """What the text form lists before the body."""
        return list(self.tensors.values())


class Loop(Nest, Block):
    """Runs in order over `axis`, whose range is evaluated once, or else for as long as `condition` holds."""

    axis: Axis | None = None
    condition: Scalar | None = None

    @property
    def indices(self) -> tuple[str, ...]:
        return (self.axis.name,) if self.axis else ()

    @property
    def header_uses(self) -> Uses:
        return Uses(symbols=self.axis.range.symbols) if self.axis else Uses.of(self.condition)

    def heading(self) -> str:
        return f"for {self.axis}" if self.axis else f"while {self.condition}"


class Region(Nest, Block):
    """A body that `Exit` can leave: an inlined function."""

    name: str = "region"

    def heading(self) -> str:
        return f"region {self.name}"


class Branch(Block):
    CHILDREN = ("then", "otherwise")

    condition: Scalar
    then: StateGraph = field(default_factory=StateGraph.empty)
    otherwise: StateGraph = field(default_factory=StateGraph.empty)

    @property
    @cached_on_contents
    def uses(self) -> Uses:
        return Uses.union((Uses.of(self.condition), self.then.uses, self.otherwise.uses))

    @property
    def is_check(self) -> bool:
        """Whether it does nothing but raise an error if its condition holds. Vector lanes need not agree on that."""
        if not (self.then.structured and self.otherwise.structured) or self.otherwise.statements():
            return False
        return [*map(type, self.then.statements())] == [Raise]

    def heading(self) -> str:
        return f"if {self.condition}"


class Break(Block):
    """Leaves the nearest loop. No jump crosses a map."""


class Continue(Block):
    """Starts the next trip of the nearest loop."""


class Exit(Block):
    """Leaves the nearest region of this name."""

    region: str = "region"

    def heading(self) -> str:
        return f"exit {self.region}"


class Raise(Block):
    """Ends the run with an error. Other iterations of enclosing maps may still run."""

    error: ErrorName = "ValueError"
    message: str = ""

    def heading(self) -> str:
        return f"raise {self.error}({self.message!r})"


class Allocate(Block):
    """Gives a resizable tensor new, uninitialised storage, and so assigns its shape symbols. Never inside a map."""

    name: str
    shape: tuple[Expr, ...]

    @property
    def uses(self) -> Uses:
        symbols = frozenset().union(*(extent.symbols for extent in self.shape))
        return Uses(writes=frozenset((self.name,)), symbols=symbols, assigned=_shape_symbols(self, self.name))

    def heading(self) -> str:
        return f"allocate {self.name}[{', '.join(map(str, self.shape))}]"


class Swap(Block):
    """Two tensors of one dtype, storage and layout trade their memory; resizable ones their shapes too.

    Never inside a map. It is how an array name is rebound in a loop without two names for one array.
    """

    first: str
    second: str

    @property
    def uses(self) -> Uses:
        both = frozenset((self.first, self.second))
        sizes = _shape_symbols(self, self.first) | _shape_symbols(self, self.second)
        return Uses(reads=both, writes=both, symbols=sizes, assigned=sizes)

    def heading(self) -> str:
        return f"swap {self.first}, {self.second}"


def _shape_symbols(block: Block, name: str) -> frozenset[str]:
    owner = block.owner_of(name)
    return owner.tensors[name].symbols if owner and owner.tensors[name].resizable else frozenset()


def bodies_of(statement: Statement | Element) -> tuple[StateGraph, ...]:
    """The bodies directly inside a statement or a graph."""
    if isinstance(statement, Branch):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, Nest) else ()


def body_around(element: Element) -> StateGraph:
    body = element.enclosing(StateGraph)
    assert body is not None
    return body


def nest_around(element: Element) -> Nest:
    nest = element.enclosing(Nest)
    assert nest is not None
    return nest
