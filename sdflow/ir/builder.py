"""Write graphs, and pieces of graphs, as nested `with` blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from sdflow.errors import Location
from sdflow.ir.combiner import Combiner, plain
from sdflow.ir.control import Branch, Loop, Nest, Region
from sdflow.ir.dtypes import BOOL, as_dtype
from sdflow.ir.element import Element
from sdflow.ir.graph import Graph, Result, Results, Symbol
from sdflow.ir.indices import Axis, Binding, Schedule
from sdflow.ir.maps import Map, as_steps
from sdflow.ir.names import Namer
from sdflow.ir.nodes import Assign, Call, LibraryNode, Operand
from sdflow.ir.scalar import Load, Scalar, ScalarLike, scalar
from sdflow.ir.state import Step
from sdflow.ir.stategraph import StateGraph, Statement, uses_of
from sdflow.ir.tensor import Memlet, Storage, Tensor
from sdflow.symbolic import Expr, ExprLike, Range, expr, sym, view_axis

Extent: TypeAlias = ExprLike | Range


@dataclass
class Frame:
    """A body that is being written. `nest` is its scope, and None for an arm of a branch."""

    nest: Nest | None
    statements: list[Statement] = field(default_factory=list)
    tensors: dict[str, Tensor] = field(default_factory=dict)


class Builder:
    """Collects statements. What it makes gets `location`, and names that are asked for are made unique."""

    def __init__(self, namer: Namer | None = None, location: Location | None = None) -> None:
        self.namer = namer or Namer()
        self.location = location
        self.frames = [Frame(Nest())]
        self._index_names: dict[str, list[str]] = {}

    @property
    def statements(self) -> list[Statement]:
        """The outermost statements."""
        return self.frames[0].statements

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The tensors made outside any scope, which the caller has to declare."""
        return self.frames[0].tensors

    def add(self, *statements: Statement) -> None:
        for statement in statements:
            placed = statement.node if isinstance(statement, Call) else statement
            if isinstance(placed, Element) and placed.location is None:
                placed.location = self.location
        self.frames[-1].statements += statements

    def tensor(self, name: str, dtype: Any, *shape: ExprLike, storage: str = Storage.HOST, **more: Any) -> Tensor:
        """A new tensor of the nearest scope. `more` sets other fields of `Tensor`."""
        tensor = Tensor(
            self.namer.fresh(name),
            as_dtype(dtype),
            tuple(map(expr, shape)),
            storage=Storage(storage),
            location=self.location,
            **more,
        )
        next(frame for frame in reversed(self.frames) if frame.nest).tensors[tensor.name] = tensor
        return tensor

    def register(self, name: str, dtype: Any, value: ScalarLike | None = None) -> Load:
        """A new scalar in a register."""
        element = self.tensor(name, dtype, storage=Storage.REGISTER)[()]
        if value is not None:
            self.assign(element, value)
        return element

    def assign(self, target: Load, value: ScalarLike, wcr: Combiner | str | None = None) -> None:
        """Write one element, converting the value. `wcr` may be an operation's name, such as "add"."""
        combiner = plain(wcr, target.dtype) if isinstance(wcr, str) else wcr
        self.add(Assign(Memlet.of(target, combiner), scalar(value, target.dtype), self.location))

    def call(self, node: LibraryNode, /, **ports: Tensor | Memlet | Operand) -> None:
        """Apply a library node. A tensor stands for all of itself."""
        self.add(Call(node, {port: _memlet(operand) for port, operand in ports.items()}))

    def formula(self, name: str, shape: Sequence[Expr], element: Callable[[tuple[Expr, ...]], Scalar]) -> Operand:
        """A new array with `element(index)` at each index."""
        dtype = element(tuple(map(view_axis, range(len(shape))))).dtype
        return self.set(Operand.of(self.tensor(name, dtype, *shape)), element)

    def set(self, target: Operand, element: Callable[[tuple[Expr, ...]], ScalarLike]) -> Operand:
        """Write `element(index)` at each index."""
        with self.each(target.shape) as index:
            self.assign(target[index], element(index))
        return target

    def result_of(self, node: LibraryNode, dtype: Any, shape: Sequence[Expr], /, **inputs: Operand) -> Operand:
        """A new array that takes the output of a node."""
        self.call(node, out=(out := Operand.of(self.tensor(type(node).__name__.lower(), dtype, *shape))), **inputs)
        return out

    def bind(self, name: str, value: ScalarLike, limit: ExprLike | None = None) -> Expr:
        """A new symbol that holds an integer value; with `limit`, a checked index."""
        binding = Binding(self.namer.fresh(name), scalar(value), None if limit is None else expr(limit), self.location)
        self.add(binding)
        return sym(binding.name)

    @contextmanager
    def map(self, schedule: str | None = None, /, **extents: Extent) -> Iterator[Any]:
        """A map over `name=extent` pairs. It yields the index, or a tuple of several."""
        with self.over(list(extents.values()), list(extents), schedule) as indices:
            yield indices[0] if len(indices) == 1 else indices

    @contextmanager
    def over(
        self, extents: Sequence[Extent], names: str | Sequence[str] = "i", schedule: str | None = None
    ) -> Iterator[tuple[Expr, ...]]:
        """A map over any number of extents. One name is numbered."""
        hints = [f"{names}{at}" for at in range(len(extents))] if isinstance(names, str) else names
        node = Map(schedule=Schedule(schedule) if schedule else None)
        with self.inside(node):
            for hint, extent in zip(hints, extents, strict=True):
                node.params += (self._axis(hint, extent),)
            yield tuple(axis.index for axis in node.params)

    @contextmanager
    def each(self, extents: Sequence[Extent], names: str = "i") -> Iterator[tuple[Expr, ...]]:
        """As `over`, but with no extents there is no map."""
        with self.over(extents, names) if extents else nullcontext(()) as indices:
            yield indices

    @contextmanager
    def aside(self) -> Iterator[list[Statement]]:
        """Collect statements without adding them."""
        with self._frame(None) as frame:
            yield frame.statements

    @contextmanager
    def loop(self, **extent: Extent) -> Iterator[Expr]:
        """A loop over one `name=extent`."""
        ((hint, values),) = extent.items()
        axis = self._axis(hint, values)
        with self.inside(Loop(axis)):
            yield axis.index

    @contextmanager
    def while_(self, condition: ScalarLike) -> Iterator[None]:
        with self.inside(Loop(condition=scalar(condition, BOOL))):
            yield

    @contextmanager
    def region(self, name: str) -> Iterator[None]:
        with self.inside(Region(name)):
            yield

    @contextmanager
    def if_(self, condition: ScalarLike) -> Iterator[None]:
        branch = Branch(scalar(condition, BOOL), location=self.location)
        with self._frame(None) as frame:
            yield
        branch.then = StateGraph.of(frame.statements)
        self.add(branch)

    @contextmanager
    def else_(self) -> Iterator[None]:
        """The other arm of the branch that was just closed."""
        branch = self.frames[-1].statements[-1]
        if not isinstance(branch, Branch):
            raise ValueError("else_ must follow if_")
        with self._frame(None) as frame:
            yield
        branch.otherwise = StateGraph.of(frame.statements)

    @contextmanager
    def inside(self, nest: Map | Loop | Region) -> Iterator[None]:
        """Write the body of a scope, and then add the scope."""
        nest.location = nest.location or self.location
        with self._frame(nest) as frame:
            yield
        statements = frame.statements
        if isinstance(nest, Map):
            # Bindings that open a map go to its header, so that a gather stays a single state.
            while statements and isinstance(first := statements[0], Binding) and _is_hoistable(first, frame):
                nest.bindings += (first,)
                statements = statements[1:]
        nest.declare(*frame.tensors.values())
        nest.body = StateGraph.of(statements)
        self.add(nest)

    @contextmanager
    def _frame(self, nest: Nest | None) -> Iterator[Frame]:
        self.frames.append(Frame(nest))
        try:
            yield self.frames[-1]
        finally:
            self.frames.pop()

    def _axis(self, hint: str, extent: Extent) -> Axis:
        """Sibling scopes share index names, which keeps them short."""
        in_use = {name for frame in self.frames if frame.nest for name in frame.nest.indices}
        names = self._index_names.setdefault(hint, [])
        name = next((name for name in names if name not in in_use), None)
        if name is None:
            name = self.namer.fresh(hint)
            names.append(name)
        return Axis(name, extent if isinstance(extent, Range) else Range.of(extent))


