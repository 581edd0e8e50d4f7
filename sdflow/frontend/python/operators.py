"""Python's operators. Between arrays they are ufuncs; between Python numbers they follow Python."""

from __future__ import annotations

import ast
import dataclasses
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from sdflow.frontend.arrays.conversion import common_dtype, converted
from sdflow.frontend.arrays.elementwise import COMPARISONS, apply_ufunc
from sdflow.frontend.arrays.integers import index_of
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
from sdflow.frontend.python import folded_functions
from sdflow.frontend.python.arithmetic import OVERFLOW, as_expression, python_operation
from sdflow.frontend.python.cases import by_cases, promoted_alike
from sdflow.frontend.python.flags import Flag, both, decided, either, flag_for, negated
from sdflow.frontend.python.forms import record_of
from sdflow.frontend.python.heap import Held, Instance, class_of
from sdflow.frontend.python.mixed import Mixed, cases_of, is_numeric, mixed, number_as, number_forms, unified
from sdflow.frontend.python.number_forms import FLAG, NumberForm, holder_of, promoted_form
from sdflow.frontend.python.special_methods import by_method, is_users, needs_tracing, overloaded, traced_call
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Const, op
from sdflow.ir.dtypes import BOOL, INT64, kind_of
from sdflow.symbolic import Condition, Expr, at_least, at_most, equal, less, unequal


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
_COMPARING = ("eq", "ne", "lt", "le", "gt", "ge")


def operate(t: Tracer, kind: type[ast.AST], *operands: Value) -> Value:
    chosen = OPERATORS[kind]
    if any(isinstance(operand, Mixed) for operand in operands):
        return _on_mixed(t, kind, operands)
    name = chosen.python.__name__.strip("_")
    if kind in (ast.Mod, ast.Mult) and isinstance(operands[0], str) and not is_static(operands):
        return traced_call(getattr(operands[0], f"__{name}__"), t, operands[1])
    if any(class_of(operand) is Held for operand in operands):
        return overloaded(t, name, operands)
    if any(isinstance(operand, Sparse) for operand in operands):
        return sparse.operate(t, kind, operands)
    is_users_own = any(is_users(class_of(operand)) for operand in operands)
    if is_users_own and needs_tracing(t, operands) and (result := overloaded(t, name, operands)) is not NotImplemented:
        return result
    if any(isinstance(operand, Instance) for operand in operands):
        return _on_objects(t, kind, operands)
    if is_static(operands):
        t.outside.ask(operands, name, f"r{name}", *(_COMPARING if name in _COMPARING else ()))
        return folded_functions.fold(t, chosen.python, *operands)
    if kind is ast.MatMult:
        return call_builtin(t, np.matmul, operands, {})
    if all(map(is_number, operands)):
        is_whole = all(as_number(x).dtype.kind in "biu" or isinstance(x, int) for x in operands)
        if is_whole and kind is not ast.Div and any(isinstance(x, int) and abs(x) >= 1 << 64 for x in operands):
            raise Failure(OverflowError, OVERFLOW)
        return _on_numbers(t, chosen, [as_number(operand) for operand in operands])
    if kind is ast.Pow and isinstance(operands[0], Array) and _is_python_two(operands[1]):
        return apply_ufunc(t, np.square, operands[:1])  # as in NumPy, where it decides the type for flags
    if any(isinstance(operand, Array) for operand in operands):
        return apply_ufunc(t, chosen.ufunc, operands)
    for operand in operands:
        if isinstance(operand, Listed):
            t.strategy.keep_as_list(operand.site, t.location)
    return _on_sequences(t, kind, *operands)


def _on_mixed(t: Tracer, kind: type[ast.AST], operands: Sequence[Value]) -> Value:
    """Most often the operands are promoted to one type whichever they have, and the flags are not needed."""
    has_data = all(isinstance(operand, Array) or is_numeric(operand) for operand in operands)
    form = promoted_alike(operands) if has_data else None
    if form is not None and all(x.shared for x in operands if isinstance(x, Mixed)):
        return operate(t, kind, *(unified(t, x) if isinstance(x, Mixed) else x for x in operands))
    if form is not None and kind_of(form.dtype) in "fc":
        alike = (Number(number_as(t, x, form.dtype), form.weak) if isinstance(x, Mixed) else x for x in operands)
        return operate(t, kind, *alike)
    if OPERATORS[kind].ufunc.__name__ in COMPARISONS and all(map(is_numeric, operands)):
        outcome = _compared_by_value(t, OPERATORS[kind].ufunc.__name__, *operands)
        if outcome is not None:
            return outcome
    return by_cases(t, partial(operate, t, kind), *operands)


