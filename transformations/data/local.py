"""What CacheLocally and AccumulateLocally have in common: which tensor, and which window on it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from sdflow.errors import Refusal
from sdflow.ir import Graph, Loop, Map, Split, Storage, Uses, title
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import is_structured, schedules_stay_legal, stays_valid
from sdflow.transformations.data.box import Box
from sdflow.transformations.data.sweep import SweepWindow
from sdflow.transformations.data.uses import Use
from sdflow.transformations.data.window import Window


@dataclass(frozen=True)
class Localizing(Transformation[Map | Loop]):
    """Gives each iteration of a map or loop a tensor that stands in for part of an outer one."""

    tensor: str = ""
    storage: Storage = Storage.REGISTER
    indexed_by: Literal["box", "sweep"] | None = None

    @abstractmethod
    def candidates(self, uses: Uses) -> frozenset[str]:
        """The tensors that this is for."""

    def sites(self, graph: Graph) -> Iterable[Map | Loop]:
        return [scope for scope in graph.walk() if isinstance(scope, Map | Loop) and self.target(scope)]

    def target(self, site: Map | Loop) -> str:
        """The tensor that was named, or else the first candidate; empty if there is none."""
        return next((name for name in self._choices(site) if self.tensor in ("", name)), "")

    def _choices(self, site: Map | Loop) -> list[str]:
        return sorted(self.candidates(site.body.uses).difference(site.tensors))

    def has_target(self, site: Map | Loop, verb: str) -> Refusal | None:
        name = self.target(site)
        if not name:
            reason = f"the body of {title(site)} does not {verb} an outer tensor {self.tensor}".strip() + "."
            known = ", ".join(self._choices(site))
            return Refusal(reason, remedy=f"Choose one of {known}." if known else "")
        if site.tensor(name).symbols & site.body.uses.assigned:
            return Refusal(f"{name} changes its shape inside {title(site)}.")
        return is_structured(site)

    def window(self, site: Map | Loop, uses: Sequence[Use]) -> Window:
        tensor = site.tensor(self.target(site))
        if self.indexed_by == "sweep" or (self.indexed_by is None and self.storage == Storage.REGISTER):
            sweep = SweepWindow(site, tensor, uses)
            if self.indexed_by or not (sweep.reads_indices or sweep.problem()):
                return sweep
        return Box(site, tensor, uses)

    def stays_legal(self, graph: Graph, site: Map | Loop) -> Refusal | None:
        """A split by a symbol gives products of symbols, and the bounds of a box of those may be beyond proof."""
        derived = (derivation for node in site.all(Map) for derivation in node.derived)
        is_affine = all(derivation.factor.is_constant for derivation in derived if isinstance(derivation, Split))
        return schedules_stay_legal(self, graph, site) if is_affine else stays_valid(self, graph, site)

    def has_window(self, site: Map | Loop, uses: Sequence[Use]) -> Refusal | None:
        return SweepWindow(site, site.tensor(self.target(site)), uses).problem() if self.indexed_by == "sweep" else None
