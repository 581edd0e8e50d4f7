"""`sdflow.reduce`: the user's own reductions."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sdflow.errors import SdflowError, Unsupported
from sdflow.frontend.arrays.conversion import array_of, common_dtype, converted
from sdflow.frontend.arrays.drafts import Fork, Item, Nested
from sdflow.frontend.arrays.elementwise import cast
from sdflow.frontend.arrays.values import Array, Number, Value, as_number
from sdflow.frontend.numpy.functions import reductions
from sdflow.frontend.numpy.functions.python import python_extreme
from sdflow.frontend.numpy.table import implements
from sdflow.frontend.python import language
from sdflow.frontend.python.calls import call
from sdflow.frontend.python.cases import mapped, single
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Assign, Combiner, DType, Exit, Load, Op, Port, Region, Scalar, Tensor, const, op, pack, where
from sdflow.ir.combiner import REORDERABLE_OPERATIONS
from sdflow.ir.dtypes import fields_of, kind_of, tuple_of

_NO_IDENTITY = "zero-size array to a reduction which has no identity"
_LAW_SAMPLES = 6
_LAW_TOLERANCE = 1e-7


@implements(language.reduce)
def reduce(t: Tracer, function: Value, x: Value, axis: Value = None, initial: Value = None) -> Value:
    array = t.settle(array_of(t, x))
    axes = reductions.axes_of(t, axis, array.ndim)
    try:
        return _as_node(t, function, array, axes, initial)
    except _TooRich:
        if isinstance(function, language.Combiner):
            raise
    if initial is None:
        reductions.require_elements(t, array, axes, _NO_IDENTITY)
    return call(t, _as_loops, [function, array, tuple(sorted(axes)), initial])


def _as_loops(function: Any, x: Any, axes: tuple[int, ...], initial: Any) -> Any:
    kept = x.ndim - len(axes)
    moved = np.moveaxis(x, axes, tuple(range(kept, x.ndim)))
    result = np.empty(moved.shape[:kept], x.dtype)
    for place in np.ndindex(result.shape):
        row = np.ravel(moved[place])
        state = row[0] if initial is None else initial
        for element in row[1:] if initial is None else row:
            state = function(state, element)
        result[place] = state
    return result if kept else result[()]


class _TooRich(Unsupported):
    """A reduction needs more than a combiner can hold, which is one expression of its operands."""


def _as_node(t: Tracer, function: Value, array: Array, axes: tuple[int, ...], initial: Value) -> Value:
    given = function if isinstance(function, language.Combiner) else language.Combiner(function)
    combiner = _traced(t, given, array.dtype, given.identity if initial is None else initial)
    if given is not function:
        known = _as_builtin(t, combiner, array, axes, initial)
        if known is not None:
            return cast(t, known, array.dtype)
    start = None if initial is None else _state(t, initial, combiner.dtype)
    if start is not None and start.loads:
        raise _TooRich("initial must be a constant for this reduction.", t.location, "Combine it with the result.")
    if start is None and given.identity is None:
        reductions.require_elements(t, array, axes, _NO_IDENTITY)
    if given is function:
        _test_laws(t, given, array.dtype)
        combiner, start = _promised(t, combiner, given.identity, start)
    dtype = combiner.result_dtype if given.lift or given.finish else array.dtype
    if dtype.names:
        raise Unsupported("A reduction's result must be one number.", t.location, "Give the Combiner a finish.")
    if given.lift or given.finish:
        dtype = _as_on_host(given, array.dtype, dtype)
    return reductions.finished(t, reductions.reduced(t, combiner, array, axes, dtype, start), axes, False)


def _as_on_host(given: language.Combiner, element: DType, result: DType) -> DType:
    """The result's type. A state has fixed types, where a Python int, such as a count, would not widen a float32."""
    with suppress(ArithmeticError, ValueError), np.errstate(all="ignore"):
        seen: DType = language.reduce(given, np.arange(1, 4).astype(element)).dtype
        return seen if kind_of(seen) == kind_of(result) == "f" else result
    return result


def _traced(t: Tracer, given: language.Combiner, element: DType, start: Value) -> Combiner:
    x = Number(Port("x", element))
    lift = _tree(t, given.lift, x) if given.lift else x.tree
    dtype = lift.dtype if start is None else _covering(lift.dtype, start)
    for _ in range(2):  # the second time for functions that widen their operands
        combine = _tree(t, given.combine, _opened(Port("a", dtype)), _opened(Port("b", dtype)))
        dtype = _covering(dtype, _opened(combine))
    finish = _tree(t, given.finish, _opened(Port("a", dtype))) if given.finish else None
    lift = _state(t, _opened(lift), dtype)
    return Combiner("custom", _state(t, _opened(combine), dtype), None, None if lift == x.tree else lift, finish)


def _opened(tree: Scalar) -> Value:
    """A state as the user's function sees it."""
    members = fields_of(tree.dtype)
    return tuple(_opened(tree.field(at)) for at in range(len(members))) if members else Number(tree)


def _covering(dtype: DType, state: Value) -> DType:
    if isinstance(state, tuple) != bool(dtype.names) or (dtype.names and len(state) != len(dtype.names)):
        raise SdflowError("The states of this reduction differ in length.", remedy="Return the same tuple everywhere.")
    if dtype.names:
        return tuple_of(*map(_covering, fields_of(dtype), state))
    return common_dtype([Number(const(0, dtype)), as_number(state)])


