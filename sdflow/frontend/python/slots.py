"""Where a variable lives when its value depends on the path taken: storage of the form that its values share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat

from sdflow.frontend.arrays.conversion import converted
from sdflow.frontend.arrays.guards import Interval
from sdflow.frontend.arrays.storing import write
from sdflow.frontend.arrays.values import Array, NotStatic, Number, Value
from sdflow.frontend.python.forms import (
    ArrayForm,
    Fixed,
    Form,
    ListForm,
    RecordForm,
    SequenceForm,
    UnionForm,
    ViewForm,
    hint_for,
    members_for,
)
from sdflow.frontend.python.heap import UNBOUND, Instance
from sdflow.frontend.python.mixed import Mixed, number_as
from sdflow.frontend.python.number_forms import NumberForm
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Allocate, Index, Swap, Tensor, op
from sdflow.ir.dtypes import INT64
from sdflow.symbolic import ZERO, Expr, sym


@dataclass(eq=False)
class Slot:
    """`tensor` holds a number or an array, and `members` the parts of anything else.

    `accumulates` marks a flag that a loop carries. It is set by an `or`, which any order of the trips allows.
    """

    name: str
    form: Form
    tensor: Tensor | None = None
    members: tuple[Slot, ...] = ()
    lengths: list[Expr] = field(default_factory=list)
    accumulates: bool = False

    @classmethod
    def declare(cls, t: Tracer, name: str, form: Form, outer: Slot | None = None) -> Slot:
        """`outer` is where a loop around keeps the variable. Its number and its flags are used if they suit."""
        name, hint = str(name), hint_for(name)
        if isinstance(form, Fixed):
            return cls(name, form)
        if isinstance(form, NumberForm) and outer and outer.number and outer.number.dtype == form.dtype:
            return cls(name, form, outer.number)
        if isinstance(form, SequenceForm | RecordForm):
            return cls(name, form, members=tuple(cls.declare(t, name, member) for member in form.members))
        if isinstance(form, ListForm):
            return cls(name, form, members=(cls.declare(t, name, form.content),))
        if isinstance(form, UnionForm):
            count = len(form.alternatives) - 1
            is_alike = outer is not None and isinstance(outer.form, UnionForm) and outer.form.tags == form.tags
            fresh = (cls.declare(t, f"{hint}_tag", flag) for flag in form.members[:count])
            flags = outer.flags if outer and is_alike else tuple(fresh)
            return cls(name, form, members=(*flags, *(cls.declare(t, name, m, outer) for m in form.members[count:])))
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

    @property
    def flags(self) -> tuple[Slot, ...]:
        return self.members[: len(self.form.alternatives) - 1] if isinstance(self.form, UnionForm) else ()

    @property
    def number(self) -> Tensor | None:
        """The one tensor that has the variable's value whenever that is a number."""
        places = self.members[len(self.flags) :] if self.flags else (self,)
        numbers = [place.tensor for place in places if isinstance(place.form, NumberForm)]
        return numbers[0] if len(numbers) == 1 else None

    def value(self, t: Tracer) -> Value:
        """What the variable is from here on."""
        if isinstance(self.form, Fixed):
            return self.form.value
        if isinstance(self.form, SequenceForm):
            members = (t.settle(member.value(t), hint_for(self.name)) for member in self.members)
            return getattr(self.form.kind, "_make", self.form.kind)(members)
        if isinstance(self.form, RecordForm):
            record = {key: member.value(t) for key, member in zip(self.form.keys, self.members, strict=True)}
            t.heap.copied |= {id(record): t.aliases.statement} if self.form.is_shared else {}
            return t.created(record if self.form.kind is dict else Instance(self.form.kind, record))
        if isinstance(self.form, ListForm):
            return replace(self.form.model, items=self.members[0].value(t), count=None)
        if isinstance(self.form, UnionForm):
            return self.form.assembled([member.value(t) for member in self.members])
        if isinstance(self.form, ViewForm):
            return self.form.box.view(t, hint_for(self.name), [member.storage[()] for member in self.members])
        assert self.tensor is not None
        if isinstance(self.form, NumberForm):
            return self.form.number(self.tensor[()])
        sizes = zip(self.form.shape, self.tensor.shape, strict=True)
        shape = [self._current_size(t, own) if fixed is None else fixed for fixed, own in sizes]
        return replace(Array.of(self.tensor), shape=tuple(shape))

    def _current_size(self, t: Tracer, own: Expr) -> Expr:
        """The tensor's own symbols change when it is filled again, so values get a copy of each."""
        self.lengths.append(t.bind_anew(f"{self.name}_length", Index(own), within=Interval(ZERO)))
        return self.lengths[-1]

    def pairs(self, t: Tracer, value: Value) -> Iterator[tuple[Slot, Value]]:
        """The slots that have tensors, each with its part of the value."""
        if self.tensor is not None:
            yield self, value
        is_given = value is not UNBOUND or isinstance(self.form, UnionForm)
        parts = members_for(t, self.form, value) if self.members and is_given else repeat(UNBOUND)
        for member, part in zip(self.members, parts, strict=False):
            yield from member.pairs(t, part)

    @property
    def storage(self) -> Tensor:
        assert self.tensor is not None
        return self.tensor

    def holds(self, value: Value) -> bool:
        """Whether the value is this slot's own content."""
        value = value.shared if isinstance(value, Mixed) else value
        if not isinstance(value, Array | Number) or value.tree != Array.of(self.storage).tree:
            return False
        shape = self.form.shape if isinstance(self.form, ArrayForm) else ()
        lengths = zip(shape, value.shape, strict=True)
        return all(new in self.lengths if old is None else old == new for old, new in lengths)

    def fill(self, t: Tracer, value: Value) -> None:
        """Copy a value in. It must not read this slot, if that is an array."""
        target = Array.of(self.storage)
        if not isinstance(self.form, ArrayForm):
            tree = number_as(t, 0 if value is UNBOUND else value, target.dtype)
            t.assign(target.load, op("logical_or", target.load, True) if value is True and self.accumulates else tree)
            return
        if self.storage.resizable:
            shape = tuple(ZERO if n is None else n for n in self.form.shape) if value is UNBOUND else value.shape
            t.emit(Allocate(self.storage.name, shape, location=t.location))
            target = replace(target, shape=shape)
        if value is not UNBOUND:
            t.layouts.note(target, value)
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
        elif isinstance(value, Number) and {load.tensor for load in value.tree.loads} & names - {slot.storage.name}:
            pending[slot] = t.settle(replace(value), slot.name)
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
