"""What an expression stands for while a function is traced.

A value is a `Number`, `Array`, `Sparse`, `Listed` or `Stream`, a tuple, list or dict of values, or any other object.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeAlias, cast

import numpy as np

from sdflow.errors import Location, Unsupported
from sdflow.ir import Const, DType, Index, Load, Memlet, Op, Scalar, Tensor, const, scalar
from sdflow.ir.dtypes import INT64, kind_of
from sdflow.symbolic import Condition, Expr, ExprLike, Range, Subset, expr, product, view_axis

if TYPE_CHECKING:
    from sdflow.frontend.index import Format

Value: TypeAlias = Any
Shape: TypeAlias = tuple[Expr, ...]

_PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


@dataclass(eq=False)
class Number:
    """A scalar that is known only when the program runs.

    weak    it is one of Python's numbers, and so takes the type of the arrays that it meets
    index   its value as an integer expression, where there is one
    holds   what is known about symbols if it is true, and `fails` if it is false
    """

    tree: Scalar
    weak: bool = False
    index: Expr | None = None
    holds: tuple[Condition, ...] = ()
    fails: tuple[Condition, ...] = ()

    @property
    def dtype(self) -> DType:
        return self.tree.dtype

    @property
    def shape(self) -> Shape:
        return ()

    @property
    def ndim(self) -> int:
        return 0

    def at(self, position: Sequence[ExprLike]) -> Scalar:
        return self.tree


@dataclass(eq=False)
class Array:
    """`tree` is the element at the position `_0, _1, ...`.

    A stored array is a view: its tree is one load, and writing goes through it. Any other is a formula that is
    still to be computed. Formulas live within one statement, so that a whole expression becomes one map.
    `by_rows` says how NumPy lays out a formula, where that does not follow from its operands: see `layouts`.
    `reshapes` names the tensor that a formula may be a view of in NumPy.
    `location` is where a formula was written, which may be another function than the one that needs its elements.
    `is_ndarray` means that it is surely NumPy's in the plain function, though arguments come from other libraries.
    """

    tree: Scalar
    shape: Shape
    stored: bool = False
    writable: bool = True
    by_rows: bool | None = None
    reshapes: str | None = None
    is_ndarray: bool = False
    location: Location | None = None

    @classmethod
    def of(cls, tensor: Tensor) -> Array:
        return cls(tensor[axes(tensor.ndim)], tensor.shape, stored=True)

    @property
    def dtype(self) -> DType:
        return self.tree.dtype

    @property
    def weak(self) -> bool:
        return False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Expr:
        return product(self.shape)

    @property
    def long_axes(self) -> list[int]:
        """Those that are not known to have just one element."""
        return [axis for axis, extent in enumerate(self.shape) if extent != 1]

    @property
    def load(self) -> Load:
        assert self.stored and isinstance(self.tree, Load)
        return self.tree

    @property
    def memlet(self) -> Memlet:
        return Memlet(self.load.tensor, Subset(self.load.indices, self.shape))

    def at(self, position: Sequence[ExprLike]) -> Scalar:
        moved = {f"_{axis}": index for axis, index in enumerate(position) if index != view_axis(axis)}
        return self.tree.substitute(moved) if moved else self.tree

    def element(self, position: Sequence[ExprLike]) -> Load:
        return Array(self.at(position), (), self.stored).load

    def view(self, position: Sequence[ExprLike], shape: Sequence[ExprLike]) -> Self:
        """The array of `shape` whose element `_0, _1, ...` is this one's at `position`."""
        tree, extents = self.at(position), tuple(map(expr, shape))
        return cast(Self, Array(tree, extents, self.stored, self.writable, None, self.reshapes, self.is_ndarray))


Data: TypeAlias = Number | Array


@dataclass(frozen=True, eq=False)
class Sparse:
    """A sparse matrix. `indices` are its offsets and coordinates, level by level. If `is_matrix`, `*` means `@`."""

    format: Format
    shape: Shape
    indices: tuple[Tensor, ...]
    values: Array
    is_matrix: bool


@dataclass(frozen=True, eq=False)
class Listed:
    """A list that is kept along the first axis of `items`.

    count    holds its length if that changes; the axis is then as long as there is room
    weak     its numbers are Python's
    depth    how many further axes are lists too
    is_part  it is an item of another such list
    fields   if the last axis is a tuple of numbers, the dtype of each and whether it is Python's
    """

    site: tuple[Location | None, ...]
    items: Array
    count: Load | None
    weak: bool
    depth: int
    is_part: bool = False
    fields: tuple[tuple[DType, bool], ...] = ()


