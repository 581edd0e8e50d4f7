"""What all of a variable's values have in common, where its value depends on the path taken."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from sdflow.frontend.arrays.integers import content_of
from sdflow.frontend.arrays.values import Array, Listed, NotStatic, Number, Shape, Value, is_number, kind_name
from sdflow.frontend.python.box_views import BoxView
from sdflow.frontend.python.flags import Flag, either, negated
from sdflow.frontend.python.heap import UNBOUND, Instance, class_of, store_of
from sdflow.frontend.python.mixed import Mixed, cases_of, mixed, number_as
from sdflow.frontend.python.number_forms import FLAG, NumberForm, holder_of
from sdflow.frontend.python.outside import MISSING
from sdflow.frontend.python.special_methods import is_users
from sdflow.frontend.python.strategy import ARGUMENT
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import DType, Index, Scalar, Tensor
from sdflow.symbolic import Expr


@dataclass(frozen=True, eq=False)
class Fixed:
    """The same value on every path."""

    value: Value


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
class RecordForm:
    """Dicts, or objects of one class. They are copied, which would show in a change if one `is_shared`."""

    kind: type[Any]
    keys: tuple[Any, ...]
    members: tuple[Form, ...]
    is_shared: bool


@dataclass(frozen=True)
class ViewForm:
    """Parts of one array. Only their places are stored, so that they stay views."""

    box: BoxView


@dataclass(frozen=True)
class ListForm:
    """Lists that are kept in arrays. `model` is one of them."""

    content: ArrayForm
    model: Listed = field(compare=False)


@dataclass(frozen=True)
class Pinned:
    """One of the caller's arrays that the program returns. It is an alternative of its own, and so is not copied."""

    tree: Scalar
    shape: Shape
    writable: bool


def pinned(t: Tracer, value: Value) -> Value:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)([pinned(t, member) for member in value])
    is_callers = isinstance(value, Array) and value.stored and t.is_older(value, 1)
    return Pinned(value.tree, value.shape, value.writable) if is_callers else value


def unpinned(value: Value) -> Value:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)([unpinned(member) for member in value])
    if isinstance(value, Mixed):
        return replace(value, alternatives=unpinned(value.alternatives))
    return Array(value.tree, value.shape, True, value.writable) if isinstance(value, Pinned) else value


class Tag(NamedTuple):
    """What tells the alternatives of a union apart."""

    family: str
    dtype: DType | None = None
    weak: bool = False
    array: Pinned | None = None


@dataclass(frozen=True)
class UnionForm:
    """Values of several types. Each alternative but the first has a flag, and numbers share a place if they can."""

    alternatives: tuple[Form, ...]

    @cached_property
    def holder(self) -> NumberForm | None:
        numbers = [form for form in self.alternatives if isinstance(form, NumberForm)]
        return holder_of(numbers) if len(numbers) > 1 else None

    @cached_property
    def tags(self) -> tuple[Tag, ...]:
        return tuple(map(tag_of, self.alternatives))

    @property
    def members(self) -> tuple[Form, ...]:
        """What is stored: the flags, the alternatives that have places of their own, and the shared number."""
        own = (form for form in self.alternatives if not self._shares(form))
        return *[FLAG] * (len(self.alternatives) - 1), *own, *([self.holder] if self.holder else [])

    def _shares(self, form: Form) -> bool:
        return self.holder is not None and isinstance(form, NumberForm)

    def split(self, t: Tracer, value: Value) -> list[Value]:
        """A value for each member."""
        cases = {tag_of(case): (flag, case) for flag, case in cases_of(value)}
        flags, values = zip(*(cases.get(tag, (False, UNBOUND)) for tag in self.tags), strict=True)
        own = [value for form, value in zip(self.alternatives, values, strict=True) if not self._shares(form)]
        if self.holder is None:
            return [*flags[1:], *own]
        has_number = any(map(is_number, values))
        return [*flags[1:], *own, Number(number_as(t, value, self.holder.dtype)) if has_number else UNBOUND]

    def assembled(self, members: Sequence[Value]) -> Value:
        flags: list[Flag] = [*members[: len(self.alternatives) - 1]]
        own = iter(members[len(flags) :])
        values = [form if self._shares(form) else next(own) for form in self.alternatives]
        return mixed(zip([negated(reduce(either, flags)), *flags], values, strict=True), next(own, None))


