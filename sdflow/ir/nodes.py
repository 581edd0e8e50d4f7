"""The nodes and edges of a state, and the statements that they amount to."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from sdflow.errors import Location
from sdflow.ir.dtypes import DType
from sdflow.ir.element import Element
from sdflow.ir.routine import CRoutine
from sdflow.ir.scalar import Load, Port, Scalar
from sdflow.ir.tensor import Memlet, Tensor
from sdflow.ir.uses import Uses
from sdflow.symbolic import ZERO, Expr, ExprLike, Subset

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

    def heading(self) -> str:
        return self.name


class Tasklet(Node):
    """Computes one value from its ports and from symbols."""

    expression: Scalar

    @property
    def ports(self) -> dict[str, DType]:
        return {node.name: node.dtype for node in self.expression.bottom_up() if isinstance(node, Port)}

    @property
    def uses(self) -> Uses:
        return Uses.of(self.expression)

    def heading(self) -> str:
        return str(self.expression)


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

    def heading(self) -> str:
        return f"{self.memlet} ({self.memlet.wcr})" if self.memlet.wcr else str(self.memlet)


@dataclass(frozen=True)
class Operand:
    """What a library node sees at a port: an array, whatever view of a tensor that is."""

    tensor: Tensor
    subset: Subset

    @classmethod
    def of(cls, tensor: Tensor) -> Operand:
        return cls(tensor, Subset.whole(tensor.shape))

    def view(self, position: Sequence[ExprLike], shape: Sequence[Expr]) -> Operand:
        """The array of `shape` whose element `_0, _1, ...` is this one's at `position`."""
        return Operand(self.tensor, Subset(self.subset.at(position), tuple(shape)))

    @property
    def transposed(self) -> Operand:
        """With the last two axes exchanged."""
        return Operand(self.tensor, self.subset.transposed([*range(self.ndim - 2), self.ndim - 1, self.ndim - 2]))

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


class AxisLabels(NamedTuple):
    """A number for each axis of each port, equal where axes go together.

    The work can be cut along a `free` axis. Along a `folded` one it can too, and the parts' results are combined.
    """

    ports: Mapping[str, tuple[int, ...]]
    free: tuple[int, ...] = ()
    folded: tuple[int, ...] = ()


