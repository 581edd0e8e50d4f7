"""Expressions other than calls."""

from __future__ import annotations

import ast
import inspect
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import ModuleType

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays import gathering
from sdflow.frontend.arrays.conversion import array_of
from sdflow.frontend.arrays.indexing import subscript
from sdflow.frontend.arrays.integers import constant_of, members_of
from sdflow.frontend.arrays.tracer import truth_of
from sdflow.frontend.arrays.values import (
    Array,
    Failure,
    Listed,
    NotStatic,
    Number,
    Sparse,
    Value,
    as_number,
    is_number,
    is_static,
    kind_name,
)
from sdflow.frontend.numpy import sparse
from sdflow.frontend.numpy.table import ATTRIBUTES, METHODS, SUBSCRIPTED, on_host
from sdflow.frontend.python import lists, objects, records
from sdflow.frontend.python.cases import CHOICE, as_indices, by_cases, by_owner, casewise, single
from sdflow.frontend.python.checks import only_checks, speculate
from sdflow.frontend.python.containers import concatenated, member_of, repeated
from sdflow.frontend.python.flags import Flag, negated
from sdflow.frontend.python.frames import Closure, Frame, evaluate, evaluate_all, expression
from sdflow.frontend.python.heap import Appended
from sdflow.frontend.python.held import known_of
from sdflow.frontend.python.joining import branch
from sdflow.frontend.python.labelled import Labelled
from sdflow.frontend.python.mixed import Mixed, is_numeric, mixed, number_forms, own_copy, select
from sdflow.frontend.python.modular import Term, applied, as_subscript
from sdflow.frontend.python.operators import negation, operate, truth
from sdflow.frontend.python.paths import Unreachable, attempt
from sdflow.frontend.python.records import Records
from sdflow.frontend.python.source import Definition
from sdflow.frontend.python.special_methods import by_method, traced_call
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Load
from sdflow.ir.dtypes import BOOL
from sdflow.symbolic import ONE


@dataclass(frozen=True)
class Method:
    """A method of an array, a number, a ufunc, a list or a dict, which is still to be called."""

    owner: Value
    name: str


@expression.register
def _constant(node: ast.Constant, frame: Frame) -> Value:
    return node.value


@expression.register
def _name(node: ast.Name, frame: Frame) -> Value:
    return frame.lookup(node.id)


@expression.register
def _named(node: ast.NamedExpr, frame: Frame) -> Value:
    value = evaluate(node.value, frame)
    frame.t.settle_held()
    frame.assign(node.target.id, value)
    return frame.lookup(node.target.id)


@expression.register
def _tuple(node: ast.Tuple, frame: Frame) -> Value:
    return tuple(evaluate_all(node.elts, frame))


@expression.register
def _list(node: ast.List, frame: Frame) -> Value:
    t, members, site = frame.t, evaluate_all(node.elts, frame), frame.site
    if site is not None and site in t.strategy.stored:
        return lists.stored_list(t, site, t.settle(members), ONE)
    return t.created(members, site)


@expression.register
def _dict(node: ast.Dict, frame: Frame) -> Value:
    result: dict[Value, Value] = {}
    for key, value in zip(node.keys, evaluate_all(node.values, frame), strict=True):
        result |= value if key is None else {constant_of(frame.t, evaluate(key, frame), "A key"): value}
    return frame.t.created(result)


@expression.register
def _slice(node: ast.Slice, frame: Frame) -> Value:
    nothing = ast.copy_location(ast.Constant(None), node)
    return slice(*evaluate_all([part or nothing for part in (node.lower, node.upper, node.step)], frame))


@expression.register
def _arithmetic(node: ast.BinOp | ast.UnaryOp, frame: Frame) -> Value:
    if isinstance(node.op, ast.Not):
        assert isinstance(node, ast.UnaryOp)
        return negated(outcome_of(node.operand, frame))
    return term_of(node, frame).value


def term_of(node: ast.expr, frame: Frame) -> Term:
    """A chain such as `a + b + c` is walked without recursion, however long it is."""
    t, outer = frame.t, frame.t.location
    chain: list[ast.BinOp] = []
    while isinstance(node, ast.BinOp):
        chain.append(node)
        node = node.left
    if isinstance(node, ast.UnaryOp) and not isinstance(node.op, ast.Not):
        operand, t.location = term_of(node.operand, frame), frame.location(node)
        term = applied(t, type(node.op), operand)
    elif isinstance(node, ast.Name) and node.id in frame.unreduced:
        term = frame.unreduced.pop(node.id)
    else:
        term = Term(evaluate(node, frame))
    for link in reversed(chain):
        with t.holding(term):
            right = term_of(link.right, frame)
        t.location = frame.location(link)
        term = operated(frame, link.op, term, right)
    t.location = outer
    return term