def _compared_by_value(t: Tracer, name: str, left: Value, right: Value) -> Value:
    """One comparison serves all paths if it rounds an operand on none."""
    pairs = [(a, b) for a in number_forms(left) for b in number_forms(right)]
    holder = holder_of(form for pair in pairs for form in pair)
    if holder is None or not all(promoted_form(pair).holds(form) for pair in pairs for form in pair):
        return None
    is_pythons: Flag = True
    for operand in (left, right):
        flags: list[Flag] = [flag for flag, case in cases_of(operand) if as_number(case).weak]
        is_pythons = both(is_pythons, reduce(either, [False, *flags]))
    outcome = Number(op(name, *(number_as(t, operand, holder.dtype) for operand in (left, right))))
    return mixed([(is_pythons, FLAG), (negated(is_pythons), NumberForm(BOOL, False))], outcome)


def _on_objects(t: Tracer, kind: type[ast.AST], operands: Sequence[Value]) -> Value:
    """The comparisons that a class has without saying so."""
    cls, options = class_of(operands[0]), getattr(class_of(operands[0]), "__dataclass_params__", None)
    if kind is ast.NotEq:
        return negation(t, operate(t, ast.Eq, *operands))
    is_ordered = OPERATORS[kind].ufunc.__name__ in COMPARISONS and getattr(options, "order", False)
    if (is_ordered or (kind is ast.Eq and getattr(options, "eq", False))) and class_of(operands[1]) is cls:
        names = [field.name for field in dataclasses.fields(cls) if field.compare]
        return operate(t, kind, *(tuple((record_of(t, x) or {})[name] for name in names) for x in operands))
    if kind is ast.Eq:
        return operands[0] is operands[1]
    raise Failure(TypeError, f"unsupported operand types: {' and '.join(class_of(x).__name__ for x in operands)}")


def _is_python_two(value: Value) -> bool:
    return is_number(value) and as_number(value).weak and as_number(value).index == 2


def _on_sequences(t: Tracer, kind: type[ast.AST], left: Value, right: Value) -> Value:
    if kind in (ast.Eq, ast.NotEq):
        same: Value = type(left) is type(right) and len(left) == len(right)
        for a, b in zip(left, right, strict=True) if same else ():
            same = both(same, truth(t, operate(t, ast.Eq, a, b)))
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
    indices = [t.guards.normal(number.index) for number in numbers if number.index is not None]
    if name in COMPARISONS and len(indices) == len(numbers):
        return comparison(t, _CONDITIONS[name](*indices), weak)
    if weak and name not in COMPARISONS:
        return python_operation(t, chosen.ufunc, numbers)
    exact = as_expression(t, name, numbers)
    if exact is not None and _fits(t, exact, dtype := common_dtype(numbers)):
        return folded(typed_integer(exact, dtype))
    result = Number(apply_ufunc(t, chosen.ufunc, [Number(n.tree) for n in numbers] if weak else numbers).tree, weak)
    if name == "bitwise_and":
        result.holds = numbers[0].holds + numbers[1].holds
    return result


def _fits(t: Tracer, value: Expr, dtype: np.dtype[Any]) -> bool:
    if dtype == INT64 or dtype.kind not in "iu":
        return bool(dtype == INT64)
    limits = np.iinfo(dtype)
    return t.holds(at_least(value, limits.min)) and t.holds(at_most(value, limits.max))


def comparison(t: Tracer, condition: Condition, weak: bool = True) -> Value:
    """The truth of a condition. One that the example arguments decide is guarded, and so becomes a constant."""
    flag = decided(t, flag_for(condition))
    if isinstance(flag, bool):
        return flag if weak else np.bool_(flag)
    flag.weak = weak
    return flag


def truth(t: Tracer, value: Value) -> Flag:
    """What `if value:` tests."""
    if isinstance(value, Mixed):
        is_shared = value.shared is not None and is_numeric(value)
        return truth(t, value.shared if is_shared else by_cases(t, partial(truth, t), value))
    if isinstance(value, Array):
        message = "The truth value of an array with more than one element is ambiguous. Use a.any() or a.all()"
        t.require(equal(value.size, 1), ValueError, message)
        value = Number(value.at([0] * value.ndim))
    if isinstance(value, Listed):
        value = Number(value.count) if value.count else integer(value.items.shape[0])
    if isinstance(value, Stream):
        value = integer(t.larger(value.range.length, 0))
    for name in ("bool", "len") if not isinstance(value, Number) else ():
        if (outcome := by_method(t, name, value)) is not NotImplemented:
            return truth(t, outcome)
    if not isinstance(value, Number):
        t.outside.ask([value], "bool", "len")
        return bool(value)
    if value.index is not None:
        return decided(t, flag_for(unequal(value.index, 0)))
    tree = converted(t, value, BOOL)
    return bool(tree.value) if isinstance(tree, Const) else Number(tree, True, None, value.holds, value.fails)


def negation(t: Tracer, value: Value) -> Flag:
    return negated(truth(t, value))
