"""What all of a variable's values have in common, where its value depends on the path taken."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sdflow.frontend.arrays.conversion import common_dtype
from sdflow.frontend.arrays.tracer import Tracer
from sdflow.frontend.arrays.values import Array, NotStatic, Number, Value, as_number, is_number, kind_name
from sdflow.frontend.python.box_views import BoxView
from sdflow.frontend.python.operators import truth
from sdflow.ir import Const, DType, Index, const
from sdflow.ir.dtypes import BOOL, INT64, kind_of
from sdflow.symbolic import Expr

UNBOUND = object()


@dataclass(frozen=True, eq=False)
class Fixed:
    """The same value on every path. `UNBOUND` gives way to any other form."""

    value: Value


@dataclass(frozen=True)
class NumberForm:
    """`constants` are the Python ints among the values, which a narrow type might not hold."""

    dtype: DType
    weak: bool
    constants: tuple[int, ...] = ()


@dataclass(frozen=True)
class ArrayForm:
    """An extent of None differs from path to path."""

    dtype: DType
    shape: tuple[Expr | None, ...]


@dataclass(frozen=True)
class SequenceForm:
    kind: type[Any]
    members: tuple[Form, ...]


@dataclass(frozen=True)
class ViewForm:
    """Parts of one array. Only their places are stored, so that they stay views."""

    box: BoxView


Form: TypeAlias = Fixed | NumberForm | ArrayForm | SequenceForm | ViewForm


class Maybe(NamedTuple):
    """A value that is None on some paths. Only variables hold these."""

    is_set: Value
    value: Value

    @classmethod
    def of(cls, value: Value) -> Maybe:
        return value if isinstance(value, Maybe) else cls(False, UNBOUND) if value is None else cls(True, value)

    def unwrapped(self, t: Tracer, name: str) -> Value:
        what, is_set = repr(name) if name == hint_for(name) else "the result", truth(t, self.is_set)
        if isinstance(is_set, Number):
            t.fail_if(~is_set.tree, ValueError, f"{what} is None here; compiled code can only test that with `is`")
        return self.value if is_set else None


class Mismatch(NotStatic):
    """A variable's values are of kinds that no storage can hold."""


class NoneMismatch(Mismatch):
    """One of the values is None."""


def hint_for(name: str) -> str:
    """What to call the tensors of a variable. Keywords name the values that the tracer itself passes along paths."""
    return {"return": "result", "if": "choice", "for": "total", "in": "position"}.get(name, name)


def is_same_value(a: Value, b: Value) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, Array):
        return (a.tree, a.shape) == (b.tree, b.shape)
    if isinstance(a, Number):
        return (a.tree, a.weak) == (b.tree, b.weak)
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(is_same_value, a, b))
    return (is_number(a) or isinstance(a, str | np.dtype)) and repr(a) == repr(b)


def storable(t: Tracer, value: Value, since: int) -> Form | None:
    """The form of storage that can hold the value. Only what was made before `since` may size it."""
    if is_number(value):
        number = as_number(value)
        known = number.weak and number.dtype.kind in "iu" and isinstance(number.tree, Const)
        return NumberForm(number.dtype, number.weak, (value,) if known and isinstance(value, int) else ())
    if isinstance(value, Array):
        older = [t.is_older(Number(Index(extent)), since) for extent in value.shape]
        return ArrayForm(value.dtype, tuple(n if ok else None for n, ok in zip(value.shape, older, strict=True)))
    if isinstance(value, tuple | list):
        return SequenceForm(type(value), tuple(joined(t, Fixed(UNBOUND), m, since, "") for m in value))
    return None


def members_for(form: Form, value: Value) -> Sequence[Value]:
    """The parts of a value that is stored as several."""
    if isinstance(form, ViewForm):
        return form.box.numbers(value)
    members: Sequence[Value] = Maybe.of(value) if isinstance(form, SequenceForm) and form.kind is Maybe else value
    return members


def _first(t: Tracer, value: Value, since: int, name: str) -> Form:
    if t.is_older(value, since):
        return Fixed(value)
    box = BoxView.of(t, value, since)
    return ViewForm(box) if box else storable(t, value, since) or _refuse(t, name, value, value)


def _optional(t: Tracer, form: Form, value: Value, since: int, name: str) -> Form:
    if not isinstance(form, SequenceForm) or form.kind is not Maybe:
        is_none = isinstance(form, Fixed) and form.value is None
        if isinstance(form, Fixed) and isinstance(form.value, Maybe):
            form = joined(t, Fixed(UNBOUND), form.value.value, since, name)
        form = SequenceForm(Maybe, (NumberForm(BOOL, True), Fixed(UNBOUND) if is_none else form))
    inner = joined(t, form.members[1], Maybe.of(value).value, since, name)
    return form if inner is form.members[1] else SequenceForm(Maybe, (form.members[0], inner))


