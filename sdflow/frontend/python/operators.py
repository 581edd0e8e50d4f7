"""Python's operators. Between arrays they are ufuncs; between Python numbers they follow Python."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sdflow.frontend.arrays.conversion import common_dtype, converted
from sdflow.frontend.arrays.elementwise import COMPARISONS, apply_ufunc
from sdflow.frontend.arrays.integers import index_of
from sdflow.frontend.arrays.tracer import Tracer, truth_of
from sdflow.frontend.arrays.values import (
    Array,
    Failure,
    Listed,
    Number,
    Sparse,
    Stream,
    Value,
    as_number,
    folded,
    integer,
    is_number,
    is_static,
    typed_integer,
)
from sdflow.frontend.numpy import sparse
from sdflow.frontend.numpy.table import call_builtin, on_host
from sdflow.ir import Const, Load, op
from sdflow.ir.dtypes import BOOL, INT64
from sdflow.symbolic import Condition, Expr, at_least, at_most, equal, less, product, unequal


class Operator(NamedTuple):
    python: Callable[..., Any]
    ufunc: np.ufunc


OPERATORS: dict[type[ast.AST], Operator] = {
    ast.Add: Operator(operator.add, np.add),
    ast.Sub: Operator(operator.sub, np.subtract),
    ast.Mult: Operator(operator.mul, np.multiply),
    ast.Div: Operator(operator.truediv, np.divide),
    ast.FloorDiv: Operator(operator.floordiv, np.floor_divide),
    ast.Mod: Operator(operator.mod, np.remainder),
    ast.Pow: Operator(operator.pow, np.power),
    ast.MatMult: Operator(operator.matmul, np.matmul),
    ast.LShift: Operator(operator.lshift, np.left_shift),
    ast.RShift: Operator(operator.rshift, np.right_shift),
    ast.BitAnd: Operator(operator.and_, np.bitwise_and),
    ast.BitOr: Operator(operator.or_, np.bitwise_or),
    ast.BitXor: Operator(operator.xor, np.bitwise_xor),
    ast.Lt: Operator(operator.lt, np.less),
    ast.LtE: Operator(operator.le, np.less_equal),
    ast.Gt: Operator(operator.gt, np.greater),
    ast.GtE: Operator(operator.ge, np.greater_equal),
    ast.Eq: Operator(operator.eq, np.equal),
    ast.NotEq: Operator(operator.ne, np.not_equal),
    ast.USub: Operator(operator.neg, np.negative),
    ast.UAdd: Operator(operator.pos, np.positive),
    ast.Invert: Operator(operator.invert, np.invert),
}

_CONDITIONS: dict[str, Callable[[Expr, Expr], Condition]] = {
    "less": less,
    "less_equal": at_most,
    "greater": lambda left, right: less(right, left),
    "greater_equal": at_least,
    "equal": equal,
    "not_equal": unequal,
}
_DIVISIONS = ("divide", "floor_divide", "remainder")
_COMPARING = ("eq", "ne", "lt", "le", "gt", "ge")
_HIGHEST_POWER = 64
_LARGEST_INT = 2**63 - 1
_OVERFLOW = "a Python int needs more than 64 bits here; use a float, or np.uint64 for arithmetic that wraps"


def operate(t: Tracer, kind: type[ast.AST], *operands: Value) -> Value:
    chosen = OPERATORS[kind]
    if any(isinstance(operand, Sparse) for operand in operands):
        return sparse.operate(t, kind, operands)
    if is_static(operands):
        name = chosen.python.__name__.strip("_")
        t.outside.ask(operands, name, f"r{name}", *(_COMPARING if name in _COMPARING else ()))
        return on_host(chosen.python, *operands)
    if kind is ast.MatMult:
        return call_builtin(t, np.matmul, operands, {})
    if all(map(is_number, operands)):
        is_whole = all(as_number(x).dtype.kind in "biu" or isinstance(x, int) for x in operands)
        if is_whole and kind is not ast.Div and any(isinstance(x, int) and abs(x) >= 1 << 64 for x in operands):
            raise Failure(OverflowError, _OVERFLOW)
        return _on_numbers(t, chosen, [as_number(operand) for operand in operands])
    if kind is ast.Pow and isinstance(operands[0], Array) and _is_python_two(operands[1]):
        return apply_ufunc(t, np.square, operands[:1])  # as in NumPy, where it decides the type for flags
    if any(isinstance(operand, Array) for operand in operands):
        return apply_ufunc(t, chosen.ufunc, operands)
    for operand in operands:
        if isinstance(operand, Listed):
            t.strategy.keep_as_list(operand.site, t.location)
    return _on_sequences(t, kind, *operands)


def _is_python_two(value: Value) -> bool:
    return is_number(value) and as_number(value).weak and as_number(value).index == 2


def _on_sequences(t: Tracer, kind: type[ast.AST], left: Value, right: Value) -> Value:
    if kind in (ast.Eq, ast.NotEq):
        same: Value = type(left) is type(right) and len(left) == len(right)
        for a, b in zip(left, right, strict=True) if same else ():
            same = operate(t, ast.BitAnd, same, operate(t, ast.Eq, a, b))
        return same if kind is ast.Eq else negation(t, same)
    if OPERATORS[kind].ufunc.__name__ in COMPARISONS and type(left) is type(right):
        outcome: Value = OPERATORS[kind].python(len(left), len(right))
        for a, b in reversed(list(zip(left, right, strict=False))):
            is_tie = truth(t, operate(t, ast.Eq, a, b))
            decides = operate(t, ast.BitAnd, negation(t, is_tie), truth(t, operate(t, kind, a, b)))
            outcome = operate(t, ast.BitOr, decides, operate(t, ast.BitAnd, is_tie, outcome))
        return outcome
    counts = [t.fixed(index_of(t, side)) if isinstance(side, Number) else side for side in (left, right)]
    return on_host(OPERATORS[kind].python, *counts)


def _on_numbers(t: Tracer, chosen: Operator, numbers: Sequence[Number]) -> Value:
    name, weak = chosen.ufunc.__name__, all(number.weak for number in numbers)
    if weak and not (name.startswith("bitwise") and all(number.dtype == BOOL for number in numbers)):
        numbers = [replace(n, tree=n.tree.astype(INT64)) if n.dtype == BOOL else n for n in numbers]
        numbers = _checked_as_python(t, name, numbers)
    indices = [t.guards.normal(number.index) for number in numbers if number.index is not None]
    if len(indices) == len(numbers):
        if name in COMPARISONS:
            return comparison(t, _CONDITIONS[name](*indices), weak)
        exact = _exactly(t, chosen, indices)
        if exact is not None and weak:
            _check_size(t, exact)
            return integer(exact)
        if exact is not None and _fits(t, exact, dtype := common_dtype(numbers)):
            return folded(typed_integer(exact, dtype))
    if weak and all(number.dtype.kind in "iu" for number in numbers):
        _check_overflow(t, name, numbers)
    result = Number(apply_ufunc(t, chosen.ufunc, numbers).tree, weak)
    if name == "bitwise_and":
        result.holds = numbers[0].holds + numbers[1].holds
    return result


def _check_size(t: Tracer, value: Expr) -> None:
    """Products of arguments are guarded, since they can leave 64 bits where Python's ints go on."""
    is_steep = any(len(atoms) > 2 or abs(factor) >= 1 << 24 for atoms, factor in value.terms if atoms)
    if is_steep and t.guards.example(value) is not None and not value.is_constant:
        t.require(less(value, _LARGEST_INT), OverflowError, _OVERFLOW)
        t.require(less(-value, _LARGEST_INT), OverflowError, _OVERFLOW)


