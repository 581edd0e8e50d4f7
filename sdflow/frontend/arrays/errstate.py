"""`np.errstate(...="raise")`. The processor's flags are not read: each error is recognised by its operands and result.

A trace runs under the error state that the plain function would have there, so `np.geterr` says what to check.
"""

from __future__ import annotations

import contextvars
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

import numpy as np

from sdflow.frontend.arrays.tracer import ArrayTracer
from sdflow.frontend.arrays.values import Array, Data
from sdflow.ir import DType, Scalar, const, op, scalar
from sdflow.ir.combiner import plain
from sdflow.ir.dtypes import BOOL, FLOAT64, kind_of, widened

_WORDS = {"divide": "divide by zero", "over": "overflow", "under": "underflow", "invalid": "invalid value"}
_POLES = {
    **dict.fromkeys(("log", "log2", "log10", "reciprocal", "power", "float_power"), (0, 0)),
    **dict.fromkeys(("divide", "floor_divide"), (1, 0)),
    "log1p": (0, -1),
}
"""For the functions that divide by zero: which operand does that, and at what value."""

_UNDERFLOWING = ("multiply", "square", "divide", "reciprocal", "ldexp", "power", "float_power", "exp", "exp2")


def raising() -> frozenset[str]:
    """The kinds of error that raise now."""
    return frozenset(kind for kind, action in np.geterr().items() if action == "raise")


def _variables_set_by_numpy() -> list[contextvars.ContextVar[object]]:
    np.seterr()
    return list(contextvars.copy_context())


(STATE,) = contextvars.Context().run(_variables_set_by_numpy)
"""Where NumPy keeps the error state. While `STATE.get()` gives the same object, `raising` need not be asked again."""


def updating(t: ArrayTracer) -> np.errstate:
    """The state for `x += y`. The iterations of a map may share `x`, and a check would read its partial total."""
    return np.errstate(all="ignore" if t.draft.in_map else None)


def _fail_on(t: ArrayTracer, name: str, errors: Iterator[tuple[str, Scalar]], mask: Scalar | None = None) -> None:
    wanted = raising()
    for kind, condition in errors:
        if kind in wanted:
            message = f"{_WORDS[kind]} encountered in {name}"
            t.fail_if(condition if mask is None else condition & mask, FloatingPointError, message)


def check_elements(t: ArrayTracer, name: str, operands: Sequence[Array], result: Data, mask: Array | None) -> None:
    """Check a ufunc's result, where `mask` is true. All have one shape."""
    with t.over(result.shape) as position:
        trees, value = [operand.at(position) for operand in operands], result.at(position)
        errors = _of_floats(name, trees, value) if kind_of(value.dtype) in "fc" else _of_integers(name, trees)
        _fail_on(t, name, errors, None if mask is None else mask.at(position))


def _all(conditions: Sequence[Scalar]) -> Scalar:
    return reduce(operator.and_, conditions, scalar(True))


def _of_floats(name: str, operands: Sequence[Scalar], result: Scalar) -> Iterator[tuple[str, Scalar]]:
    floats = [tree for tree in operands if kind_of(tree.dtype) in "fc"]
    are_finite = _all([op("isfinite", tree) for tree in floats])
    at_pole: Scalar = const(False)
    if name in _POLES:
        at_pole = op("equal", operands[_POLES[name][0]], _POLES[name][1])
    elif name == "arctanh":
        at_pole = op("equal", operands[0] * operands[0], 1)
    yield "divide", op("isinf", result) & are_finite & at_pole
    yield "over", op("isinf", result) & are_finite & ~at_pole
    if name in _UNDERFLOWING and result.dtype.kind == "f":
        is_tiny = op("absolute", result) < np.finfo(result.dtype).smallest_normal
        factors = operands if name == "multiply" else () if name.startswith("exp") else operands[:1]
        is_nonzero = _all([op("not_equal", tree, 0) for tree in factors])
        yield (
            "under",
            is_tiny & are_finite & is_nonzero & (op("equal", result, 0) | _is_inexact(name, operands, result)),
        )
    yield "invalid", op("isnan", result) & _all([~op("isnan", tree) for tree in floats])


