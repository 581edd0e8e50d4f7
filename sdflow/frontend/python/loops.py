"""`for` and `while`. A loop stays a loop unless its body needs a different program on each trip."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.integers import SHORT_LIST, UNROLL_LIMIT, stream_of
from sdflow.frontend.arrays.values import Listed, NotStatic, Number, ParallelRanges, Stream, Value, integer
from sdflow.frontend.python.carrying import Attempt, trace_loop
from sdflow.frontend.python.cases import single
from sdflow.frontend.python.containers import CHANGING_METHODS, change_container, remembered
from sdflow.frontend.python.expressions import outcome_of
from sdflow.frontend.python.flags import flag_for
from sdflow.frontend.python.forms import Mismatch, NoneMismatch, hint_for, mixes_arrays
from sdflow.frontend.python.frames import Frame, evaluate, execute, statement
from sdflow.frontend.python.heap import members_by_key
from sdflow.frontend.python.joining import branch, gather
from sdflow.frontend.python.liveness import assigned_in
from sdflow.frontend.python.paths import Target
from sdflow.frontend.python.rolling import Collector, appends_of, by_position, picks_by, require_long
from sdflow.frontend.python.statements import assign_to
from sdflow.frontend.python.strategy import NeedsArray
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Loop, Map, const
from sdflow.symbolic import Expr, Range, at_least

Step = Callable[[Target], bool]


def _scope(node: ast.For | ast.While) -> list[str]:
    return assigned_in([node])


@statement.register
def _for(node: ast.For, frame: Frame) -> bool:
    pending = frame.t.effects.after_loop
    count = len(pending)
    goes_on = for_loop(node, frame, iterable_of(node, frame))
    for finish in pending[count:] if goes_on else ():
        finish()
    del pending[count:]
    return goes_on


def iterable_of(node: ast.For, frame: Frame) -> Value:
    t, iterable = frame.t, frame.t.settle(single(frame.t, evaluate(node.iter, frame)))
    if isinstance(iterable, Listed) and _changes_own_list(node):
        remedy = "Loop with `while position < len(items)`."
        raise Unsupported("This loop changes the list that it runs through.", t.location, remedy)
    return iterable


def _changes_own_list(node: ast.For) -> bool:
    parts = (part for step in node.body for part in ast.walk(step))
    methods = (part for part in parts if isinstance(part, ast.Attribute) and part.attr in CHANGING_METHODS)
    return any(ast.dump(method.value) == ast.dump(node.iter) for method in methods)


def for_loop(node: ast.For, frame: Frame, iterable: Value) -> bool:
    if isinstance(iterable, ParallelRanges):
        return _parallel(node, frame, iterable)
    stream = stream_of(frame.t, iterable)
    if isinstance(stream, list):
        items = iterable if isinstance(iterable, list) else stream
        item = None if _changes_own_list(node) else by_position(frame.t, stream)
        if item is not None:
            with suppress(NotStatic):
                return _first_that_works(frame, [partial(_rolled, node, frame, Stream(Range.of(len(stream)), item))])
        growing = islice(items, len(items) + UNROLL_LIMIT)
        return _in_steps(node, frame, (partial(one_trip, node, frame, partial(_same, item)) for item in growing))
    if frame.t.holds(at_least(0, stream.range.length), guard=False):
        return execute(node.orelse, frame)
    period = frame.t.strategy.periods.get(node)
    left_over = period and frame.t.fixed(frame.t.larger(stream.range.length, 0) % period)
    if period and left_over is not None:
        return _in_periods(node, frame, stream, period, left_over)
    ways = [_as_loop, _with_first_trip_apart, _unrolled]
    return _first_that_works(frame, [partial(way, node, frame, stream) for way in ways])


def _rolled(node: ast.For, frame: Frame, stream: Stream, reason: NotStatic | None) -> bool:
    """A loop over a list. What it appends to other lists goes to one array each, whose rows they get afterwards."""
    t, trips, outer = frame.t, stream.range.length.offset, frame.collectors
    appends = {s: name for s, name in appends_of(node).items() if _is_only_name(frame, name)}
    lists = {statement: frame.variables[name] for statement, name in appends.items()}
    collectors = {statement: Collector(t.draft, trips) for statement in appends}

    def item(position: Expr) -> Value:
        for collector in collectors.values():
            collector.position = position
        return stream.item(position)

    def loop(end: Target) -> bool:
        attempt = _attempt_counted(node, frame, replace(stream, item=item), end)
        require_long(t, attempt.body, trips)
        kept = [[arrival.value(name) for name in attempt.slots] for arrival in attempt.again.arrivals]
        sources = [collector.source for collector in collectors.values() if collector.source]
        is_shared = len({*sources}) < len(sources) or any(one.is_shared_with(kept) for one in collectors.values())
        if is_shared or any(mixes_arrays(slot.form) for slot in attempt.slots.values()) or not kept:
            raise NotStatic("The trips of this loop differ.", t.location)
        for append, collector in collectors.items():
            change_container(t, lists[append], "extend", collector.items())
        return True

    frame.collectors = collectors
    try:
        return _in_steps(node, frame, [loop])
    finally:
        frame.collectors = outer


def _is_only_name(frame: Frame, name: str) -> bool:
    """Whether a variable holds a list that the frame can reach in no other way."""

    seen: set[int] = set()

    def count(value: Value) -> int:
        members = () if id(value) in seen else (members_by_key(value) or {}).values()
        seen.add(id(value))
        return (value is frame.variables[name]) + sum(map(count, members))

    is_own = isinstance(frame.variables.get(name), list) and name not in frame.liveness.closed_over
    return is_own and count(frame.snapshot()) == 1


def _same(value: Value) -> Value:
    return value


@statement.register
def _while(node: ast.While, frame: Frame) -> bool:
    return _first_that_works(frame, [partial(way, node, frame) for way in (_as_while_loop, _unrolled_while)])


def running_for_loop(node: ast.For, frame: Frame, stream: Stream) -> bool:
    """A loop that is known to make a trip, with that trip apart."""
    return _first_that_works(frame, [lambda _: _peeled(node, frame, stream), partial(_unrolled, node, frame, stream)])


def running_while_loop(node: ast.While, frame: Frame) -> bool:
    """A loop whose test has passed once, with that trip apart."""
    steps = [partial(one_trip, node, frame, lambda: None), partial(_while_loop, node, frame)]
    return _in_steps(node, frame, steps)


def _first_that_works(frame: Frame, ways: Sequence[Callable[[NotStatic | None], bool]]) -> bool:
    """Each way is told why the first one failed, and raises that again if it cannot help."""
    t, variables, location = frame.t, frame.variables, frame.t.location
    forget_jumps, restore_containers = frame.remembered_jumps(), remembered(t)
    reason: NotStatic | None = None
    for way in ways:
        draft, frame.variables, t.location = t.new_draft(), dict(variables), location
        draft.is_trial = True
        try:
            with t.inside(draft):
                goes_on = way(reason)
        except NotStatic as error:
            reason = reason or error
            t.aliases.forget_since(draft.opened)
            restore_containers()
            forget_jumps()
        else:
            draft.is_trial = False
            t.splice(draft)
            return goes_on
    assert reason is not None
    frame.variables, t.location = variables, location
    raise reason


def _in_steps(node: ast.For | ast.While, frame: Frame, steps: Iterable[Step]) -> bool:
    """Do steps that may `break` out of all the rest, and then the loop's `else`."""

    def body(end: Target) -> bool:
        return all(step(end) for step in steps) and execute(node.orelse, frame)

    return gather(frame, "loop", body, _scope(node), frame.liveness.after[node])


