"""How indices and addresses change from one lane of a vector map to the next."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property

from sdflow.analysis.gpu.parts import Part
from sdflow.codegen.cuda import scopes
from sdflow.codegen.cuda.cursor import WIDEST_ACCESS, Cursor, Place, Variable
from sdflow.codegen.spelling import Tightness
from sdflow.ir import Binding, Derivation, Fuse, Schedule, Search, Storage
from sdflow.lowering.indices import derivations_in, resolved, simplified
from sdflow.symbolic import ZERO, Condition, Expr, Func, at_least, equal, expr, sym, total
from sdflow.symbolic.expr import Atom


class Lanes:
    """`steps` says how much each index of the map grows a lane; None where that is irregular."""

    @classmethod
    def of(cls, part: Part) -> Lanes | None:
        """None unless the map is a vector whose guards can be tested for all lanes at once."""
        if part.schedule != Schedule.VECTOR or len(part.params) != 1 or part.params[0].range.step != 1:
            return None
        lanes = cls(part)
        return lanes if all(lanes.step(guard.value) is not None for guard in lanes.guards) else None

    def __init__(self, part: Part) -> None:
        self.part, self._facts = part, part.facts_outside
        self._derivations = derivations_in(part.map)
        self.axis, self.count = part.params[-1], part.lengths[-1].offset
        self.position = self.axis.index - self.axis.range.start
        self.steps: dict[str, int | None] = {self.axis.name: self.axis.range.step.constant}
        for derivation in part.map.derived:
            self.steps |= zip((axis.name for axis in derivation.axes), self._steps_of(derivation), strict=True)
        self.steps |= dict.fromkeys(part.names - self.steps.keys() - {axis.name for axis in part.params})
        self.guards = scopes.open_guards(part)

    def sharing(self, bindings: Sequence[Binding]) -> Lanes:
        """The same lanes for a reader that binds these once for all of them, if they all get the same values."""
        shared = copy.copy(self)
        if self.pass_together and all(self.steps.get(name, 0) == 0 for b in bindings for name in b.symbols):
            shared.steps = self.steps | {binding.name: 0 for binding in bindings}
        return shared

    def _steps_of(self, derivation: Derivation) -> Sequence[int | None]:
        if isinstance(derivation, Search):
            return [None]
        if isinstance(derivation, Fuse) and len(derivation.axes) > 1 and self.steps.get(derivation.source, 0) == 1:
            last = derivation.axes[-1]
            source = sym(derivation.source)
            if self.divides(self.count, source) and self.divides(self.count, last.length):
                return [0] * (len(derivation.axes) - 1) + [last.range.step.constant]
        return [self.step(value) for value in derivation.values]

    def step(self, value: Expr) -> int | None:
        growth = 0
        for name in value.symbols:
            step = self.steps.get(name, 0)
            slope = value.coefficient(name) if step else None
            if step != 0 and (step is None or slope is None or not slope.is_constant):
                return None
            growth += (step or 0) * (slope.offset if slope else 0)
        return growth

    # ---- Guards, in terms of the first lane ----

    def cuts(self) -> list[tuple[Condition, Condition]]:
        """For each guard, that some lane passes it, and that every lane does."""
        reaches = ((guard.value, (self.step(guard.value) or 0) * (self.count - 1)) for guard in self.guards)
        return [(at_least(value + max(reach, 0), 0), at_least(value + min(reach, 0), 0)) for value, reach in reaches]

    def some_pass(self) -> list[Condition]:
        return [some for some, _ in self.cuts()]

    def all_pass(self) -> list[Condition]:
        return [every for _, every in self.cuts()]

    @property
    def pass_together(self) -> bool:
        """Whether no guard can part the lanes."""
        steps = [(guard.value, self.step(guard.value)) for guard in self.guards]
        return all(step == 0 or (step in (1, -1) and self.divides(self.count, g + (step == -1))) for g, step in steps)

    # ---- Addresses ----

    def width(self, place: Place, indices: tuple[Expr, ...]) -> int:
        """How many neighbouring elements one access can move."""
        itemsize = place.dtype.itemsize
        if place.offset is None or place.storage == Storage.REGISTER or itemsize & (itemsize - 1):
            return 1
        offset = place.offset(indices)
        if self.step(simplified(offset, self._derivations)) != 1:
            return 1
        width = min(min(place.alignment, WIDEST_ACCESS) // itemsize, self.count & -self.count)
        while width > 1 and not self.divides(width, offset):
            width //= 2
        return max(width, 1)

    def divides(self, number: int, value: Expr) -> bool:
        """Whether the first lane's value is a multiple of a number."""
        first = resolved(value, self._derivations).substitute({self.axis.name: self.axis.range.start})
        return self._is_multiple(first, number)

    def _is_multiple(self, value: Expr, number: int) -> bool:
        rest = self._residue(value, number)
        return rest == 0 or (not rest.is_constant and self._facts.proves(equal(rest % number, 0)))

    def _residue(self, value: Expr, number: int) -> Expr:
        """A simpler value with the same remainder."""
        terms = []
        for atoms, factor in value.terms:
            term = expr(factor % number)
            for atom in atoms if term != 0 else ():
                term *= self._atom_residue(atom, number, alone=len(atoms) == 1)
            terms.append(term)
        return Expr({atoms: factor % number for atoms, factor in total(terms).terms})

    def _atom_residue(self, atom: Atom, number: int, *, alone: bool) -> Expr:
        value = Expr({(atom,): 1})
        if isinstance(atom, Func) and atom.kind == "mod" and self._is_multiple(atom.args[1], number):
            return self._residue(atom.args[0], number)
        return ZERO if not alone and self._facts.proves(equal(value % number, 0)) else value


