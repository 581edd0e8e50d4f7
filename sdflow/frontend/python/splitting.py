"""Paths that are kept apart to the end of their block.

Where paths meet, a variable gets one type and one place: a later write would miss the array that it was copied from.
Giving each path its own copy of the following statements keeps every name on the value that it has in NumPy.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from sdflow.frontend.arrays.integers import stream_of
from sdflow.frontend.arrays.values import Number, ParallelRanges, Stream, Value
from sdflow.frontend.python.carrying import Attempt, trace_loop
from sdflow.frontend.python.expressions import outcome_of
from sdflow.frontend.python.frames import Frame, execute, statement_and_rest
from sdflow.frontend.python.joining import branch, gather
from sdflow.frontend.python.liveness import assigned_in
from sdflow.frontend.python.loops import for_loop, iterable_of, one_trip, running_for_loop, running_while_loop
from sdflow.frontend.python.operators import comparison
from sdflow.frontend.python.paths import Target, attempt
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Loop, const
from sdflow.symbolic import at_least


def _apart(node: ast.stmt, rest: Sequence[ast.stmt], frame: Frame, test: Value, *arms: Callable[[], bool]) -> bool:
    if not isinstance(test, Number):
        return arms[0 if test else 1]()
    last = (node, *rest)[-1]

    def path(arm: Callable[[], bool]) -> bool:
        """At the end of a loop's body, the paths need not meet before the next trip."""
        goes_on = attempt(frame.t, arm)
        if goes_on and last in frame.liveness.ends_of_trips:
            frame.jumps[ast.Continue].jump(frame.t, frame.variables)
            return False
        return goes_on

    attempts = [partial(path, arm) for arm in arms]
    return branch(frame, test, attempts, assigned_in([node, *rest]), frame.liveness.after[last])


@statement_and_rest.register
def _if(node: ast.If, rest: Sequence[ast.stmt], frame: Frame) -> bool:
    return _by_test(node, rest, frame, node.test, node.body, node.orelse)


def _by_test(node: ast.stmt, rest: Sequence[ast.stmt], frame: Frame, test: ast.expr, *arms: Sequence[ast.stmt]) -> bool:
    paths = [partial(execute, [*arm, *rest], frame) for arm in arms]
    return _apart(node, rest, frame, outcome_of(test, frame), *paths)


@statement_and_rest.register
def _choice(node: ast.Assign | ast.Return, rest: Sequence[ast.stmt], frame: Frame) -> bool:
    assert isinstance(node.value, ast.IfExp)
    then, otherwise = copy.copy(node), copy.copy(node)
    then.value, otherwise.value = node.value.body, node.value.orelse
    return _by_test(node, rest, frame, node.value.test, [then], [otherwise])


def _by_first_trip(
    node: ast.For | ast.While, rest: Sequence[ast.stmt], frame: Frame, runs: Value, loop: Callable[[], bool]
) -> bool:
    without_trips = partial(execute, [*node.orelse, *rest], frame)
    return _apart(node, rest, frame, runs, lambda: loop() and execute(rest, frame), without_trips)


@statement_and_rest.register
def _for(node: ast.For, rest: Sequence[ast.stmt], frame: Frame) -> bool:
    iterable = iterable_of(node, frame)
    stream = iterable if isinstance(iterable, ParallelRanges) else stream_of(frame.t, iterable)
    if not isinstance(stream, Stream) or node in frame.t.strategy.periods:
        return for_loop(node, frame, stream) and execute(rest, frame)
    runs = comparison(frame.t, at_least(stream.range.length, 1))
    return _by_first_trip(node, rest, frame, runs, partial(running_for_loop, node, frame, stream))


@statement_and_rest.register
def _while(node: ast.While, rest: Sequence[ast.stmt], frame: Frame) -> bool:
    if node in frame.t.strategy.periods:
        body = partial(_in_periods, node, rest, frame, frame.t.strategy.periods[node])
        return gather(frame, "loop", body, assigned_in([node, *rest]), frame.liveness.after[(node, *rest)[-1]])
    runs = outcome_of(node.test, frame)
    return _by_first_trip(node, rest, frame, runs, partial(running_while_loop, node, frame))


@dataclass(kw_only=True)
class _WayOut(Target):
    """The end of a loop, where each path that leaves gets its own copy of `rest`, and then goes to `end`."""

    frame: Frame
    rest: Sequence[ast.stmt]
    jumps: dict[type[ast.stmt], Target]
    end: Target

    def jump(self, t: Tracer, variables: dict[str, Value]) -> None:
        with self.frame.jumping(self.jumps):
            if execute(self.rest, self.frame):
                self.end.jump(t, self.frame.variables)


def _in_periods(node: ast.While, rest: Sequence[ast.stmt], frame: Frame, period: int, end: Target) -> bool:
    """Several trips at a time, after which arrays that trade names are back in place."""
    t = frame.t
    by_break, by_test = (
        _WayOut(frame=frame, rest=own, jumps=frame.jumps, end=end) for own in (rest, [*node.orelse, *rest])
    )

    def leave() -> bool:
        by_test.jump(frame.t, frame.variables)
        return False

    def passes() -> bool:
        test = outcome_of(node.test, frame)
        return (
            branch(frame, test, [lambda: True, leave], [], frozenset()) if isinstance(test, Number) else test or leave()
        )

    def trips(_: Attempt) -> bool:
        return all(passes() and one_trip(node, frame, lambda: None, by_break) for _ in range(period))

    trace_loop(frame, node, lambda: Loop(condition=const(True), location=t.location), trips, None, end)
    return False