def _repeats(times: Value) -> bool:
    return is_numeric(times) and all(form.dtype.kind in "iu" or form.weak for form in number_forms(times))


def operated(frame: Frame, operator: ast.operator, left: Term, right: Term) -> Term:
    for members, times in ((left.value, right.value), (right.value, left.value)):
        if isinstance(operator, ast.Mult) and isinstance(members, list) and _repeats(times):
            return Term(repeated(frame.t, members, times, frame.site))
    kinds = {type(left.value), type(right.value)}
    is_long = Listed in kinds or (kinds == {list} and frame.site in frame.t.strategy.stored)
    if isinstance(operator, ast.Add) and is_long and kinds <= {list, Listed}:
        return Term(concatenated(frame.t, left.value, right.value, frame.site))
    result = applied(frame.t, type(operator), left, right)
    return Term(frame.t.created(result.value, frame.site)) if isinstance(result.value, list) else result


@expression.register
def _comparison(node: ast.Compare, frame: Frame) -> Value:
    def rest(left: Value, at: int) -> Value:
        operand = node.comparators[at]
        if isinstance(operand, ast.Set) and isinstance(node.ops[at], ast.In | ast.NotIn):
            operand = ast.copy_location(ast.Tuple(operand.elts, ast.Load()), operand)
        with frame.t.holding(left):
            right = evaluate(operand, frame)
        outcome = _compare(frame.t, node.ops[at], left, right)
        if at + 1 == len(node.ops):
            return outcome
        with frame.t.holding(right):
            return _short_circuit(frame, outcome, partial(rest, right, at + 1), goes_on_if=True)

    return rest(evaluate(node.left, frame), 0)


def _compare(t: Tracer, kind: ast.cmpop, left: Value, right: Value) -> Value:
    t.foreign.check_comparison(left, right)
    if isinstance(kind, ast.Is | ast.IsNot):
        return (truth if isinstance(kind, ast.Is) else negation)(t, _is_identical(t, left, right))
    if not isinstance(kind, ast.In | ast.NotIn):
        return operate(t, type(kind), left, right)
    if isinstance(right, Mixed):
        return by_cases(t, partial(_compare, t, kind, left), right)
    if (found := by_method(t, "contains", right, left)) is not NotImplemented:
        pass
    elif isinstance(right, Array | Listed):
        right = array_of(t, right)
        found = METHODS["any"].function(t, operate(t, ast.Eq, right, left))
    elif is_static(left) and (isinstance(right, dict) or is_static(right)):
        t.outside.ask([left, right], "contains", "iter", "eq")
        found = left in right
    else:
        found = False
        for member in members_of(t, right):
            found = operate(t, ast.BitOr, found, truth(t, operate(t, ast.Eq, left, member)))
    return truth(t, found) if isinstance(kind, ast.In) else negation(t, found)


@casewise
def _is_identical(t: Tracer, left: Value, right: Value) -> Value:
    if known_of(left) or known_of(right):
        return traced_call(operator.is_, t, left, right)
    if is_number(left) and is_number(right) and not is_static((left, right)):
        first, second = as_number(left), as_number(right)
        return (first.dtype, first.weak) == (second.dtype, second.weak) and operate(t, ast.Eq, first, second)
    if isinstance(left, Array) and isinstance(right, Array) and left is not right:
        names = [load.tensor for side in (left, right) for load in side.tree.loads if side.stored]
        if not t.refilled.isdisjoint(names):
            remedy = "Keep a flag that says which array the name stands for."
            raise NotStatic("Whether these are one array is decided as the program runs.", t.location, remedy)
        if len(set(names)) == 2 and all(t.aliases.born.get(name) == 0 for name in names):
            if sum(name in t.outside.captured for name in names) == 1:
                raise Unsupported(
                    "An argument cannot be compared with a global array by `is`.", t.location, "Pass both."
                )
            t.compared.update(names)
        return (
            len(names) == 2 and t.overlapping.issuperset(names) and (left.tree, left.shape) == (right.tree, right.shape)
        )
    return left is right