class FirstLane:
    """Declares the first lane's indices under other names. At `cursor` the map's own names stand for them."""

    def __init__(self, here: Cursor, lanes: Lanes) -> None:
        self.lanes, part = lanes, lanes.part
        self._aliases = {lanes.axis.name: lanes.axis.range.start}
        for derivation in part.map.derived:
            values = () if isinstance(derivation, Search) else derivation.values
            for axis, value in zip(derivation.axes, values, strict=False):
                if value.symbols & part.names <= self._aliases.keys():
                    here, self._aliases[axis.name] = here.let(f"first_{axis.name}", value.substitute(self._aliases))
        self.outside = here
        self.cursor = self._renamed(here)

    def _renamed(self, here: Cursor) -> Cursor:
        for name, alias in self._aliases.items():
            text = here.index(alias).binding(Tightness.ATOM)
            here = here.knowing(name, Variable(text, here.interval(alias)))
        return scopes.in_scope(here, self.lanes.part)

    @cached_property
    def _passed(self) -> Cursor:
        here, part = self.outside, self.lanes.part
        for axis in part.map.axes:
            alias = self._aliases.get(axis.name, ZERO).name or ""
            if alias in here.variables and not axis.range.symbols & part.names:
                variable = here.variables[alias]
                here = here.knowing(alias, Variable(variable.text, variable.values.meet(scopes.values_in(here, axis))))
        return here

    @cached_property
    def in_range(self) -> Cursor:
        """`cursor`, once the guards have passed."""
        return self._renamed(self._passed)

    @contextmanager
    def each_lane(self, *, searching: bool) -> Iterator[tuple[Cursor, Expr]]:
        """The lanes of a chunk that is all in range. Stepping from the first lane's indices saves their divisions."""
        lanes, part = self.lanes, self.lanes.part
        with scopes.in_order(self._passed, part, "unroll") as here, ExitStack() as found:
            for derivation in part.map.derived:
                steps = [lanes.steps[axis.name] for axis in derivation.axes]
                if isinstance(derivation, Search):
                    here = found.enter_context(scopes.search(here, part, derivation)) if searching else here
                elif None in steps or any(axis.name not in self._aliases for axis in derivation.axes):
                    here = scopes.derive(here, derivation)
                else:
                    for axis, step in zip(derivation.axes, steps, strict=True):
                        here = scopes.define_axis(here, axis, self._aliases[axis.name] + lanes.position * (step or 0))
            yield scopes.in_scope(here, part), lanes.position
