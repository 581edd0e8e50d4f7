"""The nodes and edges of a state, and the statements that they amount to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

from sdflow.errors import Location
from sdflow.ir.dtypes import DType
from sdflow.ir.element import Element
from sdflow.ir.scalar import Load, Port, Scalar
from sdflow.ir.tensor import Memlet, Tensor
from sdflow.ir.uses import Uses
from sdflow.symbolic import Expr, ExprLike, Subset

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder

OUT = "out"
"""The port that a tasklet's value leaves by."""


class Node(Element):
    """A part of a state's dataflow."""

    @property
    def uses(self) -> Uses:
        """What the node itself uses, beyond what its edges carry."""
        return Uses()


class Access(Node):
    """A tensor's contents at one point of the dataflow."""

    name: str


class Tasklet(Node):
    """Computes one value from its ports and from symbols."""

    expression: Scalar

    @property
    def ports(self) -> dict[str, DType]:
        return {node.name: node.dtype for node in self.expression.bottom_up() if isinstance(node, Port)}

    @property
    def uses(self) -> Uses:
        return Uses.of(self.expression)


class Edge(Element):
    """Data runs between an Access node and a port of another node; a map has no ports. Ordering edges join any two."""

    source: Node
    target: Node
    memlet: Memlet = Memlet()
    port: str = ""

    @property
    def uses(self) -> Uses:
        if self.memlet.tensor is None or self.memlet.subset is None:
            return Uses()
        return memlet_uses(self.memlet, written=not isinstance(self.source, Access))


@dataclass(frozen=True)
class Operand:
    """What a library node sees at a port: an array, whatever view of a tensor that is."""

    tensor: Tensor
    subset: Subset

    @property
    def shape(self) -> tuple[Expr, ...]:
        return self.subset.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def memlet(self) -> Memlet:
        return Memlet(self.tensor.name, self.subset)

    def __getitem__(self, position: ExprLike | tuple[ExprLike, ...]) -> Load:
        return self.tensor[self.subset.at(position if isinstance(position, tuple) else (position,))]


LIBRARY: dict[str, type[LibraryNode]] = {}
"""Every library node class, by name. Subclassing registers."""


class LibraryNode(Node):
    """An operation on whole arrays. Its outputs overlap none of its inputs, and it writes all of each."""

    INPUTS: ClassVar[tuple[str, ...]] = ()
    OUTPUTS: ClassVar[tuple[str, ...]] = (OUT,)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        LIBRARY[cls.__name__] = cls

    @property
    def uses(self) -> Uses:
        own = self.properties().values()
        return Uses(symbols=frozenset().union(*(value.symbols for value in own if isinstance(value, Scalar | Expr))))

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        """The shapes that ports must have. ValueError says what else is wrong with the operands."""
        raise NotImplementedError

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        """Write the pure expansion, which is the node's meaning."""
        raise NotImplementedError


def memlet_uses(memlet: Memlet, *, written: bool) -> Uses:
    name, symbols = frozenset((memlet.name,)), memlet.subset.symbols if memlet.subset else frozenset()
    if not written:
        return Uses(reads=name, symbols=symbols)
    return Uses(updates=name, symbols=symbols) if memlet.wcr else Uses(writes=name, symbols=symbols)


@dataclass(frozen=True)
class Assign:
    """A tasklet together with its edges: `target = value`, or an update if the target has a WCR.

    `node` is the tasklet that it was read from. Placing the statement moves that tasklet, and so keeps its id.
    """

    target: Memlet
    value: Scalar
    location: Location | None = field(default=None, compare=False)
    node: Tasklet | None = field(default=None, compare=False, repr=False)

    @property
    def element(self) -> Load:
        """The element that is written."""
        return Load(self.target.name, self.target.indices, self.value.dtype)

    @cached_property
    def uses(self) -> Uses:
        return Uses.of(self.value) | memlet_uses(self.target, written=True)

    def __str__(self) -> str:
        return f"{self.target} {f'({self.target.wcr})' if self.target.wcr else ''}= {self.value}"


@dataclass(frozen=True, eq=False)
class Call:
    """A library node together with the memlets at its ports."""

    node: LibraryNode
    memlets: Mapping[str, Memlet]

    @property
    def location(self) -> Location | None:
        return self.node.location

    @property
    def uses(self) -> Uses:
        ports = (memlet_uses(memlet, written=port in self.node.OUTPUTS) for port, memlet in self.memlets.items())
        return Uses.union((self.node.uses, *ports))

    def operands(self) -> dict[str, Operand]:
        """The operands of a node that has its place in a graph."""
        return {port: Operand(self.node.tensor(m.name), m.subset or Subset()) for port, m in self.memlets.items()}
