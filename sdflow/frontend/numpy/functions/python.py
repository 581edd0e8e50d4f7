"""Python's own functions, and those of NumPy that work on types."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.conversion import array_of, common_dtype, converted, data_of
from sdflow.frontend.arrays.elementwise import apply_ufunc, combine
from sdflow.frontend.arrays.guards import Interval
from sdflow.frontend.arrays.integers import constant_of, index_of, length_of, members_of, stream_of
from sdflow.frontend.arrays.selection import Selection
from sdflow.frontend.arrays.values import (
    Array,
    Failure,
    Listed,
    NotStatic,
    Number,
    ParallelRanges,
    Stream,
    Value,
    as_number,
    folded,
    integer,
    is_number,
    is_static,
    python_type,
    typed_integer,
)
from sdflow.frontend.arrays.views import selected
from sdflow.frontend.numpy.functions import reductions
from sdflow.frontend.numpy.table import composite, implements, on_host, subscripted
from sdflow.frontend.python import lists
from sdflow.frontend.python.arithmetic import python_int, python_operation
from sdflow.frontend.python.calls import call
from sdflow.frontend.python.cases import by_cases, casewise, single
from sdflow.frontend.python.expressions import Method
from sdflow.frontend.python.flags import negated
from sdflow.frontend.python.frames import Closure
from sdflow.frontend.python.heap import UNBOUND, Appended, class_of
from sdflow.frontend.python.labelled import Labelled
from sdflow.frontend.python.language import parallel_range
from sdflow.frontend.python.mixed import Mixed, is_numeric, number_as, number_forms, select
from sdflow.frontend.python.number_forms import holder_of
from sdflow.frontend.python.operators import operate, truth
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Const, DType, const, op, scalar, where
from sdflow.ir.dtypes import FLOAT64, INT64, kind_of
from sdflow.symbolic import ZERO, Expr, Range, at_least, equal, maximum, minimum, unequal

COMPLEX = np.dtype(np.complex128)


@implements(range)
def range_(t: Tracer, *bounds: Value) -> Stream:
    if not 1 <= len(bounds) <= 3:
        raise Failure(TypeError, f"range expected 1 to 3 arguments, got {len(bounds)}")
    values = Range.of(*(index_of(t, single(t, bound)) for bound in bounds))
    step = t.fixed(values.step)
    t.require(unequal(values.step, 0), ValueError, "range() arg 3 must not be zero")
    if step is not None or t.holds(at_least(values.step, 1)):
        return Stream(values if step is None else replace(values, step=ZERO + step), integer)
    trips = t.bind("trips", scalar(-((values.start - values.stop) // values.step)), within=Interval())
    return Stream(Range.of(trips), lambda position: integer(values.at(position)))


@subscripted("sdflow.map[...]", parallel_range)
def parallel(t: Tracer, _: object, key: Value) -> ParallelRanges:
    def values(part: Value) -> Range:
        if isinstance(part, slice) and part.stop is not None:
            stream = range_(
                t, 0 if part.start is None else part.start, part.stop, 1 if part.step is None else part.step
            )
            if stream.item is integer:
                return stream.range
        raise Unsupported("sdflow.map takes slices with an end and a known direction.", t.location, "Write map[0:n].")

    return ParallelRanges(tuple(map(values, key if isinstance(key, tuple) else (key,))), isinstance(key, tuple))


@implements(len)
@casewise
def len_(t: Tracer, obj: Value) -> Value:
    if isinstance(obj, Array) and obj.shape:
        return integer(obj.shape[0])
    if isinstance(obj, Listed):
        return integer(length_of(t, obj))
    if isinstance(obj, Labelled):
        return obj.length()
    t.outside.ask([obj], "len")
    return integer(t.larger(obj.range.length, 0)) if isinstance(obj, Stream) else on_host(len, obj)


@implements(enumerate)
def enumerate_(t: Tracer, iterable: Value, start: Value = 0) -> Value:
    stream, first = stream_of(t, single(t, iterable)), index_of(t, single(t, start))
    if isinstance(stream, list):
        return [(integer(first + position), item) for position, item in enumerate(stream)]
    return Stream(
        Range.of(stream.range.length), lambda position: (integer(first + position), stream.at(position)), set()
    )


@implements(zip)
def zip_(t: Tracer, *iterables: Value, strict: bool = False) -> Value:
    streams = [stream_of(t, single(t, iterable)) for iterable in iterables]
    lengths = [index_of(t, len_(t, stream)) for stream in streams] or [ZERO]
    for length in lengths if strict else ():
        t.require(equal(length, lengths[0]), ValueError, "zip() arguments have different lengths")
    shortest = reduce(t.smaller, lengths)
    lazy = [stream for stream in streams if isinstance(stream, Stream)]
    if len(lazy) == len(streams):
        return Stream(Range.of(shortest), lambda position: tuple(stream.at(position) for stream in lazy), set())
    positions = range(constant_of(t, integer(shortest), "The length of this zip"))
    return [tuple(s[at] if isinstance(s, list) else s.at(at) for s in streams) for at in positions]


@implements(reversed)
def reversed_(t: Tracer, sequence: Value) -> Value:
    stream = stream_of(t, sequence)
    if isinstance(stream, list):
        return stream[::-1]
    values = stream.range
    if values.step.is_constant:
        return replace(
            stream, range=Range(values.at(values.length - 1), values.start - values.step, -values.step), users=set()
        )
    return Stream(Range.of(values.length), lambda position: stream.at(values.length - 1 - position))


def _list(t: Tracer, iterable: Value = (), /) -> Value:
    return lists.get(t, iterable, slice(None)) if isinstance(iterable, Listed) else t.created(members_of(t, iterable))


@implements(method="tolist")
def tolist(t: Tracer, a: Value) -> Value:
    return [tolist(t, row) for row in members_of(t, a)] if a.ndim else t.settle(item(t, a))


@implements(sorted)
def sorted_(t: Tracer, iterable: Value, *, reverse: bool = False) -> Value:
    members = [single(t, member) for member in members_of(t, iterable)]
    if is_static(members):
        return t.created(on_host(sorted, members, reverse=reverse))
    if not all(map(is_number, members)):
        raise Unsupported("Only numbers can be sorted.", t.location, "Use np.argsort on the keys.")
    ordered, weak = members_of(t, call(t, np.sort, [members])), all(as_number(member).weak for member in members)
    return t.created([Number(number.tree, weak) for number in ordered[:: -1 if reverse else 1]])


implements(tuple)(lambda t, iterable=(), /: tuple(members_of(t, iterable)))
implements(list)(_list)
implements(dict)(
    lambda t, pairs=(), **more: t.created(dict(pairs if isinstance(pairs, dict) else members_of(t, pairs), **more))
)
implements(slice)(lambda t, *bounds: slice(*bounds))
implements(bool)(lambda t, x=False, /: truth(t, x))
implements(divmod)(lambda t, a, b: (operate(t, ast.FloorDiv, a, b), operate(t, ast.Mod, a, b)))
implements(callable)(lambda t, obj: callable(obj) or isinstance(obj, Closure | Method))


@implements(pow, folds=True)
def pow_(t: Tracer, base: Value, exp: Value, mod: Value = None) -> Value:
    return operate(t, ast.Pow, base, exp) if mod is None else call(t, _modular_power, [base, exp, mod])


def _modular_power(base: int, exp: int, mod: int) -> int:
    if not (isinstance(base, int) and isinstance(exp, int) and isinstance(mod, int)):
        raise TypeError("pow() with three arguments takes Python's ints")
    if mod == 0:
        raise ValueError("pow() 3rd argument cannot be 0")
    if exp < 0:
        raise ValueError("compiled code has no modular inverse")
    result, square = 1 % int(mod), int(base) % int(mod)
    while exp:
        result = result * square % int(mod) if exp & 1 else result
        square, exp = square * square % int(mod), exp >> 1
    return result


def _python_class(value: Value) -> type:
    if isinstance(value, Number):
        return python_type(value.dtype) if value.weak else value.dtype.type
    if isinstance(value, Labelled):
        return value.kind
    return {Array: np.ndarray, Selection: np.ndarray, Listed: list, Appended: list}.get(type(value), class_of(value))


implements(type)(lambda t, obj: _python_class(_of_one_type(t, obj)))
implements(isinstance)(casewise(lambda t, obj, classes: on_host(issubclass, _python_class(obj), classes)))


def _of_one_type(t: Tracer, value: Value) -> Value:
    if isinstance(value, Mixed):
        raise NotStatic("The type of this value depends on the path taken.", t.location, "Test it with isinstance.")
    return value


def scalar_of(t: Tracer, value: Value) -> Number:
    data = data_of(t, single(t, value))
    if isinstance(data, Array) and data.ndim:
        raise Failure(TypeError, "only 0-dimensional arrays can be converted to Python scalars")
    return data if isinstance(data, Number) else Number(data.tree)


def python_number(t: Tracer, value: Value, dtype: DType) -> Number:
    if isinstance(value, Mixed) and is_numeric(value) and dtype.kind in "fc":
        return Number(number_as(t, value, dtype), True)
    number = scalar_of(t, value)
    return Number(converted(t, number, dtype), True, number.index if dtype == INT64 else None)


@composite(math.trunc, folds=True)
def trunc(x: Any) -> int:
    if not isinstance(x, int | float):
        raise TypeError("this type doesn't define __trunc__ method")
    return int(x)


@implements(int, folds=True)
def int_(t: Tracer, x: Value) -> Value:
    if isinstance(x, Mixed) and x.shared is None:
        return by_cases(t, partial(int_, t), x)
    return python_int(t, scalar_of(t, x))


implements(float, folds=True)(lambda t, x: python_number(t, x, FLOAT64))


@implements(complex, folds=True)
@casewise
def complex_(t: Tracer, real: Value, imag: Value = 0) -> Value:
    parts = [scalar_of(t, real), scalar_of(t, imag)]
    if any(part.dtype.kind == "c" for part in parts):
        return operate(
            t, ast.Add, python_number(t, real, COMPLEX), operate(t, ast.Mult, 1j, python_number(t, imag, COMPLEX))
        )
    return Number(op("complex", *(converted(t, part, FLOAT64) for part in parts)), weak=True)


def _element(a: Value, place: Value) -> Value:
    return a[place] if isinstance(place, tuple) else a.flat[place]


@implements(method="item")
def item(t: Tracer, a: Value, *args: Value) -> Number:
    data = data_of(t, call(t, _element, [a, args[0] if len(args) == 1 else args]) if args else a)
    for extent in data.shape:
        t.require(equal(extent, 1), ValueError, "can only convert an array of size 1 to a Python scalar")
    element = Number(data.at([0] * data.ndim))
    return (
        as_number(int_(t, element))
        if data.dtype.kind in "iu"
        else python_number(t, element, np.dtype(python_type(data.dtype)))
    )


@implements(abs, folds=True)
@casewise
def abs_(t: Tracer, x: Value) -> Value:
    if is_number(x) and as_number(x).weak:
        return python_operation(t, np.absolute, [as_number(x)])
    return apply_ufunc(t, np.absolute, [x])


def _extreme(ufunc: np.ufunc, beats: str) -> Callable[..., Value]:
    def of_two(t: Tracer, *values: Value) -> Value:
        """Python keeps the first unless the second beats it, which decides the type, and what becomes of a NaN."""
        first, second = (value if is_numeric(value) else scalar_of(t, value) for value in values)
        indices = [as_number(value).index if is_number(value) else None for value in (first, second)]
        forms = [*number_forms(first), *number_forms(second)]
        index = None if indices[0] is None or indices[1] is None else _extreme_index(t, ufunc, indices[0], indices[1])
        if index is not None and forms[0].type == forms[1].type:
            return integer(index) if forms[0].weak else folded(typed_integer(index, forms[0].dtype))
        wins = truth(t, operate(t, ast.Lt if beats == "less" else ast.Gt, second, first))
        if isinstance(wins, bool):
            return second if wins else first
        result, holder = select(t, [(wins, second), (negated(wins), first)]), holder_of(forms)
        if holder is not None and holder.dtype.kind in "iu":  # an operation that a loop may reorder
            shared = result.shared if isinstance(result, Mixed) else result
            assert shared is not None
            shared.index = index
            shared.tree = op(ufunc.__name__, *(number_as(t, value, shared.dtype) for value in (first, second)))
        return result

    def extreme(t: Tracer, first: Value, *others: Value, key: Value = None, default: Value = UNBOUND) -> Value:
        items = (first, *others) if others else first
        if (
            key is not None
            or default is not UNBOUND
            or (isinstance(items, tuple | list) and items and isinstance(items[0], tuple))
        ):
            return call(t, _best, [items, key, getattr(np, beats), *([] if default is UNBOUND else [default])])
        if not others and isinstance(first, Listed) and first.items.ndim == 1:
            return Number(python_extreme(t, ufunc, array_of(t, first), [0]).tree, first.weak)
        if not others and isinstance(first, Array) and first.ndim == 1:
            return python_extreme(t, ufunc, first, [0])
        values = [first, *others] if others else members_of(t, first)
        if not values:
            raise Failure(ValueError, "iterable argument is empty")
        return reduce(lambda a, b: of_two(t, a, b), values)

    return extreme


def _best(items: Value, key: Value, beats: Value, *default: Value) -> Value:
    if len(items) == 0 and default:
        return default[0]
    if len(items) == 0:
        raise ValueError("iterable argument is empty")
    best = items[0]
    score = best if key is None else key(best)
    for item in items:
        own = item if key is None else key(item)
        if own < score if beats is np.less else own > score:
            best, score = item, own
    return best


def _extreme_index(t: Tracer, ufunc: np.ufunc, first: Expr, second: Expr) -> Expr:
    """No guard is worth it, since subscripts and ranges can hold a minimum."""
    low, high = (first, second) if ufunc is np.minimum else (second, first)
    if t.holds(at_least(high, low), guard=False):
        return first
    if t.holds(at_least(low, high), guard=False):
        return second
    return (minimum if ufunc is np.minimum else maximum)(first, second)


def python_extreme(t: Tracer, ufunc: np.ufunc, x: Array, axes: Sequence[int], initial: Value = None) -> Value:
    """Python's `min` or `max` folded along axes. It passes over every NaN but one in first place."""
    if kind_of(x.dtype) != "f":
        return reductions.reduce(t, ufunc, x, tuple(axes), initial=initial)
    best = reductions.reduce(t, np.fmin if ufunc is np.minimum else np.fmax, t.settle(x), tuple(axes), initial=initial)
    for axis in reversed(axes):
        x = selected(x, axis, ZERO)
    first = x if initial is None else as_number(initial)
    if isinstance(first.tree, Const) and not math.isnan(first.tree.value):
        return best
    return combine(t, lambda a, b: where(op("isnan", a), a, b), [first, best], [best.dtype] * 2)


