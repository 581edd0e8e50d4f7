"""Give the values that arrive along several paths one place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from sdflow.frontend.arrays.aliases import Twins
from sdflow.frontend.arrays.values import Array, Value
from sdflow.frontend.python.forms import Form, Mismatch, joined, mixes_arrays
from sdflow.frontend.python.paths import Arrival
from sdflow.frontend.python.slots import Slot, fill_all
from sdflow.frontend.python.tracer import Tracer


def merge(
    t: Tracer, arrivals: Sequence[Arrival], names: Sequence[str], since: int, outer: Mapping[str, Slot]
) -> dict[str, Slot]:
    """Declare storage for the variables here, and end each path by filling it. `outer` is that of the loops around."""
    slots: dict[str, Slot] = {}
    for name in names if arrivals else ():
        form: Form | None = None
        try:
            for arrival in arrivals:
                form = joined(t, form, arrival.value(name), since, name)
        except Mismatch:
            t.strategy.split(t.aliases.statement)
            raise
        assert form is not None
        if mixes_arrays(form):
            t.strategy.split(t.aliases.statement)
        slots[name] = Slot.declare(t, name, form, outer.get(name))
    for arrival in arrivals:
        with t.inside(arrival.draft):
            moves = [pair for name, slot in slots.items() for pair in slot.pairs(t, arrival.value(name))]
            fill_all(t, moves)
        note_sharing(t, moves, since, t.aliases.tick())
    return slots


def note_sharing(
    t: Tracer, moves: Sequence[tuple[Slot, Value]], since: int, start: int, ignoring: Sequence[Twins] = ()
) -> None:
    """Record which slots are, for NumPy, the same memory as an array from before `since` or as one another."""
    first: dict[str, Slot] = {}
    filled = {slot.storage.name for slot, _ in moves}
    for slot, value in moves:
        if isinstance(value, Array):
            source = value.load.tensor
            for original in t.aliases.sharers(source, ignoring):
                if t.aliases.born[original] < since and original not in filled:
                    t.aliases.pair(slot.storage.name, original, slot.name, start)
            other = first.setdefault(source, slot)
            t.aliases.pair(slot.storage.name, other.storage.name, slot.name, start)