def _may_be_none(form: Form, value: Value) -> bool:
    values = [value, form.value] if isinstance(form, Fixed) else [value]
    return any(v is None or isinstance(v, Maybe) for v in values) or getattr(form, "kind", None) is Maybe


def _with_view(t: Tracer, form: Form, value: Value, since: int, name: str) -> Form | None:
    """The form for two parts of one array. Parts of two arrays are copied."""
    old = form.box if isinstance(form, ViewForm) else isinstance(form, Fixed) and BoxView.of(t, form.value, since)
    new = BoxView.of(t, value, since)
    wider = old.joined(new) if old and new else None
    if wider is not None:
        return form if isinstance(form, ViewForm) and wider == old else ViewForm(wider)
    if isinstance(form, ViewForm):
        return joined(t, ArrayForm(form.box.tensor.dtype, form.box.shape), value, since, name)
    return None


def joined(t: Tracer, form: Form, value: Value, since: int, name: str) -> Form:
    """The least form that covers `form` and `value`. It is `form` itself if that is enough."""
    if value is UNBOUND:
        return form
    if isinstance(form, Fixed) and is_same_value(form.value, value):
        return form
    if isinstance(form, Fixed) and form.value is UNBOUND:
        return _first(t, value, since, name)
    if t.strategy.optional and _may_be_none(form, value):
        return _optional(t, form, value, since, name)
    if (viewed := _with_view(t, form, value, since, name)) is not None:
        return viewed
    if isinstance(form, Fixed):
        return joined(t, storable(t, form.value, since) or _refuse(t, name, form.value, value), value, since, name)
    if isinstance(form, SequenceForm) and type(value) is form.kind and len(value) == len(form.members):
        members = tuple(joined(t, old, new, since, name) for old, new in zip(form.members, value, strict=True))
        return form if members == form.members else SequenceForm(form.kind, members)
    if isinstance(form, NumberForm) and is_number(value):
        wider = _joined_numbers(form, storable(t, value, since))
        return form if (wider.dtype, wider.weak) == (form.dtype, form.weak) and not wider.weak else wider
    if isinstance(form, ArrayForm) and isinstance(value, Array) and value.ndim == len(form.shape):
        pairs = zip(form.shape, value.shape, strict=True)
        shape = tuple(old if old is not None and t.same(old, new) else None for old, new in pairs)
        new_form = ArrayForm(common_dtype([Number(const(0, form.dtype)), value]), shape)
        return form if new_form == form else new_form
    return _refuse(t, name, form, value)


def _joined_numbers(form: NumberForm, other: Form | None) -> NumberForm:
    assert isinstance(other, NumberForm)
    dtype = common_dtype([Number(const(0, side.dtype), side.weak) for side in (form, other)])
    constants = form.constants + other.constants
    if dtype.kind in "iu" and not all(np.iinfo(dtype).min <= value <= np.iinfo(dtype).max for value in constants):
        dtype = INT64 if max(constants) < 2**63 else np.dtype(np.uint64)
    extremes = tuple(sorted({min(constants), max(constants)})) if constants else ()
    return NumberForm(dtype, form.weak and other.weak, extremes)


def changes_meaning(form: Form, value: Value) -> bool:
    """Whether the value would compute otherwise in storage of this form, beyond being more precise."""
    if not isinstance(form, NumberForm | ArrayForm) or not (is_number(value) or isinstance(value, Array)):
        return False
    data = value if isinstance(value, Array) else as_number(value)
    if data.dtype == form.dtype or data.dtype.kind == "c":
        return False
    if not data.weak:
        return data.dtype.kind in "biu"
    if kind_of(form.dtype) not in "fc":
        return form.dtype.kind == "u" or form.dtype.itemsize < 4
    if form.dtype in (np.float64, np.complex128) or not isinstance(data.tree, Const):
        return False
    with np.errstate(all="ignore"):
        return bool(0 < abs(form.dtype.type(data.tree.value).item() - data.tree.value) < abs(data.tree.value) < 1e9)


def needs_other_storage(old: Form, new: Form) -> bool:
    if isinstance(old, NumberForm) and isinstance(new, NumberForm):
        return (old.dtype, old.weak) != (new.dtype, new.weak)
    if isinstance(old, SequenceForm) and isinstance(new, SequenceForm):
        return any(map(needs_other_storage, old.members, new.members))
    return old is not new


def _refuse(t: Tracer, name: str, one: Value, other: Value) -> Form:
    words = {NumberForm: "a number", SequenceForm: "a sequence of another length"}
    first = f"a {len(one.shape)}-d array" if isinstance(one, ArrayForm) else words.get(type(one)) or kind_name(one)
    second = kind_name(other).replace("a ", "another ", 1) if first == kind_name(other) else kind_name(other)
    what = repr(name) if name == hint_for(name) else "The result"
    raise (NoneMismatch if one is None or other is None else Mismatch)(
        f"{what} is {first} on one path and {second} on another, and the path is decided at run time.",
        t.location,
        "Give it numbers, or arrays with equally many dimensions, on all paths.",
    )
