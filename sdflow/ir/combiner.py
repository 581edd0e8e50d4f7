"""Combiners: the one description of every reduction and write-conflict resolution."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial, reduce

import numpy as np

from sdflow.ir.dtypes import INT32, INT64, DType, fields_of, kind_of, real_part, tuple_of
from sdflow.ir.scalar import Op, Port, Scalar, const, op, pack, where

_TO_IDENTITY: dict[str, Callable[[DType], object]] = {
    "add": lambda dtype: 0,
    "multiply": lambda dtype: 1,
    "minimum": lambda dtype: _limit(dtype, highest=True),
    "maximum": lambda dtype: _limit(dtype, highest=False),
    "fmin": lambda dtype: np.nan if kind_of(dtype) in "fc" else _limit(dtype, highest=True),
    "fmax": lambda dtype: np.nan if kind_of(dtype) in "fc" else _limit(dtype, highest=False),
    "logical_and": lambda dtype: True,
    "logical_or": lambda dtype: False,
    "logical_xor": lambda dtype: False,
    "bitwise_and": lambda dtype: ~np.zeros((), dtype),
    "bitwise_or": lambda dtype: 0,
    "bitwise_xor": lambda dtype: 0,
    "logaddexp": lambda dtype: -np.inf,
    "logaddexp2": lambda dtype: -np.inf,
}
REORDERABLE_OPERATIONS = tuple(_TO_IDENTITY)


@dataclass(frozen=True)
class Combiner:
    """A reduction over a state of type `dtype`, which may be a tuple.

    combine   two states, the ports `a` and `b`, into one
    identity  the state that changes nothing; without one, a reduction needs an `initial`
    lift      an input `x` and its position `index` into a state; the input itself if None
    finish    the state `a` into the result; the state itself if None
    promised  the user's word that `combine` is associative and commutative

    A WCR uses `combine` and `identity` alone.
    """

    name: str
    combine: Scalar
    identity: Scalar | None = None
    lift: Scalar | None = None
    finish: Scalar | None = None
    promised: bool = False

    @property
    def dtype(self) -> DType:
        return self.combine.dtype

    @property
    def input_dtype(self) -> DType:
        inputs = [node for node in self.lift.walk() if isinstance(node, Port)] if self.lift else []
        return next((port.dtype for port in inputs if port.name == "x"), self.dtype)

    @property
    def result_dtype(self) -> DType:
        return self.finish.dtype if self.finish else self.dtype

    @cached_property
    def builtin(self) -> str | None:
        """Which of our combiners this is. The trees decide, since a name proves nothing."""
        members = fields_of(self.dtype)
        if not members:
            operation = self.combine.name if isinstance(self.combine, Op) else ""
            known = {operation: plain(operation, self.dtype)} if operation in _TO_IDENTITY else {}
        elif members[0].names:
            known = {}
        elif members[1:] == (INT32,):
            known = {"argmax": argmax(members[0], INT32), "argmin": argmin(members[0], INT32)}
            known |= {"scaled_product": scaled_product(members[0])} if members[0].char in "fdFD" else {}
        else:
            known = {name: make(members[0]) for name, (kinds, make) in _TUPLES.items() if kind_of(members[0]) in kinds}
        same = (
            name for name, other in known.items() if (other.combine, other.identity) == (self.combine, self.identity)
        )
        return next(same, None)

    @property
    def operator(self) -> str | None:
        """The name of the operation, if `combine` is just one of `REORDERABLE_OPERATIONS`."""
        return self.builtin if self.builtin in _TO_IDENTITY else None

    @property
    def reorderable(self) -> bool:
        """Whether inputs may be grouped and ordered freely, and so combined in parallel."""
        return self.identity is not None and (self.promised or self.builtin is not None)

    @property
    def may_overflow_if_regrouped(self) -> bool:
        """Whether this is a product of floats: in 2 * 0.5 * 2 * 0.5 * ..., every other factor makes infinity."""
        return self.operator == "multiply" and self.dtype.char in "fdFD"

    def combined(self, a: Scalar, b: Scalar) -> Scalar:
        """A sum may be regrouped, so it takes the place of the zero in a `fused_term`."""
        if is_fused_term(b) and self.operator == "add":
            return Op("fma", (*b.operands[:2], a))
        return self.combine.bind(a=a, b=b)

    def lifted(self, x: Scalar, index: Scalar) -> Scalar:
        x = x.astype(self.input_dtype)
        return self.lift.bind(x=x, index=index) if self.lift else x

    def finished(self, state: Scalar) -> Scalar:
        return self.finish.bind(a=state) if self.finish else state

    def __str__(self) -> str:
        return self.name


def fused_term(a: Scalar, b: Scalar) -> Scalar:
    """The product of a and b, in the form that a sum adds without rounding it first."""
    return Op("fma", (a, b, const(-0.0, a.dtype)))


def is_fused_term(value: Scalar) -> bool:
    return isinstance(value, Op) and value.name == "fma" and value.args[2] == const(-0.0, value.dtype)


def _limit(dtype: DType, *, highest: bool) -> object:
    if dtype.kind == "b":
        return highest
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if highest else np.iinfo(dtype).min
    infinity = np.inf if highest else -np.inf
    return complex(infinity, infinity) if dtype.kind == "c" else infinity


def _states(*members: DType) -> tuple[Port, Port]:
    dtype = tuple_of(*members)
    return Port("a", dtype), Port("b", dtype)


@cache
def plain(operation: str, dtype: DType) -> Combiner:
    """Combine by one of `REORDERABLE_OPERATIONS`."""
    combine = Op(operation, (Port("a", dtype), Port("b", dtype)))
    return Combiner(operation, combine, const(_TO_IDENTITY[operation](dtype), dtype))


def _arg_extreme(name: str, beats: str, dtype: DType, position: DType) -> Combiner:
    a, b = _states(dtype, position)
    value, best = b.field(0), a.field(0)
    better, tied = op(beats, value, best), op("equal", value, best)
    if kind_of(dtype) in "fc":
        better |= op("isnan", value) & ~op("isnan", best)
        tied |= op("isnan", value) & op("isnan", best)
    combine = where(better | (tied & (b.field(1) < a.field(1))), b, a)
    identity = pack(const(_limit(dtype, highest=beats == "less"), dtype), const(np.iinfo(position).max, position))
    lift = pack(Port("x", dtype), Port("index", INT64).astype(position))
    return Combiner(name, combine, identity, lift, a.field(1).astype(INT64))


@cache
def argmax(dtype: DType, position: DType = INT64) -> Combiner:
    """The state is (value, index). NaN wins, and then the first index."""
    return _arg_extreme("argmax", "greater", dtype, position)


@cache
def argmin(dtype: DType, position: DType = INT64) -> Combiner:
    return _arg_extreme("argmin", "less", dtype, position)


@cache
def moments(dtype: DType) -> Combiner:
    """The state is (count, mean, sum of squared deviations), merged by Chan's rule."""
    a, b = _states(dtype, dtype, dtype)
    (count_a, mean_a, squares_a), (count_b, mean_b, squares_b) = ([s.field(k) for k in range(3)] for s in (a, b))
    count, delta = count_a + count_b, mean_b - mean_a
    share = count_b / op("maximum", count, 1)
    # An infinite mean must stay infinite, as in a plain sum.
    mean = where(op("isfinite", delta), mean_a + delta * share, mean_a + mean_b)
    combine = pack(count, mean, squares_a + squares_b + (delta * share) * (delta * count_a))
    zero, x = const(0, dtype), Port("x", dtype)
    return Combiner("moments", combine, pack(zero, zero, zero), pack(const(1, dtype), x, x - x))