class LibraryNode(Node):
    """An operation on whole arrays. Its outputs overlap none of its inputs, and it writes all of each.

    A subclass says all that there is to know about it. It needs `shapes`, and an expansion or a routine.
    """

    INPUTS: ClassVar[tuple[str, ...]] = ()
    OUTPUTS: ClassVar[tuple[str, ...]] = (OUT,)

    MAY_RAISE: ClassVar[bool] = True
    """If not, the node is dropped when nothing reads its outputs."""
    FAILURE: ClassVar[tuple[str, str] | None] = None
    """The name and message of the error that a kernel of its GPU routine can report."""
    ROUNDS_SIZES: ClassVar[bool] = False
    """Whether its GPU routine's work, once written down, serves row-major operands whose sizes have as many bits."""
    HAS_EFFECTS: ClassVar[bool] = False
    """See `Effect`."""

    run: ClassVar[Callable[..., None] | None] = None
    """The routine in Python: a method that takes a NumPy array for each of `data_ports`, and fills the outputs."""
    run_on_gpu: ClassVar[Callable[..., None] | None] = None
    """A method that takes a `Launcher` and then device arrays. Without it, `run` gets copies on the host."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        LIBRARY[cls.__name__] = cls

    @property
    def uses(self) -> Uses:
        own = (*self.properties().values(), *self.integers)
        return Uses(symbols=frozenset().union(*(value.symbols for value in own if isinstance(value, Scalar | Expr))))

    @property
    def updates_outputs(self) -> bool:
        """If so, it adds to what its outputs hold, and their edges say that with a WCR."""
        return False

    def heading(self) -> str:
        given = ((name, value) for name, value in self.properties().items() if name not in Element._FIELDS)
        own = [f"{name}={value}" for name, value in given if value is not None]
        return type(self).__name__ + (f"<{', '.join(own)}>" if own else "")

    @property
    def data_ports(self) -> tuple[str, ...]:
        """The ports whose arrays a routine gets, in order."""
        return self.INPUTS + self.OUTPUTS

    @property
    def integers(self) -> tuple[Expr, ...]:
        """If there are any, a routine gets their values as one more array, which is on the host."""
        return ()

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        """The shapes that ports must have. ValueError says what else is wrong with the operands."""
        raise NotImplementedError

    def axis_labels(self, ranks: Mapping[str, int]) -> AxisLabels:
        """Given the number of axes at each port. Unless a subclass knows better, no two axes go together."""
        return batch_labels(ranks, 0)

    def operations(self, operands: Mapping[str, Operand]) -> Expr | None:
        """About how much arithmetic the node does. None stands for that of its expansion."""
        return None if self.has_expansion(operands) else ZERO

    def likely_shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        """For plans: a guess at the shapes that data decide."""
        return {}

    def expand(self, build: Builder, operands: Mapping[str, Operand]) -> None:
        """Write the pure expansion, which is the node's meaning."""
        raise NotImplementedError

    def has_expansion(self, operands: Mapping[str, Operand]) -> bool:
        return type(self).expand is not LibraryNode.expand

    def has_routine(self, operands: Mapping[str, Operand], on_gpu: bool) -> bool:
        return self.run is not None or (on_gpu and self.run_on_gpu is not None)

    def prefers_routine(self, operands: Mapping[str, Operand], size: Callable[[Expr], int], on_gpu: bool) -> bool:
        """Whether the routine beats the expansion, which can fuse. `size` tells the likely value of an extent."""
        return self.run_on_gpu is not None or not on_gpu

    def c_routine(self, *dtypes: Any) -> CRoutine | None:
        """A function to try before `run`, given the dtype at each of `data_ports`."""
        return None

    @property
    def differentiable_inputs(self) -> tuple[str, ...]:
        """The others count as constants."""
        return self.INPUTS

    def has_derivative(self, operands: Mapping[str, Operand]) -> bool:
        """If not, the node is differentiated through its expansion."""
        return type(self).tangent is not LibraryNode.tangent

    def tangent(self, build: Builder, operands: Mapping[str, Operand], tangents: Mapping[str, Operand]) -> None:
        """Write the tangents of the outputs from those of some inputs, in elementwise maps and library nodes.

        Reverse mode transposes these statements, so each temporary is written once.
        """
        raise NotImplementedError

    def is_linear_in(self, ports: Collection[str]) -> bool:
        """Whether `adjoint` serves these inputs. It must, where `tangent` applies the node itself to a tangent."""
        return False

    def adjoint(self, build: Builder, operands: Mapping[str, Operand], adjoints: Mapping[str, Operand]) -> None:
        """Write the adjoints of some inputs from those of the outputs."""
        raise NotImplementedError


def batch_labels(ranks: Mapping[str, int], batch: int) -> AxisLabels:
    """For a node whose ports share their first `batch` axes."""
    ports, count = {}, batch
    for port, rank in ranks.items():
        ports[port] = (*range(batch), *range(count, count + rank - batch))
        count += rank - batch
    return AxisLabels(ports, tuple(range(batch)))


def line_labels(ranks: Mapping[str, int], axis: int, *, folded: bool = False) -> AxisLabels:
    """For a node that works on each line along `axis`, and whose ports all have one shape."""
    every = tuple(range(ranks[OUT]))
    return AxisLabels(dict.fromkeys(ranks, every), every[:axis] + every[axis + 1 :], (axis,) * folded)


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

    @cached_property
    def uses(self) -> Uses:
        ports = (memlet_uses(memlet, written=port in self.node.OUTPUTS) for port, memlet in self.memlets.items())
        return Uses.union((self.node.uses, *ports))

    def __str__(self) -> str:
        outputs, inputs = (
            ", ".join(str(self.memlets.get(port, "?")) for port in ports)
            for ports in (self.node.OUTPUTS, self.node.INPUTS)
        )
        return f"{outputs} = {self.node.heading()}({inputs})"

    def operands(self) -> dict[str, Operand]:
        """The operands of a node that has its place in a graph."""
        return {port: Operand(self.node.tensor(m.name), m.subset or Subset()) for port, m in self.memlets.items()}

    def axis_labels(self) -> AxisLabels:
        return self.node.axis_labels({port: len(memlet.shape) for port, memlet in self.memlets.items()})
