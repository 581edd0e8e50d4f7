"""`raise`, `assert` and `try`. An error that a handler catches is a jump to that handler."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.tracer import RUN_TIME_ERRORS
from sdflow.frontend.arrays.values import Failure, Limitation, Number, Value, as_number
from sdflow.frontend.python.expressions import outcome_of
from sdflow.frontend.python.frames import Frame, evaluate, execute, statement
from sdflow.frontend.python.heap import UNBOUND
from sdflow.frontend.python.joining import gather
from sdflow.frontend.python.liveness import assigned_in
from sdflow.frontend.python.paths import Target, Unreachable, attempt
from sdflow.frontend.python.tracer import Handler, Raised
from sdflow.ir import op

CAUGHT = "except"
"""The variable that says which of a handler's errors was raised. No variable of the user's can have this name."""


@statement.register
def _assert(node: ast.Assert, frame: Frame) -> bool:
    t, test = frame.t, outcome_of(node.test, frame)
    message = _text(node.msg) if node.msg else f"assert {ast.unparse(node.test)}"
    if test is False:
        raise Failure(AssertionError, message)
    if isinstance(test, Number):
        with t.when(~test.tree):
            t.raise_error(AssertionError, message)
        t.draft.context = t.context.assuming(test.holds)
    return True


@statement.register
def _raise(node: ast.Raise, frame: Frame) -> bool:
    t = frame.t
    if frame.handling and (node.exc is None or getattr(node.exc, "id", "") == frame.handling[-1][0]):
        return _raise_again(frame, *frame.handling[-1][1:])
    made = node.exc if isinstance(node.exc, ast.Call) else None
    error = evaluate(made.func if made else node.exc, frame) if node.exc else None
    message = _text(made.args[0]) if made and made.args else ""
    message = Limitation(message) if frame.file is None and message.startswith("compiled code") else message
    if error is NotImplementedError and frame.file is None:
        raise Unsupported(message, t.location, "Compute this outside the function.")
    if not (isinstance(error, type) and issubclass(error, Exception)):
        raise Unsupported("Compiled code cannot raise this.", t.location, 'Write raise ValueError("...").')
    if t.draft.conditional and not t.can_raise(error):
        t.strategy.return_errors()
        names = ", ".join(error.__name__ for error in RUN_TIME_ERRORS)
        raise Unsupported("A graph cannot raise this.", t.location, f"Raise one of {names}.")
    raise Failure(error, message)


def _text(node: ast.expr) -> str:
    """A message. One that is computed is given as it is written."""
    return str(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)


def _raise_again(frame: Frame, raised: list[Raised], position: Value) -> bool:
    for at, (error, message, frame.t.location) in enumerate(raised):
        if at + 1 == len(raised):
            raise Failure(error, message)
        with frame.t.when(op("equal", as_number(position).tree, at)):
            frame.t.raise_error(error, message)
    return False


def handler_for(frame: Frame, errors: tuple[type, ...], target: Target, *, is_lenient: bool = False) -> Handler:
    def jump(position: int) -> None:
        target.jump(frame.t, frame.variables | {CAUGHT: position})

    return Handler(errors, target.arrivals, jump, frame.t.aliases.tick(), is_lenient)


@statement.register
def _try(node: ast.Try, frame: Frame) -> bool:
    t, assigned = frame.t, assigned_in([node])
    if node.finalbody:
        raise Unsupported("finally cannot be compiled.", t.location, "Put the try round the call.")

    def protected(handlers: list[Handler], end: Target) -> bool:
        """The body, inside one region for each handler. Leaving such a region leads to its handler."""
        if len(handlers) == len(node.handlers):
            t.draft.conditional = True  # so that an error which is sure to come is a jump too
            with t.catching(handlers):
                goes_on = execute(node.body, frame)
            goes_on = goes_on and execute(node.orelse, frame)
        else:
            clause, own = node.handlers[len(handlers)], list[Handler]()

            def inner(target: Target) -> bool:
                own.append(handler_for(frame, _errors_of(clause, frame), target))
                return protected(handlers + own, end)

            is_caught = gather(frame, "attempt", inner, [*assigned, CAUGHT], frame.liveness.head[clause] | {CAUGHT})
            goes_on = is_caught and _handle(clause, frame, own[0].raised)
        if goes_on:
            end.jump(t, frame.variables)
        return False

    return gather(frame, "try", partial(protected, []), assigned, frame.liveness.after[node])


def _errors_of(clause: ast.ExceptHandler, frame: Frame) -> tuple[type, ...]:
    errors = evaluate(clause.type, frame) if clause.type else BaseException
    errors = errors if isinstance(errors, tuple) else (errors,)
    if not all(isinstance(error, type) and issubclass(error, BaseException) for error in errors):
        raise Failure(TypeError, "catching classes that do not inherit from BaseException is not allowed")
    return tuple(errors)


def _handle(clause: ast.ExceptHandler, frame: Frame, raised: list[Raised]) -> bool:
    parts = [part for step in clause.body for part in ast.walk(step)]
    again = {id(side) for part in parts if isinstance(part, ast.Raise) for side in (part.exc, part.cause)}
    if any(isinstance(part, ast.Name) and part.id == clause.name and id(part) not in again for part in parts):
        if len({(one.error, one.message) for one in raised}) > 1:
            cause = f"{clause.name!r} may be one of several errors, so compiled code can only raise it again."
            raise Unsupported(cause, frame.t.location, "Give each error a handler of its own.")
        frame.variables[str(clause.name)] = raised[0].error(raised[0].message)
    frame.handling.append((clause.name, raised, frame.variables.pop(CAUGHT)))
    try:
        goes_on = execute(clause.body, frame)
    finally:
        frame.handling.pop()
    frame.variables |= {clause.name: UNBOUND} if clause.name else {}
    return goes_on


def with_errors_returned(frame: Frame, run: Callable[[], Value]) -> tuple[Value, Value, list[Raised]]:
    """Trace a whole program so that it ends normally even if it raises, since its changes are still to be returned.

    Gives its value, the position of its error or -1, and the errors.
    """
    t, handlers = frame.t, list[Handler]()

    def body(end: Target) -> bool:
        handlers.append(handler_for(frame, (Exception,), end, is_lenient=True))
        t.draft.conditional = True
        with t.catching(handlers):
            return attempt(t, returns)

    def returns() -> bool:
        frame.variables = {"return": t.settle(run(), "result"), CAUGHT: -1}
        return True

    if not gather(frame, "program", body, ["return", CAUGHT], frozenset(["return", CAUGHT])):
        raise Unreachable
    return frame.variables.get("return", UNBOUND), frame.variables[CAUGHT], handlers[0].raised