def one_trip(node: ast.For | ast.While, frame: Frame, item: Callable[[], object], leave: Target) -> bool:
    def body(again: Target) -> bool:
        if isinstance(node, ast.For):
            assign_to(node.target, item(), frame)
        with frame.jumping({ast.Break: leave, ast.Continue: again}):
            return execute(node.body, frame)

    return gather(frame, "trip", body, _scope(node), frame.liveness.head[node])


def _as_loop(node: ast.For, frame: Frame, stream: Stream, reason: NotStatic | None) -> bool:
    return _in_steps(node, frame, [partial(_counted_loop, node, frame, stream)])


def _with_first_trip_apart(node: ast.For, frame: Frame, stream: Stream, reason: NotStatic | None) -> bool:
    """For variables that start as something else, as `total = 0` does before arrays are added to it."""
    if not isinstance(reason, Mismatch) or not frame.t.holds(at_least(stream.range.length, 1)):
        raise reason or AssertionError
    return _peeled(node, frame, stream)


def _peeled(node: ast.For, frame: Frame, stream: Stream) -> bool:
    rest = replace(stream, range=replace(stream.range, start=stream.range.at(1)))
    first = partial(one_trip, node, frame, lambda: stream.at(0))
    return _in_steps(node, frame, [first, partial(_counted_loop, node, frame, rest)])


def _in_periods(node: ast.For, frame: Frame, stream: Stream, period: int, left_over: int) -> bool:
    whole = frame.t.larger(stream.range.length, 0) // period

    def trips(first: Expr, count: int, leave: Target) -> bool:
        return all(one_trip(node, frame, partial(stream.at, first + at), leave) for at in range(count))

    def periods(end: Target) -> bool:
        def trip(attempt: Attempt) -> bool:
            assert isinstance(attempt.body.nest, Loop)
            attempt.body.nest.axis = axis = frame.t.axis("period", Range.of(whole))
            return trips(axis.index * period, period, end)

        trace_loop(frame, node, lambda: Loop(location=frame.t.location), trip, None, end)
        return True

    return _in_steps(node, frame, [periods, partial(trips, whole * period, left_over)])


