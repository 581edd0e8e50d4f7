"""How indices change from one lane of a vector map to the next, on a CPU and in a GPU's thread alike."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from sdflow.ir import Axis, Derivation, Element, Fuse, Map
from sdflow.lowering.indices import derivations_in, resolved
from sdflow.symbolic import Expr, sym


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
        slope = None if value.symbols & self.irregular else value.coefficient(self.axis.name)
        return slope if slope is None else slope * self.axis.range.step
