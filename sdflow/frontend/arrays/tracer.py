"""The primitives that array operations write statements with: tensors, maps, symbols and checks."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from sdflow.errors import Location
from sdflow.frontend.arrays.aliases import Aliases, Write
from sdflow.frontend.arrays.drafts import Draft, Fork, Item, Nested
from sdflow.frontend.arrays.guards import Context, Guards, Interval
from sdflow.frontend.arrays.layouts import Layouts
from sdflow.frontend.arrays.values import Array, Data, Failure, Listed, Number, Value, complex_whole, leaves
from sdflow.ir import (
    Assign,
    Axis,
    Binding,
    Combiner,
    DType,
    Index,
    LibraryNode,
    Load,
    Loop,
    Map,
    Memlet,
    Namer,
    Raise,
    Scalar,
    Tensor,
    op,
    scalar,
)
from sdflow.ir.control import ErrorName
from sdflow.ir.nodes import Call
from sdflow.symbolic import ZERO, Condition, Expr, ExprLike, Range, at_least, equal, expr, less, maximum, minimum, sym

RUN_TIME_ERRORS = (
    IndexError,
    ValueError,
    ZeroDivisionError,
    OverflowError,
    AssertionError,
    np.linalg.LinAlgError,
    RuntimeError,
    UnboundLocalError,
    TypeError,
    FloatingPointError,
    Exception,
)
_RELATIONS = {">=": "greater_equal", "==": "equal", "!=": "not_equal"}


class ArrayTracer:
    """Writes array operations as statements, which go to `draft` and get `location`.

    held         the operands of the expressions that are being evaluated
    frozen       the 0-d tensors that are assigned just once
    overlapping  the tensors in which different indices may name one element
    steps        the symbols that are 1 if two sizes are equal, and 0 if one of them is 1 and is broadcast
    """

    def __init__(self) -> None:
        self.namer = Namer()
        self.tensors: dict[str, Tensor] = {}
        self.guards = Guards()
        self.aliases = Aliases()
        self.layouts = Layouts(self.tensors, self.guards)
        self.root = self.draft = Draft()
        self.location: Location | None = None
        self.held: list[Value] = []
        self.frozen: set[str] = set()
        self.overlapping: set[str] = set()
        self.steps: dict[str, Condition] = {}
        self._index_names: dict[str, list[str]] = {}

    # Drafts

    def emit(self, item: Item) -> None:
        self.aliases.tick()
        self.draft.items.append(item)

    def new_draft(self, nest: Map | Loop | None = None, assuming: Sequence[Condition] | None = None) -> Draft:
        """A body inside the current one. With `assuming` it is an arm of a branch."""
        draft = Draft(self.draft, nest, self.context.assuming(assuming or ()), opened=self.aliases.tick())
        draft.may_be_skipped = nest is not None or assuming is not None
        draft.conditional = self.draft.conditional or draft.may_be_skipped
        return draft

    @contextmanager
    def inside(self, draft: Draft) -> Iterator[None]:
        outer, self.draft = self.draft, draft
        try:
            yield
        finally:
            self.draft = outer

    def splice(self, draft: Draft) -> None:
        """Carry on after a draft as if it had been written here."""
        draft.inline = True
        self.emit(draft)
        self.draft.context = draft.context
        self.draft.bound |= draft.bound
        self.draft.conditional |= draft.conditional
        self.draft.may_be_skipped |= draft.may_be_skipped

    def fork(self, condition: Scalar, then: Draft, otherwise: Draft) -> None:
        self.note_reads(condition)
        self.emit(Fork(self._checked(condition), then, otherwise, self.location))

    @contextmanager
    def when(self, condition: Scalar) -> Iterator[None]:
        arm = self.new_draft(assuming=())
        self.fork(condition, arm, Draft())
        with self.inside(arm):
            yield

    def axis(self, hint: str, values: Range) -> Axis:
        """Declare an index of the current draft's scope. Sibling scopes share names, which keeps them short."""
        names = self._index_names.setdefault(hint, [])
        name = next((name for name in names if name not in self.draft.context.intervals), None)
        if name is None:
            names.append(name := self.namer.fresh(hint))
        last = values.at(values.length - 1)
        if values.descends:
            interval, nonempty = Interval(last, (values.start,)), less(values.stop, values.start)
        else:
            highs = tuple(dict.fromkeys((values.stop - 1, last)))
            interval, nonempty = Interval(values.start, highs), less(values.start, values.stop)
        self.aliases.born[name] = self.aliases.tick()
        self.draft.context = self.draft.context.with_symbol(name, interval).assuming([nonempty])
        return Axis(name, values)

    @contextmanager
    def over(self, shape: Sequence[Expr], *, in_order: bool = False) -> Iterator[tuple[Expr, ...]]:
        """A map over the positions of an array, or nested loops."""
        if not shape:
            yield ()
            return
        nest = Loop(location=self.location) if in_order else Map(location=self.location)
        body = self.new_draft(nest)
        self.emit(Nested(nest, body))
        with self.inside(body):
            if isinstance(nest, Map):
                nest.params = tuple(self.axis(f"i{at}", Range.of(extent)) for at, extent in enumerate(shape))
                yield tuple(axis.index for axis in nest.params)
            else:
                nest.axis = self.axis("k", Range.of(shape[0]))
                with self.over(shape[1:], in_order=True) as rest:
                    yield (nest.axis.index, *rest)

    # Tensors

    def register(self, hint: str, dtype: DType, shape: Sequence[ExprLike] = (), **more: Any) -> Tensor:
        """A new tensor that no scope owns yet."""
        tensor = Tensor(self.namer.fresh(hint), dtype, tuple(map(expr, shape)), location=self.location, **more)
        self.tensors[tensor.name] = tensor
        self.aliases.born[tensor.name] = self.aliases.tick()
        return tensor

    def allocate(self, hint: str, dtype: DType, shape: Sequence[ExprLike] = (), like: Data | None = None) -> Array:
        """A new array: by rows, or with its axes in the order that they have in `like`."""
        strides = None if like is None else self.layouts.strides_like(like, tuple(map(expr, shape)))
        self.emit(tensor := self.register(hint, dtype, shape, strides=strides))
        return Array.of(tensor) if like is None else self.layouts.note(Array.of(tensor), like)

    def assign(self, target: Load, value: Scalar, wcr: Combiner | None = None) -> None:
        self.emit(Assign(Memlet.of(target, wcr), self._checked(value).astype(target.dtype), self.location))
        self.note_reads(value)
        self.aliases.last_change[target.tensor] = self.aliases.now

    def call(self, node: LibraryNode, out: Array, **inputs: Array) -> None:
        self.call_with(node, inputs, {"out": out})
        if "x" in inputs:
            self.layouts.note(out, inputs["x"])

    def call_with(self, node: LibraryNode, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> None:
        node.location = self.location
        memlets = {port: self.settle(array).memlet for port, array in inputs.items()}
        self.emit(Call(node, memlets | {port: out.memlet for port, out in outputs.items()}))
        self.aliases.note_reads(memlet.name for memlet in memlets.values())
        self.aliases.last_change |= dict.fromkeys((out.load.tensor for out in outputs.values()), self.aliases.now)

    def note_reads(self, tree: Scalar) -> None:
        self.aliases.note_reads(load.tensor for load in tree.loads)

    def note_write(self, tensor: str, *, of_list: bool = False) -> None:
        """Record that the user's program changes an array in place."""
        loops = [draft.opened for draft in self.draft.path() if draft.nest is not None]
        self.aliases.writes[tensor].append(Write(self.aliases.tick(), tuple(reversed(loops)), self.location, of_list))

    def settle(self, value: Any, hint: str = "tmp") -> Any:
        """Compute the formulas in a value now, so that later writes cannot change it. The value itself is updated."""
        for leaf in leaves(value):
            if isinstance(leaf, Array) and not leaf.stored:
                whole, base = complex_whole(leaf), leaf.reshapes
                leaf.tree, leaf.stored = self.computed(leaf, hint).tree, True
                if base is not None:
                    self.aliases.pair(leaf.load.tensor, base, hint, self.aliases.tick(), is_reshaped=True)
                if whole is not None:
                    self.aliases.pair(leaf.load.tensor, whole.load.tensor, hint, self.aliases.tick())
                    leaf.writable = True
            elif isinstance(leaf, Number) and not self._is_settled(leaf):
                leaf.tree = self.freeze(self.computed(Array(leaf.tree, ()), hint)).tree
                leaf.holds = leaf.fails = ()  # analysis cannot see through the tensor
        return value

    @contextmanager
    def holding(self, value: Value) -> Iterator[None]:
        self.held.append(value)
        try:
            yield
        finally:
            self.held.pop()

    def settle_held(self) -> None:
        """Call this before anything with effects, or any branching, in the middle of an expression."""
        self.settle(self.held)

    def computed(self, array: Array, hint: str = "tmp") -> Array:
        """A new array with the same elements."""
        outer, self.location = self.location, array.location or self.location
        result = self.allocate(hint, array.dtype, array.shape, like=array)
        for version in self.versions(array):
            with self.over(array.shape) as position:
                self.assign(result.element(position), version.at(position))
        self.location = outer
        return result

    def steps_in(self, tree: Scalar) -> list[str]:
        return sorted(self.steps.keys() & tree.symbols) if self.steps else []

    def versions(self, array: Array) -> Iterator[Array]:
        """The formula, once for each arm of a branch that sets the usual case apart: no size from data is broadcast."""
        steps = self.steps_in(array.tree)
        if not steps:
            yield array
            return
        conditions = [self.steps[name] for name in steps]
        usual, rare = self.new_draft(assuming=conditions), self.new_draft(assuming=())
        self.fork(functools.reduce(operator.and_, map(truth_of, conditions)), usual, rare)
        with self.inside(usual):
            yield Array(array.tree.substitute(dict.fromkeys(steps, 1)), array.shape)
        with self.inside(rare):
            yield array

    def _checked(self, tree: Scalar) -> Scalar:
        """No proof of bounds sees through a subscript that has a step, so it is bound as an index."""

        def check(node: Scalar) -> Scalar:
            if not isinstance(node, Load) or not self.steps_in(node):
                return node
            sides = zip(node.indices, self.tensors[node.tensor].shape, strict=True)
            return Load(node.tensor, tuple(self.bind("at", scalar(i), limit=n) for i, n in sides), node.dtype)

        return tree.map(check) if self.steps_in(tree) else tree

    def freeze(self, array: Array) -> Number:
        """The content of a 0-d tensor that will not be written again."""
        self.frozen.add(array.load.tensor)
        return Number(array.tree)

    def _is_settled(self, number: Number) -> bool:
        tree = number.tree
        return number.index is not None or (tree.tensor in self.frozen if isinstance(tree, Load) else not tree.operands)

    def note_sequence(self, value: Value) -> None:
        """A front end hears here that a value is about to be looped over, or indexed as a tuple could be."""

    def is_older(self, value: Value, time: int) -> bool:
        """Whether all that a value refers to was made before `time`, and so outlives the scopes opened since."""
        names: set[str] = set()
        for leaf in leaves(value):
            if isinstance(leaf, Listed):
                names.add(leaf.items.load.tensor)
                names.update(leaf.items.tree.symbols)
            elif isinstance(leaf, Array | Number):
                names.update(leaf.tree.symbols, *(extent.symbols for extent in leaf.shape))
                names.update(load.tensor for load in leaf.tree.loads)
        return all(self.aliases.born.get(name, 0) < time for name in names)

    # Symbols

    def bind(self, hint: str, tree: Scalar, *, limit: Expr | None = None, within: Interval | None = None) -> Expr:
        """A symbol that holds an integer value; with `limit`, a checked index. An earlier one is used if it can be."""
        known = self.bound_earlier(tree, limit)
        return self.bind_anew(hint, tree, limit=limit, within=within) if known is None else known

    def bind_anew(self, hint: str, tree: Scalar, *, limit: Expr | None = None, within: Interval | None = None) -> Expr:
        name = self.namer.fresh(hint)
        self.emit(Binding(name, self._checked(tree), limit, self.location))
        self.note_reads(tree)
        self.aliases.born[name] = self.aliases.now
        interval = within or (Interval() if limit is None else Interval(ZERO, (limit - 1,)))
        self.draft.context = self.draft.context.with_symbol(name, interval)
        self.remember(tree, limit, sym(name))
        return sym(name)

    def remember(self, tree: Scalar, role: object, symbol: Expr) -> None:
        self.draft.bound[tree, role] = symbol, self.aliases.tick()

    def bound_earlier(self, tree: Scalar, role: object) -> Expr | None:
        """The symbol that was remembered for a tree, if the data that it came from is unchanged."""
        changing = [load.tensor for load in tree.loads if load.tensor not in self.frozen]
        for draft in self.draft.path():
            if (tree, role) in draft.bound:
                symbol, time = draft.bound[tree, role]
                return symbol if all(self.aliases.last_change.get(name, 0) < time for name in changing) else None
            if draft.nest is not None and changing:
                break
        return None

    def knows(self, symbols: frozenset[str]) -> bool:
        """Whether the symbols all have values here."""
        return all(name in self.guards.parameters or name in self.context.intervals for name in symbols)

    def holds(self, condition: Condition, *, guard: bool = True) -> bool:
        """Whether a condition is proved here, or is guarded from now on."""
        return self.guards.holds(condition, self.draft.context, guard=guard)

    def same(self, first: ExprLike, second: ExprLike) -> bool:
        return first == second or self.holds(equal(first, second))

    def fixed(self, value: Expr) -> int | None:
        """The value, if the example arguments decide it. The graph is then specialised to it."""
        example = self.guards.example(self.guards.normal(value))
        return example if example is not None and self.holds(equal(value, example)) else None

    def smaller(self, first: ExprLike, second: ExprLike) -> Expr:
        """The minimum; `first` is the likelier one."""
        if self.holds(at_least(second, first)):
            return expr(first)
        return expr(second) if self.holds(at_least(first, second)) else minimum(first, second)

    def larger(self, first: ExprLike, second: ExprLike) -> Expr:
        if self.holds(at_least(first, second)):
            return expr(first)
        return expr(second) if self.holds(at_least(second, first)) else maximum(first, second)

    def require(self, condition: Condition, error: type[Exception], message: str) -> None:
        """Make sure of a condition: by proof, by a guard, or else by a test when the program runs."""
        if self.holds(condition):
            return
        value = self.guards.normal(condition.value)
        if self.guards.is_global(value) and self.guards.example(value) is None:
            self.guards.assume(condition)
        elif self.guards.is_global(value) and self.holds(condition.negated()):
            raise Failure(error, message)
        else:
            self.fail_if(truth_of(condition.negated()), error, message)
            self.draft.context = self.draft.context.assuming([condition])

    def fail_if(self, condition: Scalar, error: type[Exception], message: str) -> None:
        with self.when(condition):
            self.fail(error, message)

    def fail(self, error: type[Exception], message: str) -> None:
        self.emit(Raise(cast(ErrorName, error.__name__), message, location=self.location))

    def shown(self, *shape: Expr) -> str:
        """A shape for a message, as NumPy prints it."""
        examples = [self.guards.example(extent) for extent in shape]
        parts = [str(extent if example is None else example) for extent, example in zip(shape, examples, strict=True)]
        return f"({','.join(parts)}{',' * (len(parts) == 1)})"

    @property
    def context(self) -> Context:
        return self.draft.context


def truth_of(condition: Condition) -> Scalar:
    sides = (Index(side) if side.symbols else scalar(side) for side in condition.sides)
    return op(_RELATIONS[condition.relation], *sides)