Form: TypeAlias = Fixed | NumberForm | ArrayForm | SequenceForm | RecordForm | ViewForm | ListForm | UnionForm


class Mismatch(NotStatic):
    """A variable's values are of kinds that no storage can hold."""


class NoneMismatch(Mismatch):
    """One of the values is None, or they are a function's results. A union may yet hold them."""


def hint_for(name: str) -> str:
    """What to call the tensors of a variable. Keywords name the values that the tracer itself passes along paths."""
    return {"return": "result", "if": "choice", "for": "total", "in": "position", "except": "error"}.get(
        name, str(name)
    )


def is_same_value(a: Value, b: Value) -> bool:
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, Array):
        return (a.tree, a.shape) == (b.tree, b.shape)
    if isinstance(a, Number):
        return (a.tree, NumberForm.of(a)) == (b.tree, NumberForm.of(b))
    if isinstance(a, Pinned):
        return bool(a == b)
    if isinstance(a, Mixed):
        return is_same_value(a.parts(), b.parts())
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(is_same_value, a, b))
    return (is_number(a) or isinstance(a, str | np.dtype | NumberForm)) and repr(a) == repr(b)


def tag_of(x: Form | Value) -> Tag:
    x = x.value if isinstance(x, Fixed) else x.box.tensor if isinstance(x, ViewForm) else x
    if isinstance(x, NumberForm) or is_number(x):
        return Tag("number", *(x if isinstance(x, NumberForm) else NumberForm.of(x)).type)
    if isinstance(x, Pinned):
        return Tag("pinned", array=x)
    if isinstance(x, Array | ArrayForm | Tensor):
        return Tag("array", x.dtype)
    return Tag("unbound" if x is UNBOUND else "none" if x is None else "other")


def storable(t: Tracer, value: Value, since: int, name: str = "") -> Form | None:
    """The form of storage that can hold the value. Only what was made before `since` may size it."""
    if is_number(value):
        return NumberForm.of(value)
    if isinstance(value, Array):
        older = [t.is_older(Number(Index(extent)), since) for extent in value.shape]
        return ArrayForm(value.dtype, tuple(n if ok else None for n, ok in zip(value.shape, older, strict=True)))
    if isinstance(value, Listed) and not value.is_part and value.site != ARGUMENT:
        content = storable(t, value.items, since)
        assert isinstance(content, ArrayForm)
        return ListForm(
            ArrayForm(content.dtype, (None if value.count else content.shape[0], *content.shape[1:])), value
        )
    if isinstance(value, tuple | list):
        return SequenceForm(type(value), tuple(joined(t, None, member, since, "") for member in value))
    if (record := record_of(t, value)) is not None:
        members = tuple(joined(t, None, member, since, "") for member in record.values())
        return RecordForm(class_of(value), tuple(record), members, _is_shared(t, value, since, name))
    if isinstance(value, Mixed):
        return _union([NumberForm.of(c) if is_number(c) else joined(t, None, c, since, "") for _, c in value.cases])
    return None


def record_of(t: Tracer, value: Value) -> dict[Any, Value] | None:
    """The entries of a dict, or the attributes of one of the user's objects."""
    if isinstance(value, Instance) or type(value) is dict:
        record: dict[Any, Value] = store_of(value)
        return record
    if not is_users(type(value)) or isinstance(value, tuple | Enum) or not hasattr(value, "__dict__"):
        return None
    return {key: t.outside.read(value, key, partial(getattr, value, key, MISSING)) for key in vars(value)}


