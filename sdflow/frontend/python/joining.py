"""Where paths meet: after a branch, and at the ends that `return`, `break` and `continue` lead to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from sdflow.frontend.arrays.aliases import Twins
from sdflow.frontend.arrays.drafts import Draft, Nested
from sdflow.frontend.arrays.tracer import Tracer
from sdflow.frontend.arrays.values import Array, Number, Value
from sdflow.frontend.python.forms import UNBOUND, Fixed, Form, Mismatch, changes_meaning, joined, needs_other_storage
from sdflow.frontend.python.frames import Frame
from sdflow.frontend.python.slots import Slot, fill_all
from sdflow.ir import Exit, Region


@dataclass(frozen=True)
class Arrival:
    """The end of one path, and the variables there."""

    draft: Draft
    variables: dict[str, Value]

    def value(self, name: str) -> Value:
        return self.variables.get(name, UNBOUND)


@dataclass
class Target:
    """A place that paths lead to: the end of `draft`, if that is given."""

    draft: Draft | None = None
    arrivals: list[Arrival] = field(default_factory=list)

    def arrive(self, frame: Frame) -> None:
        self.arrivals.append(Arrival(frame.t.draft, dict(frame.variables)))

    def jump(self, frame: Frame) -> None:
        """Arrive from elsewhere than the end. If that may not happen, neither may what is traced from here on."""
        self.arrive(frame)
        left = [*takewhile(lambda draft: draft is not self.draft, frame.t.draft.path())]
        if self.draft and any(draft.may_be_skipped for draft in left):
            for draft in (*left, self.draft):
                draft.conditional = draft.may_be_skipped = True


def slot_for(frame: Frame, name: str, form: Form) -> Slot:
    """The storage that an enclosing loop keeps the variable in, if it suits, or else new storage."""
    outer = frame.slots.get(name)
    return outer if outer and not needs_other_storage(outer.form, form) else Slot.declare(frame.t, name, form)


def merge(frame: Frame, arrivals: Sequence[Arrival], names: Sequence[str], since: int) -> dict[str, Slot]:
    """Declare storage for the variables here, and end each path by filling it."""
    t = frame.t
    slots: dict[str, Slot] = {}
    for name in names:
        form: Form = Fixed(UNBOUND)
        try:
            for arrival in arrivals:
                form = joined(t, form, arrival.value(name), since, name)
        except Mismatch:
            t.strategy.split(t.aliases.statement)
            raise
        if any(changes_meaning(form, arrival.value(name)) for arrival in arrivals):
            t.strategy.split(t.aliases.statement)
        slots[name] = slot_for(frame, name, form)
    for arrival in arrivals:
        moves = [pair for name, slot in slots.items() for pair in slot.pairs(arrival.value(name))]
        with t.inside(arrival.draft):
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


def resume(frame: Frame, before: dict[str, Value], assigned: Sequence[str], slots: dict[str, Slot]) -> None:
    """Set the variables after paths have met. Those that were assigned and have no slot are dead."""
    frame.variables = {name: value for name, value in before.items() if name not in assigned}
    frame.variables |= {name: slot.value(frame.t) for name, slot in slots.items()}


def branch(
    frame: Frame, test: Number, arms: Sequence[Callable[[], bool]], assigned: Sequence[str], live: frozenset[str]
) -> bool:
    """Trace the two arms of a test that is decided at run time, and say whether either reaches its end."""
    t, before, since, location = frame.t, frame.variables, frame.t.aliases.tick(), frame.t.location
    drafts, end = [t.new_draft(assuming=facts) for facts in (test.holds, test.fails)], Target()
    t.note_reads(test.tree)
    for draft, arm in zip(drafts, arms, strict=True):
        frame.variables = dict(before)
        with t.inside(draft):
            if arm():
                end.arrive(frame)
    t.location = location
    if len(end.arrivals) == 1:
        # What follows belongs to the one arm that goes on, so that arm needs no scope of its own.
        survivor = end.arrivals[0]
        t.fork(test.tree, *(Draft() if draft is survivor.draft else draft for draft in drafts))
        t.splice(survivor.draft)
        frame.variables = survivor.variables
        return True
    slots = merge(frame, end.arrivals, [name for name in assigned if name in live], since)
    t.fork(test.tree, *drafts)
    resume(frame, before, assigned, slots)
    return bool(end.arrivals)


def gather(
    frame: Frame, hint: str, body: Callable[[Target], bool], assigned: Sequence[str], live: frozenset[str]
) -> bool:
    """Trace a body that may jump to its own end, and say whether that end is reached."""
    t, before, since, location = frame.t, dict(frame.variables), frame.t.aliases.tick(), frame.t.location
    end = Target(draft := t.new_draft())
    with t.inside(draft):
        falls_through = body(end)
        jumps = list(end.arrivals)
        if falls_through:
            end.arrive(frame)
    t.location = location
    if len(end.arrivals) <= 1 and all(_is_at_end(arrival, draft) for arrival in end.arrivals):
        t.splice(draft)
        frame.variables = end.arrivals[0].variables if end.arrivals else frame.variables
        return bool(end.arrivals)
    slots = merge(frame, end.arrivals, [name for name in assigned if name in live], since)
    region = Region(t.namer.fresh(hint), location=location)
    for arrival in jumps:
        if not _is_at_end(arrival, draft):
            arrival.draft.items.append(Exit(region.name, location=location))
    t.emit(Nested(region, draft))
    t.draft.conditional |= draft.conditional
    resume(frame, before, assigned, slots)
    return True


def _is_at_end(arrival: Arrival, draft: Draft) -> bool:
    return all(inner.inline for inner in takewhile(lambda inner: inner is not draft, arrival.draft.path()))