def _state(t: Tracer, value: Value, dtype: DType) -> Scalar:
    if dtype.names:
        return pack(*(_state(t, member, own) for member, own in zip(value, fields_of(dtype), strict=True)))
    return converted(t, as_number(value), dtype)


def _packed(value: Value) -> Scalar:
    return pack(*map(_packed, value)) if isinstance(value, tuple | list) else as_number(value).tree


def _tree(t: Tracer, function: Value, *arguments: Value) -> Scalar:
    """What a function computes, as one expression."""
    t.settle_held()  # or what the caller has pending would be computed inside it
    draft = t.new_draft()
    with t.inside(draft):
        result = _packed(mapped(call(t, function, arguments), partial(single, t)))
    tree = _flow(t, list(draft.flat()), {}, result)
    if tree.loads or tree.symbols:
        raise _too_rich(t)
    return tree


def _too_rich(t: Tracer) -> Unsupported:
    cause = "A Combiner can use its arguments, constants, arithmetic and if, but nothing else."
    return _TooRich(cause, t.location, "Compute the rest before the reduction, or write a loop.")


def _flow(t: Tracer, items: Sequence[Item | str], known: Mapping[str, Scalar], result: Scalar) -> Scalar:
    """The value of `result` after the items. A string marks the end of the region of that name."""

    def current(tree: Scalar) -> Scalar:
        return tree.map(lambda node: known.get(node.tensor, node) if isinstance(node, Load) else node)

    if not items:
        return current(result)
    rest = items[1:]
    match items[0]:
        case Assign(target=target, value=value) if not target.indices:
            return _flow(t, rest, {**known, target.name: current(value)}, result)
        case Fork(condition=condition, then=then, otherwise=otherwise):
            return where(current(condition), *(_flow(t, [*a.flat(), *rest], known, result) for a in (then, otherwise)))
        case Nested(nest=Region(name=name), body=body):
            return _flow(t, [*body.flat(), name, *rest], known, result)
        case Exit(region=name):
            return _flow(t, rest[rest.index(name) :], known, result)
        case Tensor() | str():
            return _flow(t, rest, known, result)
    raise _too_rich(t)


def _as_builtin(t: Tracer, combiner: Combiner, x: Array, axes: tuple[int, ...], initial: Value) -> Value:
    """The result, if the function is one that is known to be associative and commutative."""
    tree, a, b = combiner.combine, Port("a", combiner.dtype), Port("b", combiner.dtype)
    if isinstance(tree, Op) and tree.name in REORDERABLE_OPERATIONS and set(tree.args) == {a, b}:
        return reductions.reduce(t, getattr(np, tree.name), x, axes, tree.dtype, initial=initial)
    for ufunc, beats, loses in ((np.maximum, "greater", "less"), (np.minimum, "less", "greater")):
        if tree in (where(op(beats, b, a), b, a), where(op(loses, a, b), b, a)):
            return python_extreme(t, ufunc, x, axes, initial)
    return None


def _promised(t: Tracer, combiner: Combiner, identity: Value, start: Scalar | None) -> tuple[Combiner, Scalar | None]:
    """The combiner as one that may be reordered. Without an identity, its state gains a flag: it has a value."""
    if identity is not None:
        return replace(combiner, identity=_state(t, identity, combiner.dtype), promised=True), start
    a, b = (Port(name, tuple_of(np.dtype(bool), combiner.dtype)) for name in "ab")
    both = pack(True, combiner.combined(a.field(1), b.field(1)))
    lifted = combiner.lift or Port("x", combiner.dtype)
    flagged = Combiner(
        combiner.name,
        where(a.field(0), where(b.field(0), both, a), b),
        pack(False, _zero(combiner.dtype)),
        pack(True, lifted),
        combiner.finished(a.field(1)),
        promised=True,
    )
    return flagged, None if start is None else pack(True, start)


def _zero(dtype: DType) -> Scalar:
    return pack(*map(_zero, fields_of(dtype))) if dtype.names else const(0, dtype)


def _test_laws(t: Tracer, given: language.Combiner, dtype: DType) -> None:
    """Look for a counterexample to what the user promised. Floats are doubles here, so that rounding is none."""
    rng, kind = np.random.default_rng(0), kind_of(dtype)
    values = rng.normal(0, 2, _LAW_SAMPLES) if kind in "fc" else rng.integers(-9, 10, _LAW_SAMPLES).astype(dtype)
    combine, states = given.combine, [given.lifted(value) for value in values]
    with np.errstate(all="ignore"):
        for a, b, c in itertools.product(states, repeat=3):
            laws = {
                f"commutative, as {a} and {b} show": (combine(a, b), combine(b, a)),
                f"associative, as {a}, {b} and {c} show": (combine(combine(a, b), c), combine(a, combine(b, c))),
                f"unchanged by its identity, as {a} shows": (
                    a,
                    a if given.identity is None else combine(given.identity, a),
                ),
            }
            broken = next((law for law, sides in laws.items() if not _agree(*sides)), None)
            if broken:
                remedy = "Mend it, or pass the plain function to sdflow.reduce, which then works in order."
                raise SdflowError(f"This Combiner is not {broken}.", t.location, remedy)


def _agree(first: Any, second: Any) -> bool:
    return bool(np.allclose(first, second, rtol=_LAW_TOLERANCE, atol=_LAW_TOLERANCE, equal_nan=True))
