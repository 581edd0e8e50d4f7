"""Values whose type depends on the path taken: tagged unions.

After `s = 0.0` and a loop that may add float32 elements, `s` is a Python float or a float32, and the two compute
differently. Each alternative has a flag that says when it is the one. Flags that nothing asks for are dead code.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from sdflow.frontend.arrays.conversion import converted
from sdflow.frontend.arrays.values import Compound, Limitation, Number, Value, as_number, is_number
from sdflow.frontend.python.checks import check
from sdflow.frontend.python.flags import Flag, both, either
from sdflow.frontend.python.number_forms import NumberForm, OneOf, covering, holder_of
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import DType, Op, Scalar, const, op, where

Case = tuple[Flag, Value]


@dataclass(frozen=True, eq=False)
class Mixed(Compound):
    """Exactly one flag is set. If one type holds all the numbers, `shared` has the value, and they give their forms."""

    alternatives: tuple[Case, ...]
    shared: Number | None = None

    def parts(self) -> Sequence[Value]:
        return self.alternatives, self.shared

    def copy(self) -> Mixed:
        """One that can be settled without changing this one."""
        alternatives = tuple((own_copy(flag), own_copy(value)) for flag, value in self.alternatives)
        return Mixed(alternatives, own_copy(self.shared))

    @property
    def cases(self) -> list[Case]:
        return [(flag, _unshared(self.shared, value)) for flag, value in self.alternatives]


def own_copy(value: Value) -> Value:
    return value.copy() if isinstance(value, Mixed) else replace(value) if isinstance(value, Number) else value


def _unshared(shared: Number | None, form: Value) -> Value:
    if shared is None or not isinstance(form, NumberForm):
        return own_copy(form)
    # With the same expression in each case, an operation on them often needs no flag.
    is_alike = shared.dtype == form.dtype and (form.dtype.kind != "i" or shared.index is not None)
    if form.constants and len(form.constants) == 1 and not is_alike:
        return next(iter(form.constants)).value
    tree = op("real", shared.tree) if shared.dtype.kind == "c" != form.dtype.kind else shared.tree
    number = form.number(tree.astype(form.dtype))
    number.index = shared.index if form.dtype.kind in "iu" else None
    return number


def mixed(alternatives: Iterable[Case], shared: Number | None = None) -> Value:
    """The value with these alternatives, which is a plain one if only one of them is possible."""
    possible = [(flag, value) for flag, value in alternatives if flag is not False]
    possible = [(flag, value) for flag, value in possible if flag is True] or possible
    return _unshared(shared, possible[0][1]) if len(possible) == 1 else Mixed(tuple(possible), shared)


def cases_of(value: Value) -> list[Case]:
    return value.cases if isinstance(value, Mixed) else [(True, value)]


def number_forms(value: Value) -> list[NumberForm]:
    return [NumberForm.of(case) for _, case in cases_of(value) if is_number(case)]


def is_numeric(value: Value) -> bool:
    """Whether it is a number on every path."""
    return all(is_number(case) for _, case in cases_of(value))


def number_as(t: Tracer, value: Value, dtype: DType) -> Scalar:
    """The number in a value, as a type that holds it or that is a float."""
    if isinstance(value, OneOf):
        return value.tree.astype(dtype)
    if not isinstance(value, Mixed):
        return converted(t, as_number(value), dtype)
    if value.shared is not None:
        return converted(t, Number(value.shared.tree), dtype)
    return _chain([(flag, number_as(t, case, dtype)) for flag, case in value.cases if is_number(case)])


def unified(t: Tracer, value: Value) -> Number:
    """A number in one type for all paths, where no flag can be kept. Its value does not change."""
    return exactly_as(t, value, covering(*number_forms(value)))


def exactly_as(t: Tracer, value: Value, form: NumberForm) -> Number:
    """The number in a type that covers its own. An integer that is too large for that raises."""
    for flag, case in cases_of(value):
        if not form.holds(NumberForm.of(case)) and as_number(case).dtype.kind in "iu" and form.dtype.kind in "fc":
            is_large = Number(op("absolute", as_number(case).tree.astype(form.dtype)) >= 2.0**53)
            message = "this integer is kept among floats, and is too large for one; make the others integers too"
            check(t, as_number(both(flag, is_large)).tree, OverflowError, Limitation(message))
    index = value.shared.index if isinstance(value, Mixed) and value.shared and form.dtype.kind in "iu" else None
    return Number(number_as(t, value, form.dtype), form.weak, index)


def select(t: Tracer, choices: Sequence[Case]) -> Value:
    """The one of some numbers whose flag is set, as an expression."""
    groups: dict[tuple[DType, bool], list[Case]] = {}
    for outer, choice in choices:
        for inner, case in cases_of(choice):
            groups.setdefault(NumberForm.of(case).type, []).append((both(outer, inner), case))
    forms = [reduce(NumberForm.joined, (NumberForm.of(case) for _, case in group)) for group in groups.values()]
    flags = [reduce(either, (flag for flag, _ in group)) for group in groups.values()]
    holder = holder_of(forms) if len(forms) > 1 else forms[0]
    if holder is None:
        return mixed(
            zip(flags, (_one_type(t, *pair) for pair in zip(groups.values(), forms, strict=True)), strict=True)
        )
    shared = _one_type(t, choices, holder)
    return shared if len(forms) == 1 else mixed(zip(flags, forms, strict=True), as_number(shared))


def _one_type(t: Tracer, choices: Sequence[Case], form: NumberForm) -> Value:
    number = form.number(_chain([(flag, number_as(t, choice, form.dtype)) for flag, choice in choices]))
    indices = {as_number(case).index for _, choice in choices for _, case in cases_of(choice)}
    number.index = indices.pop() if len(indices) == 1 and form.dtype.kind in "iu" else None
    return number


def _chain(choices: Sequence[tuple[Flag, Scalar]]) -> Scalar:
    other = choices[-1][1]
    for flag, chosen in reversed(choices[:-1]):
        test = as_number(flag).tree
        if other == const(False) != chosen:
            other = Op("logical_and", (test, chosen))
        elif chosen == const(True) != other:
            other = Op("logical_or", (test, other))
        elif chosen != other:
            other = where(test, chosen, other)
    return other
