"""One activation of a traced function, and the two walks over its syntax: `evaluate` and `execute`."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial, singledispatch
from types import FunctionType

from sdflow.errors import Location, Unsupported, describe
from sdflow.frontend.arrays.drafts import Draft
from sdflow.frontend.arrays.integers import members_of
from sdflow.frontend.arrays.values import Failure, Number, Value
from sdflow.frontend.python.cases import assigned, single
from sdflow.frontend.python.forms import UNBOUND, hint_for
from sdflow.frontend.python.liveness import Liveness
from sdflow.frontend.python.mixed import Mixed, own_copy
from sdflow.frontend.python.modular import Term
from sdflow.frontend.python.number_forms import NumberForm
from sdflow.frontend.python.outside import MISSING
from sdflow.frontend.python.paths import Target, attempt
from sdflow.frontend.python.rolling import Collector
from sdflow.frontend.python.slots import Slot
from sdflow.frontend.python.source import Definition, SourceFile
from sdflow.frontend.python.tracer import Tracer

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

    slots      the variables that loops carry in 0-d tensors, which assignments write straight to
    jumps      where `return`, `break` and `continue` lead
    collectors what stands in for the `append` of some statements, in a loop over a list
    unreduced  how a variable was computed, if the next statement masks or reduces it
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
    collectors: dict[ast.stmt, Collector] = field(default_factory=dict)
    unreduced: dict[str, Term] = field(default_factory=dict)

    def lookup(self, name: str) -> Value:
        value = assigned(self.t, self.variables.get(name, UNBOUND), name)
        if value is not UNBOUND:
            return own_copy(value)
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
        t, place = self.t, self.slots[name].number if name in self.slots else None
        number = value.shared if isinstance(value, Mixed) else value
        if place is None or not isinstance(number, Number) or number.index is not None or number.dtype != place.dtype:
            self.variables[name] = t.settle(value, hint_for(name))
            return
        if isinstance(value, Mixed):
            t.settle(value.alternatives, f"{hint_for(name)}_tag")
        if number.tree != place[()]:
            t.assign(place[()], number.tree)
        stored = NumberForm.of(number).number(place[()])
        self.variables[name] = replace(value, shared=stored) if isinstance(value, Mixed) else stored

    def location(self, node: ast.expr | ast.stmt) -> Location | None:
        return self.file.location(node) if self.file else self.t.location

    @contextmanager
    def jumping(self, jumps: dict[type[ast.stmt], Target]) -> Iterator[None]:
        outer, self.jumps = self.jumps, self.jumps | jumps
        try:
            yield
        finally:
            self.jumps = outer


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
                values += members_of(frame.t, single(frame.t, evaluate(node.value, frame)))
            else:
                values.append(evaluate(node, frame))
    return values


def execute(block: Sequence[ast.stmt], frame: Frame) -> bool:
    """Trace statements, and say whether their end can be reached."""
    t, goes_on = frame.t, True
    outer = t.location, t.aliases.statement
    for position, node in enumerate(block, 1):
        t.location, t.aliases.statement = frame.location(node), node
        if node in t.strategy.splits:
            goes_on = attempt(t, partial(statement_and_rest, node, block[position:], frame))
            break
        if not (goes_on := attempt(t, partial(statement, node, frame))):
            break
    t.location, t.aliases.statement = outer
    return goes_on


def as_error(failure: Failure, location: Location | None) -> Exception:
    """What the user gets: NumPy's own exception, with their line."""
    public = next(base for base in failure.error.__mro__ if not base.__module__.startswith("numpy._"))
    exception: Exception = public(describe(failure.message, location))
    return exception
