"""Where a variable lives when its value depends on the path taken.

A `Form` says what all of the variable's values have in common, and a `Slot` is storage of that form.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from sdflow.frontend.numpy.conversion import common_dtype, converted
from sdflow.frontend.numpy.guards import Interval
from sdflow.frontend.numpy.storing import write
from sdflow.frontend.numpy.tracer import Tracer
from sdflow.frontend.numpy.values import Array, NotStatic, Number, Value, as_number, is_number, kind_name
from sdflow.ir import Allocate, Const, DType, Index, Swap, Tensor, const
from sdflow.ir.dtypes import INT64
from sdflow.symbolic import ZERO, Expr, sym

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


Form: TypeAlias = Fixed | NumberForm | ArrayForm | SequenceForm


class Mismatch(NotStatic):
    """A variable's values are of kinds that no storage can hold."""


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
    if type(value) in (tuple, list):
        return SequenceForm(type(value), tuple(joined(t, Fixed(UNBOUND), m, since, "") for m in value))
    return None


def joined(t: Tracer, form: Form, value: Value, since: int, name: str) -> Form:
    """The least form that covers `form` and `value`. It is `form` itself if that is enough."""
    if value is UNBOUND:
        return form
    if isinstance(form, Fixed):
        if is_same_value(form.value, value):
            return form
        if form.value is UNBOUND:
            if t.is_older(value, since):
                return Fixed(value)
            return storable(t, value, since) or _refuse(t, name, value, value)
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


def needs_other_storage(old: Form, new: Form) -> bool:
    if isinstance(old, NumberForm) and isinstance(new, NumberForm):
        return (old.dtype, old.weak) != (new.dtype, new.weak)
    if isinstance(old, SequenceForm) and isinstance(new, SequenceForm):
        return any(map(needs_other_storage, old.members, new.members))
    return old is not new


def _refuse(t: Tracer, name: str, one: Value, other: Value) -> Form:
    words = {NumberForm: "a number", SequenceForm: "a sequence of another length"}
    first = f"a {len(one.shape)}-d array" if isinstance(one, ArrayForm) else words.get(type(one)) or kind_name(one)
    what = repr(name) if name == hint_for(name) else "The result"
    raise Mismatch(
        f"{what} is {first} on one path and {kind_name(other)} on another, and the path is decided at run time.",
        t.location,
        "Give it numbers, or arrays with equally many dimensions, on all paths.",
    )


@dataclass(frozen=True, eq=False)
class Slot:
    """`tensor` holds a number or an array, and `members` the parts of a sequence."""

    name: str
    form: Form
    tensor: Tensor | None = None
    members: tuple[Slot, ...] = ()
    lengths: list[Expr] = field(default_factory=list)

    @classmethod
    def declare(cls, t: Tracer, name: str, form: Form) -> Slot:
        hint = hint_for(name)
        if isinstance(form, Fixed):
            return cls(name, form)
        if isinstance(form, SequenceForm):
            return cls(name, form, members=tuple(cls.declare(t, name, member) for member in form.members))
        shape = form.shape if isinstance(form, ArrayForm) else ()
        known = [extent for extent in shape if extent is not None]
        if len(known) == len(shape):
            t.emit(tensor := t.register(hint, form.dtype, known))
        elif t.draft.in_map:
            remedy = "Use a plain loop, or an array of one shape."
            raise NotStatic(f"The shape of {name!r} cannot vary inside sdflow.map.", t.location, remedy)
        else:
            sizes = [sym(t.namer.fresh(f"{hint}_size")) for _ in shape]
            t.emit(tensor := t.register(hint, form.dtype, sizes, resizable=True))
        return cls(name, form, tensor)

    def value(self, t: Tracer) -> Value:
        """What the variable is from here on."""
        if isinstance(self.form, Fixed):
            return self.form.value
        if isinstance(self.form, SequenceForm):
            return self.form.kind(t.settle(member.value(t), self.name) for member in self.members)
        assert self.tensor is not None
        if isinstance(self.form, NumberForm):
            return Number(self.tensor[()], self.form.weak)
        sizes = zip(self.form.shape, self.tensor.shape, strict=True)
        shape = [self._current_size(t, own) if fixed is None else fixed for fixed, own in sizes]
        return replace(Array.of(self.tensor), shape=tuple(shape))

    def _current_size(self, t: Tracer, own: Expr) -> Expr:
        """The tensor's own symbols change when it is filled again, so values get a copy of each."""
        self.lengths.append(t.bind_anew(f"{self.name}_length", Index(own), within=Interval(ZERO)))
        return self.lengths[-1]

    def pairs(self, value: Value) -> Iterator[tuple[Slot, Value]]:
        """The slots that have tensors, each with its part of the value."""
        if self.tensor is not None:
            yield self, value
        for position, member in enumerate(self.members):
            yield from member.pairs(UNBOUND if value is UNBOUND else value[position])

    @property
    def storage(self) -> Tensor:
        assert self.tensor is not None
        return self.tensor

    def holds(self, value: Value) -> bool:
        """Whether the value is this slot's own content."""
        if not isinstance(value, Array | Number) or value.tree != Array.of(self.storage).tree:
            return False
        shape = self.form.shape if isinstance(self.form, ArrayForm) else ()
        lengths = zip(shape, value.shape, strict=True)
        return all(new in self.lengths if old is None else old == new for old, new in lengths)

    def fill(self, t: Tracer, value: Value) -> None:
        """Copy a value in. It must not read this slot, if that is an array."""
        target = Array.of(self.storage)
        if not isinstance(self.form, ArrayForm):
            t.assign(target.load, converted(t, as_number(0 if value is UNBOUND else value), target.dtype))
            return
        if self.storage.resizable:
            shape = tuple(ZERO if n is None else n for n in self.form.shape) if value is UNBOUND else value.shape
            t.emit(Allocate(self.storage.name, shape, location=t.location))
            target = replace(target, shape=shape)
        if value is not UNBOUND:
            write(t, target, Array(converted(t, value, target.dtype), target.shape))


def fill_all(t: Tracer, moves: Sequence[tuple[Slot, Value]]) -> list[tuple[Slot, Slot]]:
    """Give slots their new values, all at once. Arrays that pass between slots are swapped: these are returned."""
    pending = {slot: value for slot, value in moves if not slot.holds(value)}
    swaps: list[tuple[Slot, Slot]] = []
    sources = {slot: source for slot, value in pending.items() if (source := _swappable(t, slot, value, pending))}
    names = {slot.storage.name for slot in pending}
    for slot, value in pending.items():
        if slot not in sources and isinstance(value, Array) and value.load.tensor in names:
            pending[slot] = t.computed(value, slot.name)
    for slot in list(sources):
        source = sources.pop(slot)
        del pending[slot]
        if source is not slot:
            t.emit(Swap(slot.storage.name, source.storage.name, location=t.location))
            sources = {other: source if wanted is slot else wanted for other, wanted in sources.items()}
            swaps.append((slot, source))
    for slot, value in pending.items():
        slot.fill(t, value)
    return swaps


def _swappable(t: Tracer, slot: Slot, value: Value, pending: dict[Slot, Value]) -> Slot | None:
    """The slot that holds the value, if it is about to be filled anew and nothing else wants its content."""
    if not isinstance(slot.form, ArrayForm) or t.draft.in_map:
        return None
    source = next((other for other in pending if other.form == slot.form and other.holds(value)), None)
    return source if source and sum(map(source.holds, pending.values())) == 1 else None