implements(min, folds=True)(_extreme(np.minimum, "less"))
implements(max, folds=True)(_extreme(np.maximum, "greater"))


@implements(sum)
def sum_(t: Tracer, iterable: Value, start: Value = 0) -> Value:
    if isinstance(iterable, Listed) and not iterable.depth:
        rows = array_of(t, iterable)
        dtype = common_dtype([Number(const(0, rows.dtype), iterable.weak), data_of(t, start)])
        total = call(t, np.sum, [rows, 0, dtype])
        return operate(t, ast.Add, start, Number(total.tree, iterable.weak) if rows.ndim == 1 else total)
    if type(iterable) is Array and iterable.ndim and t.same(iterable.shape[0], 0):
        return start
    if isinstance(iterable, Array) and iterable.ndim:
        dtype = common_dtype([iterable, data_of(t, start)])
        return operate(t, ast.Add, start, call(t, np.sum, [iterable, 0, dtype]))
    return reduce(lambda total, term: operate(t, ast.Add, total, term), members_of(t, iterable), start)


def _quantifier(reduction: Callable[..., Value], kind: type[ast.operator], empty: bool) -> Callable[..., Value]:
    def quantify(t: Tracer, iterable: Value) -> Value:
        if isinstance(iterable, Array | Listed) and array_of(t, iterable).ndim == 1:
            return truth(t, call(t, reduction, [iterable]))
        return reduce(lambda so_far, x: operate(t, kind, so_far, truth(t, x)), members_of(t, iterable), empty)

    return quantify


implements(any)(_quantifier(np.any, ast.BitOr, False))
implements(all)(_quantifier(np.all, ast.BitAnd, True))
implements(math.prod)(lambda t, iterable: reduce(lambda a, b: operate(t, ast.Mult, a, b), members_of(t, iterable), 1))


def _now(function: Callable[..., Value]) -> Callable[..., Value]:
    def evaluated(t: Tracer, *arguments: Value) -> Value:
        return on_host(function, *constant_of(t, arguments, f"Each argument of {function.__name__}"))

    return evaluated


for _function in (np.dtype, np.finfo, np.iinfo, np.issubdtype, np.promote_types, np.can_cast):
    implements(_function)(_now(_function))


@implements(np.result_type)
def result_type(t: Tracer, *arrays_and_dtypes: Value) -> Value:
    def stand_in(value: Value) -> Value:
        if isinstance(value, Number) and value.weak:
            return python_type(value.dtype)()
        return value.dtype if isinstance(value, Array | Number) else value

    return on_host(np.result_type, *map(stand_in, arrays_and_dtypes))
