"""One activation of a traced function, and the two walks over its syntax: `evaluate` and `execute`."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial, singledispatch
from types import CellType, FunctionType

from sdflow.errors import Location, Unsupported, describe
from sdflow.frontend.arrays.drafts import Draft
from sdflow.frontend.arrays.integers import members_of
from sdflow.frontend.arrays.values import Failure, Number, Value
from sdflow.frontend.python.cases import assigned, single
from sdflow.frontend.python.containers import assign_member, assign_outside
from sdflow.frontend.python.forms import Mismatch, hint_for
from sdflow.frontend.python.heap import UNBOUND, Cell
from sdflow.frontend.python.liveness import Liveness, assigned_in
from sdflow.frontend.python.mixed import Mixed, own_copy
from sdflow.frontend.python.modular import Term
from sdflow.frontend.python.number_forms import NumberForm
from sdflow.frontend.python.outside import MISSING
from sdflow.frontend.python.paths import Target, attempt
from sdflow.frontend.python.rolling import Collector
from sdflow.frontend.python.slots import Slot
from sdflow.frontend.python.source import Definition, SourceFile
from sdflow.frontend.python.strategy import Site
from sdflow.frontend.python.tracer import Handler, Raised, Tracer

REFUSED_SYNTAX: dict[type[ast.AST], tuple[str, str]] = {
    ast.TryStar: ("except*", "Use except."),
    ast.ClassDef: ("A class definition", "Define the class outside the function."),
    ast.Match: ("match", "Use if and elif."),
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
    unknown    the variables that a skipped statement would have assigned
    shared     the variables that inner functions assign
    handling   for each `except` around: the error's name, what may have been raised, and which of those was
    unreduced  how a variable was computed, if the next statement masks or reduces it
    """

    t: Tracer
    function: FunctionType
    file: SourceFile | None
    liveness: Liveness
    locals: frozenset[str]
    enclosing: Frame | None = None
    body: Draft | None = None
    first_argument: Value = None
    returns_views: bool = False
    variables: dict[str, Value] = field(default_factory=dict)
    slots: dict[str, Slot] = field(default_factory=dict)
    jumps: dict[type[ast.stmt], Target] = field(default_factory=dict)
    collectors: dict[ast.stmt, Collector] = field(default_factory=dict)
    unreduced: dict[str, Term] = field(default_factory=dict)
    unknown: set[str] = field(default_factory=set)
    shared: dict[str, Value] = field(default_factory=dict)
    handling: list[tuple[str | None, list[Raised], Value]] = field(default_factory=list)

    @property
    def site(self) -> Site | None:
        """The lists of sdflow's own functions have no place of their own, and stay lists."""
        return (*self.t.callers, self.t.location) if self.file else None

    def snapshot(self) -> dict[str, Value]:
        return self.variables | self.t.heap.snapshot()

    def restore(self, snapshot: dict[str, Value], since: int) -> None:
        """Stores that were made after `since` belong to one path, and stay as they are."""
        self.variables = {name: value for name, value in snapshot.items() if not isinstance(name, Cell)}
        self.t.heap.restore(snapshot, since)

    def remembered_jumps(self, *others: Target) -> Callable[[], None]:
        """A function that forgets the jumps out of here that are traced from now on."""
        places: list[Target | Handler] = [*self.jumps.values(), *others, *self.t.handlers]
        counts = [len(place.arrivals) for place in places]

        def forget() -> None:
            for place, count in zip(places, counts, strict=True):
                del place.arrivals[count:]

        return forget

    def put(self, name: str, value: Value) -> None:
        """Set a variable or a cell to what its slot holds."""
        if not isinstance(name, Cell):
            self.variables[name] = value
            return
        is_in_doubt = isinstance(value, Mixed) and any(case is UNBOUND for _, case in value.alternatives)
        if is_in_doubt and self.t.callers and id(name.store) not in self.t.heap.namespaces:
            cause = f"Whether the dict has the key {name.key!r} is decided as the program runs."
            raise Mismatch(cause, self.t.location, "Give it the key beforehand.")
        name.put(self.t.settle(value, str(name)))

    def lookup(self, name: str) -> Value:
        if name in self.liveness.globals:
            return self._global(name)
        value = assigned(
            self.t, (self.shared if name in self.liveness.shared else self.variables).get(name, UNBOUND), name
        )
        if value is not UNBOUND:
            return own_copy(value)
        if name in self.unknown:
            raise Skipped
        if name in self.locals:
            raise Failure(UnboundLocalError, f"the variable {name!r} has no value here")
        if self.enclosing:
            return self.enclosing.lookup(name)
        cell = self._closure_cell(name)
        if cell is None:
            return self._global(name)
        return own_copy(self.t.outside.read(cell, "cell_contents", partial(getattr, cell, "cell_contents"), name))

    def _closure_cell(self, name: str) -> CellType | None:
        return dict(zip(self.function.__code__.co_freevars, self.function.__closure__ or (), strict=True)).get(name)

    def _global(self, name: str) -> Value:
        names = self.function.__globals__
        read = partial(names.get, name, MISSING)
        value = self.t.outside.read(names, name, read) if self.file else read()
        if value is MISSING and (value := getattr(builtins, name, MISSING)) is MISSING:
            raise Failure(NameError, f"name {name!r} is not defined")
        return own_copy(assigned(self.t, value, name))

    def _assign_outer(self, name: str, value: Value) -> None:
        """`nonlocal`."""
        if name in self.liveness.shared:
            assign_member(self.t, self.shared, name, value)
        elif self.enclosing:
            self.enclosing._assign_outer(name, value)
        else:
            assign_outside(self.t, self._closure_cell(name), "cell_contents", value)

    def assign(self, name: str, value: Value) -> None:
        if name in self.liveness.globals:
            assign_outside(self.t, self.function.__globals__, name, value)
        elif name in self.liveness.nonlocals or name in self.liveness.shared:
            self._assign_outer(name, value)
        else:
            self._assign_own(name, value)

    def _assign_own(self, name: str, value: Value) -> None:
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
        is_split = node in t.strategy.splits
        if is_split:
            goes_on = attempt(t, partial(statement_and_rest, node, block[position:], frame))
        elif t.strategy.skipped and frame.file:
            goes_on = _or_skipped(node, frame)
        else:
            goes_on = attempt(t, partial(statement, node, frame))
        if is_split or not goes_on:
            break
    t.location, t.aliases.statement = outer
    return goes_on


