"""One activation of a traced function, and the two walks over its syntax: `evaluate` and `execute`."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial, singledispatch
from types import FunctionType
from typing import TYPE_CHECKING

from sdflow.errors import Location, Unsupported, describe
from sdflow.frontend.arrays.drafts import Draft
from sdflow.frontend.arrays.integers import members_of
from sdflow.frontend.arrays.tracer import RUN_TIME_ERRORS, Tracer
from sdflow.frontend.arrays.values import Failure, Number, Value
from sdflow.frontend.python.forms import UNBOUND, Maybe, NumberForm, hint_for
from sdflow.frontend.python.liveness import Liveness
from sdflow.frontend.python.outside import MISSING
from sdflow.frontend.python.slots import Slot
from sdflow.frontend.python.source import Definition, SourceFile

if TYPE_CHECKING:
    from sdflow.frontend.python.joining import Target

REFUSED_SYNTAX: dict[type[ast.AST], tuple[str, str]] = {
    ast.Try: ("try", "Test for the condition with if, or catch the error around the call."),
    ast.Global: ("Assigning a global", "Return the value, or keep it in an array."),
    ast.Nonlocal: ("nonlocal", "Return the value, or keep it in an array."),
    ast.ClassDef: ("A class definition", "Define the class outside the function."),
    ast.Match: ("match", "Use if and elif."),
    ast.JoinedStr: ("An f-string", "Format the results after the call."),
    ast.Yield: ("yield", "Fill an array, or return a tuple."),
    ast.YieldFrom: ("yield", "Fill an array, or return a tuple."),
    ast.Set: ("A set", "Use a tuple, or an array of flags."),
    ast.SetComp: ("A set", "Use a tuple, or an array of flags."),
}


@dataclass(eq=False)
class Frame:
    """`file` is None in sdflow's own composite functions, whose statements count as the line that called them.

    slots  the variables that loops carry in 0-d tensors, which assignments write straight to
    jumps  where `return`, `break` and `continue` lead
    """

    t: Tracer
    function: FunctionType
    file: SourceFile | None
    liveness: Liveness
    locals: frozenset[str]
    enclosing: Frame | None = None
    body: Draft | None = None
    variables: dict[str, Value] = field(default_factory=dict)
    slots: dict[str, Slot] = field(default_factory=dict)
    jumps: dict[type[ast.stmt], Target] = field(default_factory=dict)

    def lookup(self, name: str) -> Value:
        value = self.variables.get(name, UNBOUND)
        if isinstance(value, Maybe):
            value = value.unwrapped(self.t, name)
        if value is not UNBOUND:
            return replace(value) if isinstance(value, Number) else value
        if name in self.locals:
            raise Failure(UnboundLocalError, f"the variable {name!r} has no value here")
        value = self.enclosing.lookup(name) if self.enclosing else self._outside(name)
        if value is MISSING:
            raise Failure(NameError, f"name {name!r} is not defined")
        return value

    def _outside(self, name: str) -> Value:
        cells = dict(zip(self.function.__code__.co_freevars, self.function.__closure__ or (), strict=True))
        if name in cells:
            cell = cells[name]
            return self.t.outside.read(cell, name, partial(getattr, cell, "cell_contents"))
        names = self.function.__globals__
        read = partial(names.get, name, MISSING)
        value = self.t.outside.read(names, name, read) if self.file else read()
        return getattr(builtins, name, MISSING) if value is MISSING else value

    def assign(self, name: str, value: Value) -> None:
        slot = self.slots.get(name)
        if slot is not None and isinstance(value, Number) and value.index is None and _has_type(slot, value):
            if not slot.holds(value):
                slot.fill(self.t, value)
            self.variables[name] = slot.value(self.t)
        else:
            self.variables[name] = self.t.settle(value, hint_for(name))

    def location(self, node: ast.expr | ast.stmt) -> Location | None:
        return self.file.location(node) if self.file else self.t.location

    @contextmanager
    def jumping(self, jumps: dict[type[ast.stmt], Target]) -> Iterator[None]:
        outer, self.jumps = self.jumps, self.jumps | jumps
        try:
            yield
        finally:
            self.jumps = outer


def _has_type(slot: Slot, number: Number) -> bool:
    return isinstance(slot.form, NumberForm) and (slot.form.dtype, slot.form.weak) == (number.dtype, number.weak)


@dataclass(frozen=True, eq=False)
class Closure:
    """A function or lambda that is defined in traced code."""

    definition: Definition
    frame: Frame
    defaults: dict[str, Value]


def unsupported(node: ast.AST, frame: Frame) -> Unsupported:
    what, remedy = REFUSED_SYNTAX.get(type(node), (f"Python's {type(node).__name__}", "Do this outside the function."))
    return Unsupported(f"{what} cannot be compiled.", frame.t.location, remedy)


@singledispatch
def expression(node: ast.expr, frame: Frame) -> Value:
    """The value of one kind of expression."""
    raise unsupported(node, frame)


@singledispatch
def statement(node: ast.stmt, frame: Frame) -> bool:
    """Trace one kind of statement, and say whether the next one can be reached."""
    raise unsupported(node, frame)


@singledispatch
def statement_and_rest(node: ast.stmt, rest: Sequence[ast.stmt], frame: Frame) -> bool:
    """Trace a statement, with a copy of the rest of its block on each path through it."""
    raise NotImplementedError


def evaluate(node: ast.expr, frame: Frame) -> Value:
    t = frame.t
    outer, t.location = t.location, frame.location(node)
    value = expression(node, frame)
    t.location = outer
    return value


def evaluate_all(nodes: Sequence[ast.expr], frame: Frame) -> list[Value]:
    """Values from left to right, with `*x` spread out. Earlier ones are held, in case a later one has effects."""
    values: list[Value] = []
    with frame.t.holding(values):
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += members_of(frame.t, evaluate(node.value, frame))
            else:
                values.append(evaluate(node, frame))
    return values


class Unreachable(Exception):
    """An expression has no value, since every path through it raises."""


def attempt(frame: Frame, step: Callable[[], bool]) -> bool:
    """Trace a step, and say whether its end is reached. An error on a path that may not be taken joins the graph."""
    t = frame.t
    try:
        return step()
    except Failure as failure:
        if not t.draft.conditional or failure.error not in RUN_TIME_ERRORS:
            raise
        t.fail(failure.error, failure.message)
        for draft in t.draft.path():
            draft.conditional = True  # a later error must not overtake this one
    except Unreachable:
        pass
    return False


def execute(block: Sequence[ast.stmt], frame: Frame) -> bool:
    """Trace statements, and say whether their end can be reached."""
    t, goes_on = frame.t, True
    outer = t.location, t.aliases.statement
    for position, node in enumerate(block, 1):
        t.location, t.aliases.statement = frame.location(node), node
        if node in t.strategy.splits:
            goes_on = attempt(frame, partial(statement_and_rest, node, block[position:], frame))
            break
        if not (goes_on := attempt(frame, partial(statement, node, frame))):
            break
    t.location, t.aliases.statement = outer
    return goes_on


def as_error(failure: Failure, location: Location | None) -> Exception:
    """What the user gets: NumPy's own exception, with their line."""
    public = next(base for base in failure.error.__mro__ if not base.__module__.startswith("numpy._"))
    exception: Exception = public(describe(failure.message, location))
    return exception
