"""The lanes of a vector map in one thread of a GPU: which of them pass its guards, and how wide an access can be."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sdflow.analysis import facts_at
from sdflow.analysis.gpu.parts import Part
from sdflow.ir import Binding, Fuse, Schedule, Search, Storage
from sdflow.lowering.gpu.placement import WIDEST_ACCESS, TensorPlacement
from sdflow.lowering.gpu.tails import tail_guards
from sdflow.lowering.indices import derivations_in, resolved
from sdflow.lowering.lanes import Lanes
from sdflow.symbolic import ZERO, Condition, Expr, Func, at_least, equal, expr, sym, total
from sdflow.symbolic.expr import Atom


@dataclass(frozen=True)
class ThreadLanes(Lanes):
    """One run of the map, of `count` lanes, is a chunk."""

    count: int = 1

    @classmethod
    def of(cls, part: Part) -> ThreadLanes | None:
        """None unless the map is a vector whose guards can be tested for all lanes at once."""
        if part.schedule != Schedule.VECTOR or len(part.params) != 1 or part.params[0].range.step != 1:
            return None
        searched = {each.axis.name for each in part.map.derived if isinstance(each, Search)}
        irregular = part.names - {axis.name for axis in part.map.axes} | searched
        lanes = cls(part.map, irregular, count=part.lengths[-1].offset)
        for fuse in part.map.derived:
            if isinstance(fuse, Fuse) and len(fuse.axes) > 1 and lanes._stay_within_rows(fuse):
                lanes = replace(lanes, within_rows=(*lanes.within_rows, fuse))
        return lanes if all(lanes.step(guard.value) is not None for guard in lanes.guards) else None

    def _stay_within_rows(self, fuse: Fuse) -> bool:
        position, row = sym(fuse.source), fuse.axes[-1].length
        return self.step(position) == 1 and self.divides(self.count, position) and self.divides(self.count, row)

    @property
    def position(self) -> Expr:
        return self.axis.index - self.axis.range.start

    @property
    def guards(self) -> tuple[Condition, ...]:
        return tail_guards(self.map).tested

    def step(self, value: Expr) -> int | None:
        """The slope of a value in the map's own body, if that is a constant."""
        slope = self.slope(value, self.map)
        return None if slope is None else slope.constant

    def sharing(self, bindings: Sequence[Binding]) -> ThreadLanes:
        """The same lanes for a reader that binds these once for all of them, if they all get the same values."""
        if bindings and self.pass_together and all(self.step(sym(name)) == 0 for b in bindings for name in b.symbols):
            return replace(self, irregular=self.irregular.difference(binding.name for binding in bindings))
        return self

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

    def width(self, place: TensorPlacement, indices: tuple[Expr, ...]) -> int:
        """How many neighbouring elements one access can move."""
        itemsize = place.dtype.itemsize
        if place.offset is None or place.storage == Storage.REGISTER or itemsize & (itemsize - 1):
            return 1
        offset = place.offset(indices)
        if self.step(offset) != 1:
            return 1
        width = min(min(place.alignment, WIDEST_ACCESS) // itemsize, self.count & -self.count)
        while width > 1 and not self.divides(width, offset):
            width //= 2
        return max(width, 1)

    def divides(self, number: int, value: Expr) -> bool:
        """Whether the first lane's value is a multiple of a number."""
        first = resolved(value, derivations_in(self.map)).substitute({self.axis.name: self.axis.range.start})
        return self._is_multiple(first, number)

    def _is_multiple(self, value: Expr, number: int) -> bool:
        rest = self._residue(value, number)
        return rest == 0 or (not rest.is_constant and facts_at(self.map).proves(equal(rest % number, 0)))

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
        return ZERO if not alone and facts_at(self.map).proves(equal(value % number, 0)) else value