def _is_shared(t: Tracer, value: Value, since: int, name: str) -> bool:
    """Whether a record that is about to be copied can still be reached. If so, it must not change any more."""
    key, heap = id(store_of(value)), t.heap
    if heap.born.get(key, 0) < since or heap.joined.setdefault(key, name) != name:
        heap.copied[key] = t.aliases.statement
    return key in heap.copied


def members_for(t: Tracer, form: Form, value: Value) -> Sequence[Value]:
    """The parts of a value that is stored as several."""
    if isinstance(form, ViewForm):
        return form.box.numbers(value)
    if isinstance(form, RecordForm):
        record = record_of(t, value) or {}
        return [record[key] for key in form.keys]
    if isinstance(form, ListForm):
        return [content_of(t, value)]
    members: Sequence[Value] = form.split(t, value) if isinstance(form, UnionForm) else value
    return members


def joined(t: Tracer, form: Form | None, value: Value, since: int, name: str) -> Form:
    """The least form that covers `form` and `value`. It is `form` itself if that is enough."""
    if form is None:
        return _first(t, value, since, name)
    if isinstance(form, Fixed) and is_same_value(form.value, value):
        return form
    if isinstance(form, Fixed) and isinstance(form.value, Mixed):
        return joined(t, storable(t, form.value, since), value, since, name)
    if isinstance(form, UnionForm) or isinstance(value, Mixed) or tag_of(form) != tag_of(value):
        wider = _with_alternatives(t, form, value, since, name)
    elif (viewed := _with_view(t, form, value, since, name)) is not None:
        wider = viewed
    elif isinstance(value, Listed) or isinstance(form.value if isinstance(form, Fixed) else form, ListForm | Listed):
        wider = _with_list(t, form, value, since, name)
    elif isinstance(form, Fixed):
        wider = joined(
            t, storable(t, form.value, since, name) or _refuse(t, name, form.value, value), value, since, name
        )
    elif isinstance(form, SequenceForm) and type(value) is form.kind and len(value) == len(form.members):
        pairs = zip(form.members, value, strict=True)
        wider = SequenceForm(form.kind, tuple(joined(t, old, new, since, name) for old, new in pairs))
    elif (
        isinstance(form, RecordForm) and class_of(value) is form.kind and {*form.keys} == {*(record_of(t, value) or ())}
    ):
        pairs = zip(form.members, members_for(t, form, value), strict=True)
        members = tuple(joined(t, old, new, since, name) for old, new in pairs)
        wider = replace(form, members=members, is_shared=_is_shared(t, value, since, name) or form.is_shared)
    elif isinstance(form, NumberForm):
        wider = form.joined(NumberForm.of(value))
    elif isinstance(form, ArrayForm) and value.ndim == len(form.shape):
        sizes = zip(form.shape, value.shape, strict=True)
        wider = ArrayForm(form.dtype, tuple(a if a is not None and t.same(a, b) else None for a, b in sizes))
    else:
        _refuse(t, name, form, value)
    return form if wider == form else wider


def _first(t: Tracer, value: Value, since: int, name: str) -> Form:
    if t.is_older(value, since):
        return Fixed(value)
    box = BoxView.of(t, value, since)
    return ViewForm(box) if box else storable(t, value, since, name) or _refuse(t, name, value, value)


def _with_view(t: Tracer, form: Form, value: Value, since: int, name: str) -> Form | None:
    """The form for two parts of one array. Parts of two arrays are copied."""
    old = form.box if isinstance(form, ViewForm) else isinstance(form, Fixed) and BoxView.of(t, form.value, since)
    new = BoxView.of(t, value, since)
    wider = old.joined(new) if old and new else None
    if wider is not None:
        return ViewForm(wider)
    if isinstance(form, ViewForm):
        return joined(t, ArrayForm(form.box.tensor.dtype, form.box.shape), value, since, name)
    return None