@expression.register
def _boolean(node: ast.BoolOp, frame: Frame) -> Value:
    return _connected(node, frame, evaluate)


def outcome_of(node: ast.expr, frame: Frame) -> Flag:
    """What `if` tests. Only the truth of each side of `and` counts here, so their types need not agree."""
    return truth(
        frame.t, _connected(node, frame, outcome_of) if isinstance(node, ast.BoolOp) else evaluate(node, frame)
    )


def _connected(node: ast.BoolOp, frame: Frame, value_of: Callable[[ast.expr, Frame], Value]) -> Value:
    def rest(at: int) -> Value:
        value = value_of(node.values[at], frame)
        if at + 1 == len(node.values):
            return value
        return _short_circuit(frame, value, partial(rest, at + 1), goes_on_if=isinstance(node.op, ast.And))

    return rest(0)


def _short_circuit(frame: Frame, first: Value, second: Callable[[], Value], *, goes_on_if: bool) -> Value:
    """`first and second()`, or `first or second()`."""
    test = truth(frame.t, first)
    if not isinstance(test, Number):
        return second() if test == goes_on_if else first
    later: list[Value] = []

    def evaluated() -> Value:
        later.append(second())
        return later[-1]

    def decided() -> Value:
        if isinstance(first, Number) and first.dtype == BOOL:
            return not goes_on_if if first.weak else np.bool_(not goes_on_if)
        if isinstance(first, Mixed) and not goes_on_if:
            return mixed([one for one in first.copy().alternatives if one[1] is not None], own_copy(first.shared))
        return own_copy(first)

    result = choose(frame, test, *((evaluated, decided) if goes_on_if else (decided, evaluated)))
    if isinstance(result, Number) and result.dtype == BOOL and later and is_number(later[-1]):
        other = as_number(later[-1])
        visible = [c for c in (other.holds if goes_on_if else other.fails) if frame.t.knows(c.symbols)]
        result.holds, result.fails = ((*test.holds, *visible), ()) if goes_on_if else ((), (*test.fails, *visible))
        if isinstance(result.tree, Load):  # spell out for analysis what the tensor implies
            for condition in result.holds:
                result.tree &= truth_of(condition)
            for condition in result.fails:
                result.tree |= truth_of(condition.negated())
    return result


@expression.register
def _conditional(node: ast.IfExp, frame: Frame) -> Value:
    test = outcome_of(node.test, frame)
    if not isinstance(test, Number):
        return evaluate(node.body if test else node.orelse, frame)
    return choose(frame, test, partial(evaluate, node.body, frame), partial(evaluate, node.orelse, frame))


def choose(frame: Frame, test: Number, *arms: Callable[[], Value]) -> Value:
    """One of two values. Both are computed only where that is sure to be harmless."""
    t, name = frame.t, CHOICE
    t.settle_held()
    selected = _selection(frame, test, arms)
    if selected is not None:
        return selected

    def assigning(arm: Callable[[], Value]) -> bool:
        return attempt(t, lambda: _assigned(frame, name, arm()))

    if not branch(frame, test, [partial(assigning, arm) for arm in arms], [name], frozenset([name])):
        raise Unreachable
    return frame.variables.pop(name)


def _assigned(frame: Frame, name: str, value: Value) -> bool:
    frame.assign(name, value)
    return True


def _selection(frame: Frame, test: Number, arms: Sequence[Callable[[], Value]]) -> Value:
    """The choice as one expression, if both arms are numbers that need no statements and no knowledge of the test."""
    t, before, started = frame.t, frame.snapshot(), frame.t.aliases.tick()
    forget_jumps = frame.remembered_jumps()
    trials, values = [t.new_draft(assuming=()) for _ in arms], list[Value]()
    with suppress(Failure, NotStatic, Unreachable):
        for trial, arm in zip(trials, arms, strict=True):
            with t.inside(trial):
                value = arm()
            if not only_checks(trial) or not is_numeric(value) or t.heap.changed(before, [frame.snapshot()], started):
                break
            values.append(value)
    frame.restore(before, started)
    if len(values) < len(arms):
        forget_jumps()
        t.aliases.forget_since(started)
        return None
    flags = [test, as_number(negated(test))]
    for trial, flag in zip(trials, flags, strict=True):
        speculate(t, trial, flag)
    return select(t, list(zip(flags, values, strict=True)))


