"""Where a variable lives when its value depends on the path taken: storage of the form that its values share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat

from sdflow.frontend.arrays.conversion import converted
from sdflow.frontend.arrays.guards import Interval
from sdflow.frontend.arrays.layouts import note_layout
from sdflow.frontend.arrays.storing import write
from sdflow.frontend.arrays.tracer import Tracer
from sdflow.frontend.arrays.values import Array, NotStatic, Number, Value, as_number
from sdflow.frontend.python.forms import (
    UNBOUND,
    ArrayForm,
    Fixed,
    Form,
    NumberForm,
    SequenceForm,
    ViewForm,
    hint_for,
    members_for,
)
from sdflow.ir import Allocate, Index, Swap, Tensor
from sdflow.ir.dtypes import INT64
from sdflow.symbolic import ZERO, Expr, sym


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
        if isinstance(form, ViewForm):
            places = (cls.declare(t, name, NumberForm(INT64, True)) for _ in range(form.box.unknowns))
            return cls(name, form, members=tuple(places))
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
        t.refilled.add(tensor.name)
        return cls(name, form, tensor)

    def value(self, t: Tracer) -> Value:
        """What the variable is from here on."""
        if isinstance(self.form, Fixed):
            return self.form.value
        if isinstance(self.form, SequenceForm):
            members = (t.settle(member.value(t), hint_for(self.name)) for member in self.members)
            return getattr(self.form.kind, "_make", self.form.kind)(members)
        if isinstance(self.form, ViewForm):
            return self.form.box.view(t, hint_for(self.name), [member.storage[()] for member in self.members])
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
        parts = members_for(self.form, value) if self.members and value is not UNBOUND else repeat(UNBOUND)
        for member, part in zip(self.members, parts, strict=False):
            yield from member.pairs(part)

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
            note_layout(t, target, value)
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