def _with_list(t: Tracer, form: Form, value: Value, since: int, name: str) -> Form:
    """If one of two lists is kept in an array, both are, with items of one type."""
    lists = [form.model if isinstance(form, ListForm) else getattr(form, "value", None), value]
    sites = [one.site if isinstance(one, Listed) else getattr(t.containers.get(id(one)), "site", None) for one in lists]
    if not all(sites) or any(site in t.strategy.unstorable for site in sites):
        _refuse(t, name, form, value)
    t.strategy.store_alike(sites)
    old, new = form if isinstance(form, ListForm) else storable(t, lists[0], since), storable(t, value, since)
    if not (isinstance(old, ListForm) and isinstance(new, ListForm)) or old.model.items.ndim != new.model.items.ndim:
        _refuse(t, name, form, value)
    sizes = zip(old.content.shape, new.content.shape, strict=True)
    shape = tuple(a if a is not None and b is not None and t.same(a, b) else None for a, b in sizes)
    return ListForm(ArrayForm(old.content.dtype, shape), old.model)


def _with_alternatives(t: Tracer, form: Form, value: Value, since: int, name: str) -> Form:
    """Numbers and arrays may differ in type, and anything may be unassigned. None and other results come last."""
    known = {tag_of(one): one for one in (form.alternatives if isinstance(form, UnionForm) else (form,))}
    for _, case in cases_of(value):
        for other in known.values() if tag_of(case) not in known else ():
            families = {tag_of(other).family, tag_of(case).family}
            if (
                len(families) > 1
                and families.isdisjoint(("unbound", "pinned"))
                and not (("none" in families or name == "return") and t.strategy.optional)
            ):
                _refuse(t, name, other.value if isinstance(other, Fixed) else other, case)
        known[tag_of(case)] = joined(t, known.get(tag_of(case)), case, since, name)
    if len(numbers := [tag for tag in known if tag.family == "number"]) > 1:
        known |= {tag: NumberForm.of(one.value) for tag in numbers if isinstance(one := known[tag], Fixed)}
    return _union([*known.values()])


def _union(forms: Sequence[Form]) -> Form:
    """What a variable starts as comes first, so that a loop only ever sets its flags."""
    order = ("unbound", "none", "number", "array", "pinned", "other")

    def rank(form: Form) -> tuple[int, bool, str]:
        tag = tag_of(form)
        return order.index(tag.family), not tag.weak, str(tag.dtype)

    return forms[0] if len(forms) == 1 else UnionForm(tuple(sorted(forms, key=rank)))


def unions_in(form: Form) -> list[UnionForm]:
    if isinstance(form, SequenceForm | RecordForm):
        return [union for member in form.members for union in unions_in(member)]
    return [form] if isinstance(form, UnionForm) else []


def mixes_arrays(form: Form) -> bool:
    """Each use of such a value is compiled once for each type, so it is better to keep the paths apart."""
    return any(sum(tag.family == "array" for tag in union.tags) > 1 for union in unions_in(form))


def _refuse(t: Tracer, name: str, one: Value, other: Value) -> NoReturn:
    words = {
        NumberForm: "a number",
        SequenceForm: "a sequence of another length",
        ViewForm: "an array",
        ListForm: "a list",
        RecordForm: "an object",
    }
    first = f"a {len(one.shape)}-d array" if isinstance(one, ArrayForm) else words.get(type(one)) or kind_name(one)
    second = kind_name(other).replace("a ", "another ", 1) if first == kind_name(other) else kind_name(other)
    what = repr(name) if str(name) == hint_for(name) else "The result"
    raise (NoneMismatch if one is None or other is None or name == "return" else Mismatch)(
        f"{what} is {first} on one path and {second} on another, and the path is decided at run time.",
        t.location,
        "Give it numbers, or arrays with equally many dimensions, on all paths.",
    )
