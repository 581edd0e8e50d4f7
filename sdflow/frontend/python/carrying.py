"""A loop that stays a loop: the storage for the variables that it carries from one trip to the next."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sdflow.frontend.arrays.drafts import Draft, Nested
from sdflow.frontend.arrays.guards import Context
from sdflow.frontend.arrays.storing import write
from sdflow.frontend.arrays.values import Array, Number, Value, is_number
from sdflow.frontend.python.flags import Flag, both, decided, either, negated
from sdflow.frontend.python.forms import Fixed, Form, Tag, UnionForm, joined, mixes_arrays, storable, tag_of
from sdflow.frontend.python.frames import Frame
from sdflow.frontend.python.heap import UNBOUND, Cell, value_in
from sdflow.frontend.python.joining import resume
from sdflow.frontend.python.liveness import assigned_in
from sdflow.frontend.python.merging import note_sharing
from sdflow.frontend.python.mixed import Mixed, cases_of, mixed
from sdflow.frontend.python.number_forms import NumberForm, promoted_form
from sdflow.frontend.python.paths import Arrival, Target
from sdflow.frontend.python.slots import Slot, fill_all
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Break, Continue, Load, Loop, Map, const, op
from sdflow.ir.dtypes import INT64

Moves = list[tuple[Slot, Value]]


@dataclass
class Attempt:
    """One tracing of a loop's body, under a guess at the forms of the carried variables."""

    slots: dict[str, Slot]
    setup: Draft
    body: Draft
    again: Target = field(default_factory=Target)
    leave: Target = field(default_factory=Target)
    entry: Moves = field(default_factory=list)

    def moves(self, t: Tracer, variables: dict[str, Value]) -> Moves:
        return [pair for name, slot in self.slots.items() for pair in slot.pairs(t, value_in(variables, name))]


def trace_loop(
    frame: Frame,
    node: ast.For | ast.While,
    new_nest: Callable[[], Loop | Map],
    trip: Callable[[Attempt], bool],
    runs: Flag | None,
    *also_leads_to: Target,
) -> Attempt:
    """Trace `trip` as the body of a loop, again and again until the carried variables keep their forms.

    `runs` says whether the loop makes a trip, if that is known before it.
    """
    t, before, since = frame.t, frame.snapshot(), frame.t.aliases.tick()
    assigned = assigned_in([node.target if isinstance(node, ast.For) else node.test, *node.body])
    live = frame.liveness.head[node] | frame.liveness.after[node]
    forms = {name: _first_guess(t, before.get(name, UNBOUND), since) for name in assigned if name in live}
    location, outer_slots = t.location, frame.slots
    forget_jumps = frame.remembered_jumps(*also_leads_to)
    while True:
        started = t.aliases.tick()
        try:
            attempt = _attempt(frame, before, forms, new_nest(), trip)
        finally:
            frame.slots = outer_slots
        t.location = location
        arrivals = [*attempt.again.arrivals, *attempt.leave.arrivals]
        cells = t.heap.changed(before, [arrival.variables for arrival in arrivals], since)
        new = {cell: _first_guess(t, value_in(before, cell), since) for cell in cells if cell not in forms}
        wider = _widened(t, forms | new, arrivals, since)
        if isinstance(attempt.body.nest, Map):
            wider = {name: _untagged(form) for name, form in wider.items()}
        if wider == forms:
            break
        forms = wider
        t.aliases.forget_since(started)
        t.heap.restore(before, since)
        forget_jumps()
    if any(_is_better_peeled(form, [arrival.value(name) for arrival in arrivals]) for name, form in forms.items()):
        t.strategy.split(node)
    context = t.context
    _close(t, attempt, since, lambda: _surely(t, runs, context))
    resume(frame, before, assigned, attempt.slots, since)
    for name, form in forms.items():
        if isinstance(form, UnionForm) and runs is not None:
            ran = decided(t, runs, guard=name in outer_slots)
            ends = [arrival.value(name) for arrival in arrivals]
            frame.put(name, _after_trips(attempt.slots[name].value(t), value_in(before, name), ends, ran))
    return attempt


def _first_guess(t: Tracer, value: Value, since: int) -> Form:
    """A number that is assigned will change, but an array may well be updated in place."""
    return (storable(t, value, since) if is_number(value) or isinstance(value, Mixed) else None) or Fixed(value)