class GraphBuilder(Builder):
    """Writes a whole graph."""

    def __init__(self, name: str = "graph", location: Location | None = None) -> None:
        super().__init__(location=location)
        self.name = name
        self.arguments: list[str] = []
        self.symbols: dict[str, Symbol] = {}

    def symbol(self, name: str, hint: int | None = None, *, nonnegative: bool = True) -> Expr:
        name = self.namer.fresh(name)
        self.symbols[name] = Symbol(hint, nonnegative)
        return sym(name)

    def argument(self, name: str, dtype: Any, *shape: ExprLike, **more: Any) -> Tensor:
        tensor = self.tensor(name, dtype, *shape, **more)
        self.arguments.append(tensor.name)
        return tensor

    def finish(self, *results: Tensor | Results, **properties: Any) -> Graph:
        """The graph, returning nothing, one result or a tuple. `properties` sets other fields of `Graph`."""
        returned = tuple(Result(result.name) if isinstance(result, Tensor) else result for result in results)
        return Graph(
            self.name,
            tuple(self.arguments),
            returned if len(returned) > 1 else next(iter(returned), None),
            dict(self.symbols),
            tensors=dict(self.tensors),
            body=StateGraph.of(self.statements),
            **properties,
        )


def _memlet(operand: Tensor | Memlet | Operand) -> Memlet:
    if isinstance(operand, Tensor):
        return operand.whole()
    return operand.memlet if isinstance(operand, Operand) else operand


def _is_hoistable(binding: Binding, frame: Frame) -> bool:
    again = any(
        binding.name in uses_of(statement).assigned for statement in frame.statements if statement is not binding
    )
    return not again and not any(load.tensor in frame.tensors for load in binding.value.loads)


def expansion(call: Call, namer: Namer, operands: Mapping[str, Operand] | None = None) -> list[Step]:
    """The steps that do what a library node does."""
    build = Builder(namer, call.location)
    call.node.expand(build, operands or call.operands())
    if build.tensors:
        return [Map(tensors=build.tensors, body=StateGraph.of(build.statements), location=call.location)]
    return as_steps(build.statements)