@dataclass(frozen=True)
class Stream:
    """Something to loop over whose length may be symbolic: `item(i)` for each `i` in `range`."""

    range: Range
    item: Callable[[Expr], Value]
    users: set[object] | None = None  # of an iterator, which the first use exhausts: the statements that use it

    def at(self, position: ExprLike) -> Value:
        return self.item(self.range.at(position))


@dataclass(frozen=True)
class ParallelRanges:
    """`sdflow.map[...]`."""

    ranges: tuple[Range, ...]
    as_tuple: bool


class Compound:
    """A value that a front end makes of other values."""

    def parts(self) -> Sequence[Value]:
        raise NotImplementedError

    def before_use(self) -> None:
        """An array operation is about to refuse it."""

    def rows(self, t: Any) -> Stream | None:
        """What a loop over it runs through, if it says so itself."""
        return None

    def refusal(self) -> Exception | None:
        """Why it is no number or array, if it can say that better."""
        return None


class Failure(Exception):
    """The traced program raises `error` at this point, as it would in NumPy."""

    def __init__(self, error: type[Exception], message: str) -> None:
        super().__init__(message)
        self.error, self.message = error, message


class Limitation(str):
    """The message of an error that Python would not raise. No `except` of the program's may catch it."""


class NotStatic(Unsupported):
    """Something must be known when compiling, and is not. Unrolling a loop around it may help."""


def complex_whole(array: Array) -> Array | None:
    """The stored array that this is the real or imaginary part of. Such a part is a formula that is not writable."""
    tree = array.tree
    if array.writable or not isinstance(tree, Op) or tree.name not in ("real", "imag"):
        return None
    return Array(tree.args[0], array.shape, stored=True)


def axes(count: int, start: int = 0) -> tuple[Expr, ...]:
    """Neighbouring view axes."""
    return tuple(view_axis(start + axis) for axis in range(count))


def integer(value: ExprLike) -> Value:
    """A Python int, symbolic if it has to be."""
    value = expr(value)
    return value.offset if value.is_constant else Number(Index(value), weak=True, index=value)


def typed_integer(value: Expr, dtype: DType = INT64) -> Number:
    """A NumPy integer that is known to fit its type."""
    return Number(scalar(value).astype(dtype), index=value)


def is_host_number(value: Value) -> bool:
    return isinstance(value, bool | int | float | complex) or (
        isinstance(value, np.generic) and value.dtype.kind in "biufcV"
    )


def is_number(value: Value) -> bool:
    return isinstance(value, Number) or is_host_number(value)


def as_number(value: Value) -> Number:
    if isinstance(value, Number):
        return value
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        value = float(value)
    tree = const(value)
    index = expr(int(value)) if tree.dtype.kind in "iu" else None
    return Number(tree, weak=not isinstance(value, np.generic), index=index)


def folded(number: Number) -> Value:
    """The number as a plain constant, if it is one."""
    if not isinstance(number.tree, Const):
        return number
    return number.tree.value if number.weak else number.dtype.type(number.tree.value)


def as_array(data: Data) -> Array:
    return data if isinstance(data, Array) else Array(data.tree, ())


def formula(tree: Scalar, shape: Sequence[Expr]) -> Data:
    """The result of a computation, which NumPy gives as a scalar if it has no axes."""
    return Array(tree, tuple(shape)) if shape else Number(tree)


def python_type(dtype: DType) -> type:
    return _PYTHON_TYPES[kind_of(dtype)]


def leaves(value: Value) -> Iterator[Value]:
    """The values inside nested containers."""
    if isinstance(value, tuple | list | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from leaves(member)
    elif isinstance(value, slice):
        yield from (value.start, value.stop, value.step)
    elif isinstance(value, Sparse):
        yield value.values
    elif isinstance(value, Compound):
        yield from leaves(value.parts())
    else:
        yield value


def is_static(value: Value) -> bool:
    """Whether nothing in the value depends on the run."""
    return not any(isinstance(leaf, Number | Array | Listed | Stream) for leaf in leaves(value))


def kind_name(value: Value) -> str:
    """What to call a value in a message."""
    if isinstance(value, Array):
        return f"a {value.ndim}-d array"
    if is_number(value):
        return "a number"
    if isinstance(value, Sparse):
        return "a sparse matrix"
    if isinstance(value, Listed):
        return "a list"
    return "None" if value is None else f"a {type(value).__name__}"