@expression.register
def _subscript(node: ast.Subscript, frame: Frame) -> Value:
    return by_owner(frame.t, partial(_item, node, frame.t), *subscripted(node, frame))


def subscripted(node: ast.Subscript, frame: Frame) -> tuple[Value, Value]:
    """The container and the key."""
    container, parts = evaluate(node.value, frame), list[Value]()
    given = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    with frame.t.holding([container, parts]):
        for part in given:
            is_offset = isinstance(container, Array) and isinstance(part, ast.BinOp)
            parts += [as_subscript(term_of(part, frame))] if is_offset else evaluate_all([part], frame)
    return container, as_indices(frame.t, tuple(parts) if isinstance(node.slice, ast.Tuple) else parts[0])


def _item(node: ast.Subscript, t: Tracer, container: Value, key: Value) -> Value:
    if isinstance(container, Array):
        part = gathering.read(t, subscript(t, container, key))
        is_copy = isinstance(node.value, ast.Attribute) and node.value.attr == "flat" and isinstance(key, slice)
        return Array(part.tree, part.shape) if is_copy else part
    if isinstance(container, Number) and key in ((), Ellipsis, None):
        return gathering.read(t, subscript(t, Array(container.tree, ()), key))
    if isinstance(container, Records):
        return records.item(t, container, key)
    if isinstance(container, Sparse):
        raise sparse.refusal(t, "Indexing")
    if (item := by_method(t, "getitem", container, key)) is not NotImplemented:
        return item
    entry = SUBSCRIPTED.get(type(container))
    return entry.function(t, container, key) if entry else member_of(t, container, key)


@expression.register
def _attribute(node: ast.Attribute, frame: Frame) -> Value:
    return attribute_of(frame.t, evaluate(node.value, frame), node.attr)


def attribute_of(t: Tracer, owner: Value, name: str) -> Value:
    if isinstance(owner, Mixed):
        is_data = all(isinstance(case, Array) or is_number(case) or case is None for _, case in owner.cases)
        if is_data and name not in METHODS:
            return by_cases(t, lambda one: attribute_of(t, one, name), owner)
        return Method(owner, name) if is_data else attribute_of(t, single(t, owner), name)
    if isinstance(owner, Labelled):
        return owner.attribute(name)
    if isinstance(owner, Records):
        return Method(owner, name) if name == "copy" else records.attribute(t, owner, name)
    if isinstance(owner, Sparse):
        return Method(owner, name) if name in sparse.METHODS else sparse.attribute(t, owner, name)
    if isinstance(owner, Array | Number) or (is_number(owner) and name in METHODS and name != "bit_length"):
        if name in ATTRIBUTES:
            return ATTRIBUTES[name].function(t, owner)
        if name in METHODS:
            return Method(owner, name)
        remedy = "Use it outside the function, or write it with what docs/numpy.md lists."
        raise Unsupported(f"The attribute {name!r} of {kind_name(owner)} cannot be compiled.", t.location, remedy)
    if isinstance(owner, Listed | Appended) and hasattr(list, name):
        return Method(owner, name)
    if isinstance(owner, np.ufunc | list | dict) and inspect.isbuiltin(getattr(owner, name, None)):
        return Method(owner, name)
    if isinstance(owner, tuple) and isinstance(found := getattr(type(owner), name, None), property):
        return traced_call(found.fget, t, owner)
    is_library = isinstance(owner, ModuleType) and owner.__name__.partition(".")[0] in ("numpy", "math", "scipy")
    if is_library or isinstance(owner, tuple | slice | np.dtype | np.generic | np.finfo | np.iinfo | int | float | str):
        return own_copy(on_host(getattr, owner, name))
    return objects.attribute(t, owner, name)


@expression.register
def _lambda(node: ast.Lambda, frame: Frame) -> Value:
    return closure_of(node, frame)


def closure_of(node: Definition, frame: Frame) -> Closure:
    positional = [*node.args.posonlyargs, *node.args.args]
    pairs = [*zip(reversed(positional), reversed(node.args.defaults), strict=False)]
    pairs += [(arg, value) for arg, value in zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True) if value]
    return Closure(node, frame, {arg.arg: frame.t.settle(evaluate(value, frame)) for arg, value in pairs})
