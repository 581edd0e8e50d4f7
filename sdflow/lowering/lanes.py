"""How indices change from one lane of a vector map to the next, on a CPU and in a GPU's thread alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sdflow.ir import Axis, Derivation, Element, Fuse, Map
from sdflow.lowering.indices import derivations_in, resolved
from sdflow.symbolic import Expr, Range, product, sym
from sdflow.symbolic.estimates import of_atom
from sdflow.symbolic.expr import Atom, call, total


@dataclass(frozen=True)
class Lanes:
    """The last parameter of `map` counts the lanes.

    irregular    the symbols that differ between lanes by no rule, such as indices read from data
    within_rows  the fused indices of which only the last one changes among the lanes that run together
    """

    map: Map
    irregular: frozenset[str] = frozenset()
    within_rows: tuple[Fuse, ...] = ()

    @property
    def axis(self) -> Axis:
        return self.map.params[-1]

    def derivations(self, scope: Element) -> Sequence[Derivation]:
        """Those that are defined in a scope and that may depend on the lane."""
        if scope is not self.map and self.map not in scope.ancestors():
            return ()
        return derivations_in(scope)[len(derivations_in(self.map)) - len(self.map.derived) :]

    def slope(self, value: Expr, scope: Element) -> Expr | None:
        """How much an expression grows from one lane to the next, if that is the same for all."""
        for derivation in reversed(self.derivations(scope)):
            if isinstance(derivation, Fuse) and derivation in self.within_rows:
                last = derivation.axes[-1]
                value = value.substitute({last.name: last.index + last.range.step * sym(derivation.source)})
            else:
                value = resolved(value, [derivation])
        if value.symbols & self.irregular:
            return None
        slope = value.coefficient(self.axis.name)
        slope = self._past_divisions(value).coefficient(self.axis.name) if slope is None else slope
        return slope if slope is None else slope * self.axis.range.step

    def _past_divisions(self, value: Expr) -> Expr:
        """The same, where lanes that start at a multiple of their number all have one quotient by another multiple."""
        lane, count = self.axis.index, self.axis.length.constant or 0
        if count < 1 or self.axis.range != Range.of(count):
            return value

        def moved(atom: Atom) -> Expr:
            if isinstance(atom, str):
                return of_atom(atom)
            first, *others = args = [self._past_divisions(arg) for arg in atom.args]
            start, divisor = first - lane, (others[0].constant or 0) if atom.kind in ("floordiv", "mod") else 0
            if divisor > 0 and divisor % count == 0 and start % count == 0 and self.axis.name not in start.symbols:
                return start // divisor if atom.kind == "floordiv" else lane + start % divisor
            return call(atom.kind, args)

        return total(product(map(moved, atoms)) * factor for atoms, factor in value.terms)