def _surely(t: Tracer, runs: Flag | None, context: Context) -> bool:
    return t.guards.holds(runs.holds[0], context) if isinstance(runs, Number) else bool(runs)


def _untagged(form: Form) -> Form:
    """The iterations of a map have no order, so a total has the type that its terms give it from the start."""
    alternatives = form.alternatives if isinstance(form, UnionForm) else ()
    numbers = [one for one in alternatives if isinstance(one, NumberForm)]
    return promoted_form(numbers) if numbers and len(numbers) == len(alternatives) else form


def _is_better_peeled(form: Form, ends: Sequence[Value]) -> bool:
    """Whether a variable has a type before the first trip that later trips would have to test for or convert from."""
    if not isinstance(form, UnionForm):
        return mixes_arrays(form)
    later = {tag_of(case) for end in ends for _, case in cases_of(end)}
    is_awkward = sum(tag.family == "number" for tag in form.tags) > 1 and not any(
        form.holder and tag.dtype == form.holder.dtype for tag in later
    )
    return len(later) == 1 and (is_awkward or mixes_arrays(form))


def _after_trips(value: Mixed, start: Value, ends: Sequence[Value], ran: Flag) -> Value:
    """If all trips leave a variable with one type, its flags follow from whether there was a trip."""
    later = {tag_of(case) for end in ends for _, case in cases_of(end)}
    first = {tag_of(case): flag for flag, case in cases_of(start)}
    if not later:
        return value
    if len(later) > 1:
        return mixed(((f, c) for f, c in value.alternatives if ran is not True or tag_of(c) in later), value.shared)

    def flag(tag: Tag) -> Flag:
        return either(ran, first.get(tag, False)) if tag in later else both(negated(ran), first.get(tag, False))

    return mixed(((flag(tag_of(case)), case) for _, case in value.alternatives), value.shared)


def _attempt(
    frame: Frame, before: dict[str, Value], forms: dict[str, Form], nest: Loop | Map, trip: Callable[[Attempt], bool]
) -> Attempt:
    t, setup = frame.t, frame.t.new_draft()
    with t.inside(setup):
        slots = {name: Slot.declare(t, name, form, frame.slots.get(name)) for name, form in forms.items()}
        attempt = Attempt(slots, setup, setup)
        attempt.entry = attempt.moves(t, before)
        fill_all(t, attempt.entry)
        attempt.body = t.new_draft(nest)
    frame.slots = frame.slots | {name: slot for name, slot in slots.items() if slot.number or slot.flags}
    for flag in (flag for slot in slots.values() for flag in slot.flags):
        flag.accumulates = True
    with t.inside(attempt.body):
        attempt.again.opened = attempt.leave.opened = attempt.body.opened
        t.stateful_loops |= {attempt.body} if any(isinstance(name, Cell) for name in forms) else set()
        resume(frame, before, [], attempt.slots, setup.opened)
        if trip(attempt):
            attempt.again.arrive(frame.t, frame.variables)
    return attempt


def _widened(t: Tracer, forms: dict[str, Form], arrivals: Sequence[Arrival], since: int) -> dict[str, Form]:
    wider = dict(forms)
    for arrival in arrivals:
        with t.inside(arrival.draft):
            wider = {name: joined(t, form, arrival.value(name), since, name) for name, form in wider.items()}
    return wider