def _check_overflow(t: Tracer, name: str, numbers: Sequence[Number]) -> None:
    """Python's ints never wrap. What can grow quickly is checked; counters and totals are left free to be reordered."""
    if any(number.dtype != INT64 for number in numbers):
        raise Failure(OverflowError, _OVERFLOW)
    are_variables = all(isinstance(number.tree, Load) and not number.tree.indices for number in numbers)
    may_grow = (name == "multiply" or (name == "add" and are_variables)) and not t.draft.in_map
    if may_grow or name in ("power", "left_shift"):
        first, second = (number.tree.astype(np.float64) for number in numbers)
        size = first * op("exp2", second) if name == "left_shift" else op(name, first, second)
        t.fail_if(op("absolute", size) >= float(_LARGEST_INT), OverflowError, _OVERFLOW)


def _checked_as_python(t: Tracer, name: str, numbers: Sequence[Number]) -> Sequence[Number]:
    """Python raises where NumPy gives zero, and makes a float of a negative power."""
    last = numbers[-1]
    if last.dtype != INT64:
        return numbers
    if name in _DIVISIONS and last.index is not None:
        t.require(unequal(last.index, 0), ZeroDivisionError, "division by zero")
    elif name in _DIVISIONS:
        t.fail_if(op("equal", last.tree, 0), ZeroDivisionError, "division by zero")
    elif name == "power" and numbers[0].dtype == INT64:
        exponent = index_of(t, last)
        if t.holds(less(exponent, 0)):
            return [Number(number.tree.astype(np.float64), weak=True) for number in numbers]
        t.require(at_least(exponent, 0), ValueError, "an int to a power of varying sign: make the base a float")
    return numbers


