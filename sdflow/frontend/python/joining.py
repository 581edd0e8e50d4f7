"""Where paths meet: after a branch, and at the ends that `return`, `break` and `continue` lead to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import takewhile

from sdflow.frontend.arrays.drafts import Draft, Item, Nested
from sdflow.frontend.arrays.values import Number, Value
from sdflow.frontend.python.frames import Frame
from sdflow.frontend.python.merging import merge
from sdflow.frontend.python.paths import Arrival, Target
from sdflow.frontend.python.slots import Slot
from sdflow.frontend.python.walking import bodies_from, bodies_in
from sdflow.ir import Exit, Region


def resume(frame: Frame, before: dict[str, Value], assigned: Sequence[str], slots: dict[str, Slot], since: int) -> None:
    """Set the variables and cells after paths have met. Variables that were assigned and have no slot are dead."""
    frame.restore({name: value for name, value in before.items() if name not in assigned}, since)
    for name, slot in slots.items():
        frame.put(name, slot.value(frame.t))


def _meet(
    frame: Frame, end: Target, before: dict[str, Value], assigned: Sequence[str], live: frozenset[str]
) -> dict[str, Slot]:
    cells = frame.t.heap.changed(before, [arrival.variables for arrival in end.arrivals], end.opened)
    names = [*(name for name in assigned if name in live), *cells]
    return merge(frame.t, end.arrivals, names, end.opened, frame.slots)


def branch(
    frame: Frame, test: Number, arms: Sequence[Callable[[], bool]], assigned: Sequence[str], live: frozenset[str]
) -> bool:
    """Trace the two arms of a test that is decided at run time, and say whether either reaches its end."""
    t, before, since, location = frame.t, frame.snapshot(), frame.t.aliases.tick(), frame.t.location
    drafts, end = [t.new_draft(assuming=facts) for facts in (test.holds, test.fails)], Target(opened=since)
    t.note_reads(test.tree)
    for draft, arm in zip(drafts, arms, strict=True):
        frame.restore(before, since)
        with t.inside(draft):
            if arm():
                end.arrive(frame.t, frame.variables)
    t.location = location
    if len(end.arrivals) == 1:
        # What follows belongs to the one arm that goes on, so that arm needs no scope of its own.
        survivor = end.arrivals[0]
        t.fork(test.tree, *(Draft() if draft is survivor.draft else draft for draft in drafts))
        t.splice(survivor.draft)
        frame.restore(survivor.variables, since)
        return True
    slots = _meet(frame, end, before, assigned, live)
    t.fork(test.tree, *drafts)
    resume(frame, before, assigned, slots, since)
    return bool(end.arrivals)


def gather(
    frame: Frame, hint: str, body: Callable[[Target], bool], assigned: Sequence[str], live: frozenset[str]
) -> bool:
    """Trace a body that may jump to its own end, and say whether that end is reached."""
    t, before, since, location = frame.t, frame.snapshot(), frame.t.aliases.tick(), frame.t.location
    end = Target(draft := t.new_draft(), since)
    with t.inside(draft):
        falls_through = body(end)
        jumps = list(end.arrivals)
        if falls_through:
            end.arrive(frame.t, frame.variables)
    t.location = location
    if len(end.arrivals) <= 1 and all(_is_at_end(arrival, draft) for arrival in end.arrivals):
        t.splice(draft)
        if end.arrivals:
            frame.restore(end.arrivals[0].variables, since)
        return bool(end.arrivals)
    slots = _meet(frame, end, before, assigned, live)
    region = Region(t.namer.fresh(hint), location=location)
    for arrival in jumps:
        if not _is_at_end(arrival, draft):
            arrival.draft.items.append(Exit(region.name, location=location))
    start = next((at for at, item in enumerate(draft.items) if _exits(item, region.name)), 0)
    t.draft.items += draft.items[:start]  # a list may keep what was made before the first jump
    t.emit(Nested(region, draft))
    del draft.items[:start]
    t.draft.conditional |= draft.conditional
    resume(frame, before, assigned, slots, since)
    return True


def _exits(item: Item, region: str) -> bool:
    bodies = [item] if isinstance(item, Draft) else bodies_in(item)
    inside = [item, *(inner for body in bodies for draft in bodies_from(body) for inner in draft.flat())]
    return any(isinstance(one, Exit) and one.region == region for one in inside)


def _is_at_end(arrival: Arrival, draft: Draft) -> bool:
    return all(inner.inline for inner in takewhile(lambda inner: inner is not draft, arrival.draft.path()))