class Skipped(Exception):
    """A statement needs the value of one that was refused."""


def _or_skipped(node: ast.stmt, frame: Frame) -> bool:
    """Trace a statement only to find refusals. If it is skipped, the blocks inside it are still looked at."""
    t, blocks = frame.t, [getattr(node, part, []) for part in ("body", "orelse")]
    blocks = [] if isinstance(node, ast.FunctionDef | ast.ClassDef) else blocks
    last = max(blocks[0][0].lineno - 1, node.lineno) if any(blocks) else node.end_lineno or node.lineno
    assert frame.file is not None
    if t.strategy.skipped.isdisjoint((frame.file.name, line) for line in range(node.lineno, last + 1)):
        with suppress(Skipped, Failure):
            return attempt(t, partial(statement, node, frame))
    frame.unknown.update(assigned_in([node]), ["return"] * isinstance(node, ast.Return))
    with frame.jumping({kind: Target() for kind in (ast.Break, ast.Continue, ast.Return)}):
        for block in blocks:
            execute(block, frame)
    return True


def as_error(failure: Failure, location: Location | None) -> Exception:
    """What the user gets: NumPy's own exception, with their line."""
    public = next(base for base in failure.error.__mro__ if not base.__module__.startswith("numpy._"))
    exception: Exception = public(describe(failure.message, location))
    return exception
