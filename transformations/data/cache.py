"""CacheLocally."""

from __future__ import annotations

from dataclasses import dataclass

from sdflow.analysis import maps_from
from sdflow.errors import Refusal
from sdflow.ir import Assign, Graph, Loop, Map, Memlet, Tensor, Uses, title
from sdflow.transformations.core.checks import makes_no_race
from sdflow.transformations.data.layout import is_a_layout, strides_for
from sdflow.transformations.data.local import Localizing
from sdflow.transformations.data.uses import Use, runs_straight, uses_in
from sdflow.transformations.data.window import Indices, Local, install


@dataclass(frozen=True)
class CacheLocally(Localizing):
    """Keep what one iteration of a map or loop reads or writes of a tensor in a local copy.

    before: map b: map t: y[32*b + t] = x[32*b + t] + x[32*b + t + 1]
    after:  map b: (x_local[33]) map c: x_local[c] = x[32*b + c]; map t: y[32*b + t] = x_local[t] + x_local[t + 1]

    tensor      the first that the body uses, by default
    storage     of the copy. Its owner dimensions, and the barriers round it, are derived
    indexed_by  "box": the least box around the accesses, moved by one map in the tensor's contiguous order.
                "sweep": a place for each iteration of the maps around the accesses, which must be alike; it is moved
                by a copy of those maps, with their schedules. By default "sweep" for registers where it fits
    order       the dimensions of the copy from the slowest to the contiguous one, to transpose it
    pad         unused elements after each contiguous run, against bank conflicts

    Returns (tensor, fill, flush): the name of the copy, and the maps that move it.
    """

    order: tuple[int, ...] = ()
    pad: int = 0

    def candidates(self, uses: Uses) -> frozenset[str]:
        return uses.reads | uses.writes

    def check(self, graph: Graph, site: Map | Loop) -> Refusal | None:
        if refusal := self.has_target(site, "read or write") or self._can_move(site):
            return refusal
        uses, name = self._uses(site), self.target(site)
        around = maps_from(site)
        is_changed = name in (around[-1] if around else site).body.uses.changes
        return (
            self.has_window(site, uses)
            or is_a_layout(self.order, self.pad, len(self.window(site, uses).extents) if self.order else 0)
            or (makes_no_race(self, graph, site) if is_changed else None)
            or self.stays_legal(graph, site)
        )

    def rewrite(self, graph: Graph, site: Map | Loop) -> Local:
        outer, uses = site.tensor(self.target(site)), self._uses(site)
        window = self.window(site, uses)
        shape, name = window.shape(site, self.storage), graph.namer().fresh(f"{outer.name}_local")
        local = Tensor(name, outer.dtype, shape, strides_for(shape, self.order, self.pad), self.storage)

        def load(here: Indices, there: Indices) -> Assign:
            return Assign(Memlet.of(local[here]), outer[there], site.location)

        def store(here: Indices, there: Indices) -> Assign:
            return Assign(Memlet.of(outer[there]), local[here], site.location)

        fill = [] if window.is_overwritten else window.cover(load)
        flush = window.flush(store) if any(use.mode == "write" for use in uses) else []
        window.send(uses, outer.name, local.name)
        return install(site, local, uses, fill, flush)

    def _uses(self, site: Map | Loop) -> list[Use]:
        """The accesses that go to the copy. Writes that no read follows can go straight to the tensor."""
        uses = uses_in(site, self.target(site))
        reads = [use for use in uses if use.mode == "read"]
        is_in_order = runs_straight(site) and all(use.only_through_maps for use in uses)
        is_read_first = reads == uses or (uses[: len(reads)] == reads and is_in_order)
        return [use for use in reads if use.is_movable] if reads and is_read_first else uses

    def _can_move(self, site: Map | Loop) -> Refusal | None:
        name, uses = self.target(site), self._uses(site)
        if not uses or not all(use.is_movable for use in uses):
            return Refusal(f"{title(site)} uses {name} outside its tasklets and library nodes.")
        if any(use.mode == "update" for use in uses):
            return Refusal(f"{title(site)} updates {name} through a WCR.", remedy="Use AccumulateLocally.")
        if any(use.mode == "write" for use in uses) and not runs_straight(site):
            return Refusal(f"a jump or an error in {title(site)} could skip the writing back of {name}.")
        return None