@cache
def online_softmax(dtype: DType) -> Combiner:
    """The state is (maximum, sum of exp(x - maximum)). Under an infinite maximum the sum counts the ties."""
    a, b = _states(dtype, dtype)
    top = op("maximum", a.field(0), b.field(0))
    scale = where(op("equal", a.field(0), b.field(0)), 1, op("exp", -op("absolute", a.field(0) - b.field(0))))
    sum_ = where(a.field(0) >= b.field(0), a.field(1) + b.field(1) * scale, a.field(1) * scale + b.field(1))
    identity = pack(const(-np.inf, dtype), const(0, dtype))
    return Combiner("online_softmax", pack(top, sum_), identity, pack(Port("x", dtype), const(1, dtype)))


@cache
def scaled_product(dtype: DType) -> Combiner:
    """A product that no grouping can overflow. The state is (m, n), which stands for m * step**n, with m near 1."""
    real = real_part(dtype)
    limit, step = (2.0**50, 2.0**100) if real.itemsize == 4 else (2.0**400, 2.0**700)

    def scaled(value: Scalar, up: Scalar, down: Scalar) -> Scalar:
        factor = where(up, const(step, real), where(down, const(1 / step, real), const(1, real)))
        if dtype.kind == "c":
            return op("complex", op("real", value) * factor, op("imag", value) * factor)
        return value * factor

    def normalised(value: Scalar, steps: Scalar) -> Scalar:
        parts = (op("real", value), op("imag", value)) if dtype.kind == "c" else (value,)
        size = reduce(partial(op, "maximum"), (op("absolute", part) for part in parts))
        large, small = size > limit, size < 1 / limit
        return pack(scaled(value, small, large), where(large, steps + 1, where(small, steps - 1, steps)))

    a, b = _states(dtype, INT32)
    result, zero = a.field(0), const(0, INT32)
    for done in range(3):  # Three steps take any m out of the type's range.
        result = scaled(result, a.field(1) > done, a.field(1) < -done)
    combine = normalised(a.field(0) * b.field(0), a.field(1) + b.field(1))
    return Combiner("scaled_product", combine, pack(const(1, dtype), zero), normalised(Port("x", dtype), zero), result)


_TUPLES: dict[str, tuple[str, Callable[[DType], Combiner]]] = {
    "argmax": ("biufc", argmax),
    "argmin": ("biufc", argmin),
    "moments": ("f", moments),
    "online_softmax": ("f", online_softmax),
}
