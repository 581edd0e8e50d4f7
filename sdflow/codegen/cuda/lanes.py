"""How indices and addresses change from one lane of a vector map to the next."""

from __future__ import annotations

from collections.abc import Sequence

from sdflow.analysis.gpu.parts import Part
from sdflow.codegen.cuda.cursor import WIDEST_ACCESS, Cursor, Place
from sdflow.codegen.indices import derivations_in, guards, resolved, simplified
from sdflow.ir import Derivation, Fuse, Search
from sdflow.symbolic import ZERO, Condition, Expr, Func, equal, expr, sym, total
from sdflow.symbolic.expr import Atom


class Lanes:
    """`steps` says how much each index of the map grows a lane; None where that is irregular."""

    def __init__(self, here: Cursor, part: Part) -> None:
        self._facts = here.facts
        self._derivations = derivations_in(part.map)
        self.axis, self.count = part.params[-1], part.lengths[-1].offset
        self.steps: dict[str, int | None] = {self.axis.name: self.axis.range.step.constant}
        for derivation in part.map.derived:
            self.steps |= zip((axis.name for axis in derivation.axes), self._steps_of(derivation), strict=True)
        self.steps |= dict.fromkeys(part.names - self.steps.keys() - {axis.name for axis in part.params})
        self.guards = [guard for derivation in part.map.derived for guard in guards(derivation)]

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

    @property
    def are_regular(self) -> bool:
        return all(self.step(guard.value) is not None for guard in self.guards)

    def all_pass(self) -> list[Condition]:
        worst = (guard.value + min(self.step(guard.value) or 0, 0) * (self.count - 1) for guard in self.guards)
        return [Condition(value, ">=") for value in worst]

    @property
    def pass_together(self) -> bool:
        """Whether no guard can part the lanes."""
        steps = [(guard.value, self.step(guard.value)) for guard in self.guards]
        return all(step == 0 or (step in (1, -1) and self.divides(self.count, g + (step == -1))) for g, step in steps)

    # ---- Addresses ----

    def width(self, place: Place, indices: tuple[Expr, ...]) -> int:
        """How many neighbouring elements one access can move."""
        itemsize = place.dtype.itemsize
        if place.offset is None or itemsize & (itemsize - 1):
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