def _close(t: Tracer, attempt: Attempt, since: int, surely_runs: Callable[[], bool]) -> None:
    """End each path through the body by filling the slots, and add the loop."""
    body, entry = attempt.body, attempt.entry
    ends = [(a, Continue) for a in attempt.again.arrivals] + [(a, Break) for a in attempt.leave.arrivals]
    all_moves: list[Moves] = []
    for arrival, _ in ends:
        with t.inside(arrival.draft):
            all_moves.append(attempt.moves(t, arrival.variables))
    with t.inside(attempt.setup):
        write_backs = WriteBacks.of(t, entry, all_moves, body.opened)
    earlier = len(t.aliases.twins)
    note_sharing(t, entry, since, body.opened)
    initial = t.aliases.twins[earlier:]
    carried = {slot.storage.name for slot, _ in entry}
    keeps_initial = False
    for (arrival, jump), moves in zip(ends, all_moves, strict=True):
        initial += t.aliases.pass_on(initial, _passes(moves))
        with t.inside(arrival.draft):
            write_backs.write_back(t, [slot for slot, _ in moves if not any(slot.holds(value) for _, value in moves)])
            write_backs.follow(t, fill_all(t, moves), [slot for slot, value in moves if not _is_carried(value, moves)])
            if jump is Break or not all(d.inline or d is body for d in _up_to(arrival.draft, body)):
                t.emit(jump(location=t.location))
        note_sharing(t, moves, since, body.opened, ignoring=initial)
        keeps_initial |= any(isinstance(v, Array) and carried & {*t.aliases.sharers(v.load.tensor)} for _, v in moves)
    assert body.nest is not None
    t.splice(attempt.setup)
    t.emit(Nested(body.nest, body))
    write_backs.write_back(t, list(write_backs.registers))
    for twins in initial:
        twins.loop_end, twins.is_written_back = t.aliases.tick(), twins.original in write_backs.tensors
        twins.ends_with_loop = (lambda: False) if keeps_initial else surely_runs


def _up_to(draft: Draft, last: Draft) -> list[Draft]:
    path = list(draft.path())
    return path[: path.index(last) + 1]


def _passes(moves: Moves) -> list[tuple[str, str]]:
    return [(value.load.tensor, slot.storage.name) for slot, value in moves if isinstance(value, Array)]


def _is_carried(value: Value, moves: Moves) -> bool:
    return any(slot.holds(value) for slot, _ in moves)


@dataclass
class WriteBacks:
    """Arguments that a loop changes in place and also rebinds, as in `a, b = b, a`, get the changes written back.

    Each slot has a register that says which of `arrays` it holds now, or -1.
    """

    arrays: list[Array]
    registers: dict[Slot, Load]

    @classmethod
    def of(cls, t: Tracer, entry: Moves, ends: Sequence[Moves], opened: int) -> WriteBacks:
        arrays = {slot: value for slot, value in entry if isinstance(value, Array)}
        written = any(t.aliases.is_written_since(slot.storage.name, opened) for slot in arrays)
        outer = [array for array in arrays.values() if array.writable and t.aliases.born[array.load.tensor] == 0]
        plain = all(not slot.storage.resizable for slot in arrays) and not t.draft.in_map
        if not (written and outer and plain and all(_moves_whole(t, moves) for moves in ends)):
            return cls([], {})
        write_backs = cls(outer, {slot: t.allocate(f"{slot.name}_origin", INT64).load for slot in arrays})
        for slot, register in write_backs.registers.items():
            t.assign(register, const(outer.index(arrays[slot]) if arrays[slot] in outer else -1))
        return write_backs

    @property
    def tensors(self) -> set[str]:
        return {array.load.tensor for array in self.arrays}

    def write_back(self, t: Tracer, slots: Sequence[Slot]) -> None:
        for slot in (slot for slot in slots if slot in self.registers):
            content = Array.of(slot.storage)
            for number, argument in enumerate(self.arrays):
                if argument.ndim == content.ndim and all(map(t.same, argument.shape, content.shape)):
                    with t.when(op("equal", self.registers[slot], number)):
                        write(t, argument, Array(content.tree.astype(argument.dtype), argument.shape))

    def follow(self, t: Tracer, swaps: Sequence[tuple[Slot, Slot]], refilled: Sequence[Slot]) -> None:
        for first, second in swaps if self.registers else ():
            old = t.computed(Array(self.registers[first], ()), "origin").tree
            t.assign(self.registers[first], self.registers[second])
            t.assign(self.registers[second], old)
        for slot in (slot for slot in refilled if slot in self.registers):
            t.assign(self.registers[slot], const(-1))


def _moves_whole(t: Tracer, moves: Moves) -> bool:
    """Whether each array that passes from slot to slot does so whole, and to one slot of the same form."""
    arrays = [(slot, value, t.aliases.sharers(value.load.tensor)) for slot, value in moves if isinstance(value, Array)]
    for source, _ in moves:
        takers = [(slot, value) for slot, value, origins in arrays if source.storage.name in origins]
        if len(takers) > 1 or not all(source.holds(value) and slot.form == source.form for slot, value in takers):
            return False
    return True
