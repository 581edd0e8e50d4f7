"""Apply an operation to each alternative of a value whose type depends on the path taken."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, wraps
from typing import Any

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.drafts import Draft
from sdflow.frontend.arrays.values import Array, Number, Value, as_number, is_number, leaves
from sdflow.frontend.python.checks import check, only_checks, speculate
from sdflow.frontend.python.flags import decided
from sdflow.frontend.python.forms import is_same_value
from sdflow.frontend.python.heap import UNBOUND
from sdflow.frontend.python.merging import merge
from sdflow.frontend.python.mixed import Mixed, is_numeric, mixed, number_forms, own_copy, select, unified
from sdflow.frontend.python.number_forms import NumberForm, holder_of, promoted_form
from sdflow.frontend.python.paths import Arrival, Unreachable, attempt
from sdflow.frontend.python.tracer import Tracer

CHOICE = "if"
"""What the arms of a choice assign. No variable can have this name."""

_MOST_CASES = 32


def mixed_in(value: Value) -> Iterator[Mixed]:
    if isinstance(value, Mixed):
        yield value
    elif isinstance(value, tuple | list | dict | slice):
        for member in _members(value):
            yield from mixed_in(member)


def _members(value: Any) -> Sequence[Value]:
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    return [*value.values()] if isinstance(value, dict) else value


def mapped(value: Value, change: Callable[[Value], Value]) -> Value:
    """The value with `change` applied inside its containers. One that holds nothing mixed stays the same object."""
    if not isinstance(value, tuple | list | dict | slice):
        return change(value)
    if not any(mixed_in(value)):
        return value
    members = [mapped(member, change) for member in _members(value)]
    if isinstance(value, dict | slice):
        return dict(zip(value, members, strict=True)) if isinstance(value, dict) else slice(*members)
    return getattr(type(value), "_make", type(value))(members)


def by_cases(t: Tracer, function: Callable[..., Value], *operands: Value) -> Value:
    """`function(*operands)`, traced once for each combination of their types."""
    found = list(mixed_in(operands))
    if not found:
        return function(*operands)
    if math.prod(len(one.alternatives) for one in found) > _MOST_CASES:
        cause = "The types of too many values here depend on the path taken."
        raise Unsupported(cause, t.location, "Give the numbers one type, as with float(x).")
    t.settle_held()  # an arm must not be the one to compute what all of them use
    t.settle([leaf for leaf in leaves(operands) if isinstance(leaf, Array)])
    arms = []
    for flag, case in found[0].cases:
        arm = partial(by_cases, t, function, *mapped(operands, partial(_specialised, found[0], case)))
        if (known := decided(t, flag)) is True:
            return arm()
        arms += [(as_number(known), arm)] * (known is not False)
    return _chosen(t, arms)


def by_owner(t: Tracer, function: Callable[..., Value], owner: Value, *operands: Value) -> Value:
    """As `by_cases`, for an owner whose members stay as they are."""
    if isinstance(owner, Mixed):
        return by_cases(t, function, owner, *operands)
    return by_cases(t, partial(function, owner), *operands)


def _specialised(whole: Mixed, case: Value, value: Value) -> Value:
    return own_copy(case if is_same_value(whole, value) else value)


def casewise(function: Callable[..., Value]) -> Callable[..., Value]:
    """Lets a function of the table, which takes the tracer first, take mixed values."""

    @wraps(function)
    def each_case(t: Tracer, /, *arguments: Value, **keywords: Value) -> Value:
        if not any(isinstance(argument, Mixed) for argument in arguments):
            return function(t, *arguments, **keywords)
        return by_cases(t, lambda named, *given: function(t, *given, **named), keywords, *arguments)

    return each_case


def _chosen(t: Tracer, arms: Sequence[tuple[Number, Callable[[], Value]]]) -> Value:
    since, end = t.aliases.tick(), list[tuple[Number, Arrival]]()

    def arrive(flag: Number, arm: Callable[[], Value]) -> bool:
        end.append((flag, Arrival(t.draft, {CHOICE: arm()})))
        return True

    for flag, arm in arms:
        with t.inside(draft := t.new_draft(assuming=())):
            goes_on = attempt(t, partial(arrive, flag, arm))
        if not goes_on:
            t.fork(flag.tree, draft, Draft())
    if not end:
        raise Unreachable
    if len(end) == 1:
        end[0][1].draft.may_be_skipped = False
        t.splice(end[0][1].draft)
        return end[0][1].value(CHOICE)
    if all(only_checks(arrival.draft) and is_numeric(arrival.value(CHOICE)) for _, arrival in end):
        for flag, arrival in end:
            speculate(t, arrival.draft, flag)
        return select(t, [(flag, arrival.value(CHOICE)) for flag, arrival in end])
    for _, arrival in end:
        with t.inside(arrival.draft):
            t.settle(arrival.variables, "choice")
    slots, rest = merge(t, [arrival for _, arrival in end], [CHOICE], since, {}), end[-1][1].draft
    for flag, arrival in reversed(end[:-1]):
        with t.inside(outer := t.new_draft()):
            t.fork(flag.tree, arrival.draft, rest)
        rest = outer
    t.splice(rest)
    return slots[CHOICE].value(t)


def without(t: Tracer, value: Value, missing: object, error: type[Exception], message: str) -> Value:
    """The value on the paths where it is not `missing`, which is None or UNBOUND. The others raise."""
    if not isinstance(value, Mixed):
        return value
    for flag, case in value.alternatives:
        if case is missing and (known := decided(t, flag)) is not False:
            check(t, as_number(known).tree, error, message)
    return mixed(((flag, case) for flag, case in value.alternatives if case is not missing), value.shared)


def assigned(t: Tracer, value: Value, name: str) -> Value:
    return without(t, value, UNBOUND, UnboundLocalError, f"the variable {name!r} has no value here")


def single(t: Tracer, value: Value) -> Value:
    """A value that is looped over, unpacked or called, which cannot be done case by case."""
    value = without(t, value, None, TypeError, "this value is None here")
    if isinstance(value, Mixed) and not is_numeric(value):
        cause = "The dtype of this array depends on the path taken."
        raise Unsupported(cause, t.location, "Give it one dtype on all paths, with .astype().")
    return unified(t, value) if isinstance(value, Mixed) else value


def promoted_alike(operands: Sequence[Value]) -> NumberForm | None:
    """The type that the numbers and arrays among the operands are promoted to, if it is the same on every path."""
    choices = [_forms(operand) for operand in operands if isinstance(operand, Array | Mixed) or is_number(operand)]
    if not all(choices) or math.prod(map(len, choices)) > _MOST_CASES:
        return None
    promoted = {promoted_form(forms) for forms in itertools.product(*choices)}
    return promoted.pop() if len(promoted) == 1 else None


def _forms(operand: Value) -> list[NumberForm]:
    if isinstance(operand, Array):
        return [NumberForm(operand.dtype, False)]
    return number_forms(operand) if is_numeric(operand) else []


def as_indices(t: Tracer, key: Value) -> Value:
    """Python's ints and NumPy's index alike."""
    return mapped(key, lambda part: _unified_if(t, part, lambda form: form.dtype.kind in "iu"))


def as_operands(t: Tracer, arguments: Sequence[Value]) -> list[Value]:
    """The arguments of a NumPy function, with one type for each number whose own type cannot matter to it."""
    is_alike = promoted_alike([*arguments, np.False_]) is not None  # the result is never a Python number
    meets_array = any(isinstance(argument, Array) for argument in arguments)
    are_many = math.prod(len(one.alternatives) for one in mixed_in(arguments)) > _MOST_CASES

    def operand(value: Value, *, is_member: bool) -> Value:
        """A member of a sequence becomes part of an array or a shape, where only its dtype counts."""
        has_one_dtype = len({form.dtype for form in _forms(value)}) == 1
        is_safe = has_one_dtype if is_member else is_alike and (meets_array or has_one_dtype)
        return _unified_if(t, value, lambda _: is_safe or are_many)

    return [mapped(x, partial(operand, is_member=not isinstance(x, Mixed))) for x in arguments]


def _unified_if(t: Tracer, value: Value, test: Callable[[NumberForm], bool]) -> Value:
    forms = _forms(value) if isinstance(value, Mixed) else []
    return unified(t, value) if forms and holder_of(forms) and all(map(test, forms)) else value