def _is_inexact(name: str, operands: Sequence[Scalar], result: Scalar) -> Scalar:
    """Whether a subnormal result lost digits, which the same operation on a larger operand keeps."""
    if name not in ("multiply", "square", "divide", "ldexp"):
        return const(True)
    wide = widened(result.dtype)
    scale = const(2.0 ** (np.finfo(result.dtype).nmant + 2), wide)
    first, last = operands[0].astype(wide) * scale, operands[-1] if name == "ldexp" else operands[-1].astype(wide)
    return op("not_equal", op("multiply" if name == "square" else name, first, last), result.astype(wide) * scale)


def _of_integers(name: str, operands: Sequence[Scalar]) -> Iterator[tuple[str, Scalar]]:
    if name in ("floor_divide", "remainder", "fmod", "reciprocal"):
        yield "divide", op("equal", operands[-1], 0)
    if name == "floor_divide" and operands[0].dtype.kind == "i":
        yield "over", op("equal", operands[0], np.iinfo(operands[0].dtype).min) & op("equal", operands[1], -1)


def check_wrapping(t: ArrayTracer, name: str, operands: Sequence[Scalar], result: Scalar) -> None:
    """Operators on NumPy's integer scalars report overflow, which those on arrays do not."""
    if result.dtype.kind in "iu" and name in ("add", "subtract", "multiply", "negative", "absolute"):
        error = op(name, *(tree.astype(FLOAT64) for tree in operands)) - result.astype(FLOAT64)
        has_wrapped = op("absolute", error) > 2.0 ** (8 * result.dtype.itemsize - 1)
        _fail_on(t, f"scalar {name}", iter([("over", has_wrapped)]))


def check_cast(t: ArrayTracer, data: Data, dtype: DType) -> None:
    if kind_of(data.dtype) not in "fc" or dtype.kind not in "iufc" or np.can_cast(data.dtype, dtype):
        return
    with t.over(data.shape) as position:
        _fail_on(t, "cast", _of_cast(data.at(position), dtype))


def _of_cast(value: Scalar, dtype: DType) -> Iterator[tuple[str, Scalar]]:
    value = op("real", value) if value.dtype.kind == "c" and dtype.kind != "c" else value
    if dtype.kind in "iu":  # the processor converts to 32 or 64 bits, and notices nothing of a further narrowing
        limit = 2.0**63 if dtype.itemsize == 8 or dtype == np.uint32 else 2.0**31
        wide = value.astype(FLOAT64)
        yield "invalid", ~((wide >= -limit) & (wide < limit * (1 + (dtype == np.uint64))))
        return
    result = value.astype(dtype)
    yield "over", op("isinf", result) & op("isfinite", value)
    if dtype.kind == "f":
        yield "under", (op("absolute", result) < np.finfo(dtype).smallest_normal) & op("not_equal", result, value)


def check_totals(t: ArrayTracer, name: str, totals: Array, terms: Sequence[Array], *, of_product: bool = False) -> None:
    """Check sums or products. Each of `terms` has the axes of `totals`, and then those that were combined."""
    if not raising() or kind_of(totals.dtype) not in "fc":
        return
    with t.over(totals.shape) as position:
        total = totals.at(position)

        def none_is(test: Callable[[Scalar], Scalar]) -> Scalar:
            found = t.allocate("found", BOOL).load
            t.assign(found, const(False))
            for term in terms:
                with t.over(term.shape[totals.ndim :]) as rest:
                    t.assign(found, test(term.at((*position, *rest))), plain("logical_or", BOOL))
            return ~found

        with t.when(~op("isfinite", total)):
            errors = [("over", none_is(lambda x: ~op("isfinite", x)))]
            errors += [("invalid", op("isnan", total) & none_is(lambda x: op("isnan", x)))]
            _fail_on(t, name, iter(errors))
        if of_product and totals.dtype.kind == "f":
            with t.when(op("absolute", total) < np.finfo(totals.dtype).smallest_normal):
                _fail_on(t, name, iter([("under", none_is(lambda x: op("equal", x, 0)))]))