def _most_trips(frame: Frame, reason: NotStatic | None) -> int:
    if isinstance(reason, NoneMismatch):
        frame.t.strategy.allow_none()
    return SHORT_LIST if isinstance(reason, NeedsArray) else UNROLL_LIMIT


def _unrolled(node: ast.For, frame: Frame, stream: Stream, reason: NotStatic | None) -> bool:
    trips = frame.t.guards.example(frame.t.guards.normal(stream.range.length))
    if trips is None or trips > _most_trips(frame, reason) or frame.t.fixed(stream.range.length) is None:
        raise reason or AssertionError
    return _in_steps(node, frame, [partial(one_trip, node, frame, partial(stream.at, at)) for at in range(trips)])


def _counted_loop(node: ast.For, frame: Frame, stream: Stream, end: Target) -> bool:
    t, body = frame.t, _attempt_counted(node, frame, stream, end).body
    trips = t.guards.example(t.guards.normal(stream.range.length))
    if t.strategy.has_rolled and trips is not None and body.nest and picks_by(body, body.nest.indices[0]):
        require_long(t, body, trips)
    return True


def _attempt_counted(node: ast.For, frame: Frame, stream: Stream, end: Target) -> Attempt:
    t = frame.t

    def trip(attempt: Attempt) -> bool:
        assert isinstance(attempt.body.nest, Loop)
        attempt.body.nest.axis = axis = t.axis(_index_names(node.target)[0], stream.range)
        assign_to(node.target, stream.item(axis.index), frame)
        with frame.jumping({ast.Break: end if node.orelse else attempt.leave, ast.Continue: attempt.again}):
            return execute(node.body, frame)

    runs = flag_for(at_least(stream.range.length, 1))
    return trace_loop(frame, node, lambda: Loop(location=t.location), trip, runs, end)


def _index_names(target: ast.expr) -> list[str]:
    return [hint_for(name) if name != "_" else "step" for name in assigned_in([target])] or ["step"]


def _as_while_loop(node: ast.While, frame: Frame, reason: NotStatic | None) -> bool:
    return _in_steps(node, frame, [partial(_while_loop, node, frame)])


def _while_loop(node: ast.While, frame: Frame, end: Target) -> bool:
    t = frame.t

    def trip(attempt: Attempt) -> bool:
        loop, test = attempt.body.nest, outcome_of(node.test, frame)
        assert isinstance(loop, Loop)
        loop.condition = const(True)

        def leave() -> bool:
            attempt.leave.arrive(frame.t, frame.variables)
            return False

        if test is False:
            return leave()
        if isinstance(test, Number) and attempt.body.is_empty and not assigned_in([node.test]):
            loop.condition = test.tree
            t.note_reads(test.tree)
        elif isinstance(test, Number):
            branch(frame, test, [lambda: True, leave], [], frozenset())
        with frame.jumping({ast.Break: end if node.orelse else attempt.leave, ast.Continue: attempt.again}):
            return execute(node.body, frame)

    attempt = trace_loop(frame, node, lambda: Loop(location=t.location), trip, None, end)
    assert isinstance(attempt.body.nest, Loop)
    return attempt.body.nest.condition != const(True) or bool(attempt.leave.arrivals)


def _unrolled_while(node: ast.While, frame: Frame, reason: NotStatic | None) -> bool:
    def steps() -> Iterable[Step]:
        for _ in range(_most_trips(frame, reason)):
            test = outcome_of(node.test, frame)
            if test is False:
                return
            if test is not True:
                break
            yield partial(one_trip, node, frame, lambda: None)
        raise reason or AssertionError

    return _in_steps(node, frame, steps())


@dataclass
class _Forbidden(Target):
    """A jump out of a map."""

    def arrive(self, t: Tracer, variables: dict[str, Value]) -> None:
        remedy = "Use range for a loop that ends early."
        raise Unsupported("The iterations of sdflow.map have no order, so none can end it.", t.location, remedy)


def _parallel(node: ast.For, frame: Frame, ranges: ParallelRanges) -> bool:
    t, names = frame.t, _index_names(node.target)

    def trip(attempt: Attempt) -> bool:
        nest = attempt.body.nest
        assert isinstance(nest, Map)
        nest.params = tuple(t.axis(names[at % len(names)], values) for at, values in enumerate(ranges.ranges))
        indices = tuple(integer(axis.index) for axis in nest.params)
        with frame.jumping({ast.Return: _Forbidden()}):
            return one_trip(node, frame, lambda: indices if ranges.as_tuple else indices[0], _Forbidden())

    attempt = trace_loop(frame, node, lambda: Map(location=t.location), trip, None)
    assert isinstance(attempt.body.nest, Map)
    t.parallel_loops.append(attempt.body.nest)
    return execute(node.orelse, frame)