def _exactly(t: Tracer, chosen: Operator, indices: Sequence[Expr]) -> Expr | None:
    """The result as an integer expression, if there is one."""
    name, first, last = chosen.ufunc.__name__, indices[0], indices[-1]
    if name in ("add", "subtract", "multiply", "negative"):
        result: Expr = chosen.python(*indices)
        return result
    if name in ("floor_divide", "remainder") and t.holds(unequal(last, 0)):
        return first // last if name == "floor_divide" else first % last
    if name in ("power", "left_shift", "right_shift"):
        count = t.fixed(last) if 0 <= (t.guards.example(last) or 0) <= _HIGHEST_POWER else None
        if count is not None and name == "power":
            return product([first] * count) if len(first.terms) == 1 or count <= 3 else None
        if count is not None:
            return first * (1 << count) if name == "left_shift" else first // (1 << count)
    return first if name == "positive" else None


def _fits(t: Tracer, value: Expr, dtype: np.dtype[Any]) -> bool:
    if dtype == INT64 or dtype.kind not in "iu":
        return bool(dtype == INT64)
    limits = np.iinfo(dtype)
    return t.holds(at_least(value, limits.min)) and t.holds(at_most(value, limits.max))


def comparison(t: Tracer, condition: Condition, weak: bool = True) -> Value:
    """The truth of a condition. One that the example arguments decide is guarded, and so becomes a constant."""
    guard = t.guards.example(t.guards.normal(condition.value)) is not None
    for outcome, claim in ((True, condition), (False, condition.negated())):
        if t.holds(claim, guard=guard):
            return outcome if weak else np.bool_(outcome)
    return Number(truth_of(condition), weak, holds=(condition,), fails=(condition.negated(),))


def truth(t: Tracer, value: Value) -> bool | Number:
    """What `if value:` tests."""
    if isinstance(value, Array):
        message = "The truth value of an array with more than one element is ambiguous. Use a.any() or a.all()"
        t.require(equal(value.size, 1), ValueError, message)
        value = Number(value.at([0] * value.ndim))
    if isinstance(value, Listed):
        value = Number(value.count) if value.count else integer(value.items.shape[0])
    if isinstance(value, Stream):
        value = integer(t.larger(value.range.length, 0))
    if not isinstance(value, Number):
        t.outside.ask([value], "bool", "len")
        return bool(value)
    if value.index is not None:
        outcome: bool | Number = comparison(t, unequal(value.index, 0))
        return outcome
    tree = converted(t, value, BOOL)
    return bool(tree.value) if isinstance(tree, Const) else Number(tree, True, None, value.holds, value.fails)


def negation(t: Tracer, value: Value) -> bool | Number:
    test = truth(t, value)
    return (
        not test if isinstance(test, bool) else Number(op("logical_not", test.tree), True, None, test.fails, test.holds)
    )
