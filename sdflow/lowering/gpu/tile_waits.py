"""The decisions for a tile kernel: where a warpgroup waits for its products, and where it gives stages back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from sdflow.analysis.tiles.formulas import Formula
from sdflow.analysis.tiles.kernel import TileKernel, runs_in_background, tile_kernel
from sdflow.ir import Call, Element, Loop, Map, Statement, assignments_in, node_of
from sdflow.ir.library import Copy, TileProduct
from sdflow.ir.stategraph import uses_of
from sdflow.lowering.updates import UpdateRoute, Via


class Wait(NamedTuple):
    """Until only the newest `running` products are under way. The tiles in `settled` may then be touched."""

    running: int
    settled: tuple[str, ...]

    def __str__(self) -> str:
        return f"wait for the products{f' but the last {self.running}' * bool(self.running)}"


class Release(NamedTuple):
    """Give back the oldest stage of a ring, unless only `kept` are held."""

    ring: str
    kept: int

    def __str__(self) -> str:
        return f"give back a stage of {self.ring}"


Action: TypeAlias = Wait | Release


@dataclass(frozen=True)
class Before:
    """What a warpgroup does before a statement."""

    actions: Sequence[Action]

    def __str__(self) -> str:
        return f"first {', '.join(map(str, self.actions))}"


@dataclass(frozen=True)
class AtEnd:
    """What it does at the end of each trip of a loop, or of each tile."""

    actions: Sequence[Action]

    def __str__(self) -> str:
        return f"at the end of each trip, {', '.join(map(str, self.actions))}"


def lower_tile_kernel(node: Map) -> None:
    waits = _Waits(kernel := tile_kernel(node))
    node.decide(kernel)
    for kind, places in ((Before, waits.before), (AtEnd, waits.end)):
        for element, actions in places.items():
            element.decide(kind(actions) if actions else None)
    for update in (step for step in assignments_in(node) if step.target.wcr):
        formula = Formula.of(node_of(update).enclosing(Map) or node)
        node_of(update).decide(UpdateRoute((Via.REGISTER, Via.SHUFFLES) if formula and formula.reduced else ()))


class _Waits:
    """The actions `before` each statement's element, and at the `end` of each scope.

    A product is waited for only when something needs its tiles, so the last of one trip overlaps the first of the next.
    """

    def __init__(self, kernel: TileKernel) -> None:
        self.kernel = kernel
        self.before: dict[Element, list[Action]] = {}
        self.end: dict[Element, list[Action]] = {}
        self._running: list[Call] = []
        self._held: dict[str, int] = {}
        """The most stages of each ring that may have been taken and not given back."""
        self._scope(kernel.map, ())
        self.end[kernel.map] = self._settle(0, ())

    def _scope(self, scope: Map | Loop, later: Sequence[Statement]) -> None:
        statements = scope.body.statements()
        for at, step in enumerate(statements):
            element, rest = step.node if isinstance(step, Call) else step, [*statements[at:], *later]
            assert isinstance(element, Element)
            self.before[element] = self._settle(self._may_run_beside(step), rest)
            if isinstance(step, Loop):
                self._loop(step, rest)
            elif isinstance(step, Call) and isinstance(step.node, TileProduct):
                self._running += [step] * runs_in_background(step)
            elif isinstance(step, Call) and not self.kernel.rings[step.memlets["out"].name].is_resident:
                self._held[step.memlets["out"].name] = self._held.get(step.memlets["out"].name, 0) + 1

    def _loop(self, loop: Loop, later: Sequence[Statement]) -> None:
        """The second pass starts as the first ends, and so holds for every trip."""
        for _ in range(2):
            self._scope(loop, later)
            self.end[loop] = self._settle(len({call.node for call in self._running}), later)

    def _may_run_beside(self, step: Statement) -> int:
        """How many of the newest products may still be under way when a statement starts."""
        if isinstance(step, Loop):
            return 0
        for count, product in enumerate(reversed(self._running)):
            if self._conflicts(product, step):
                return count
        return len(self._running)

    def _conflicts(self, product: Call, step: Statement) -> bool:
        uses, result = uses_of(step), product.memlets["out"].name
        if isinstance(step, Call) and isinstance(step.node, Copy):
            return any(self.kernel.tensors[name].stages == 1 for name in uses.changes & product.uses.reads)
        # Products that add to one tile run in order by themselves.
        touched = uses.reads | uses.writes if isinstance(step, Call) and runs_in_background(step) else uses.tensors
        return result in touched or not uses.changes.isdisjoint(product.uses.reads)

    def _settle(self, running: int, later: Sequence[Statement]) -> list[Action]:
        actions: list[Action] = []
        if (done := len(self._running) - running) > 0:
            finished, self._running = self._running[:done], self._running[done:]
            busy = {name for call in self._running for name in call.uses.tensors}
            tiles = {name for call in finished for name in call.uses.tensors - busy if name not in self.kernel.rings}
            actions.append(Wait(running, tuple(sorted(tiles))))
        for name, held in self._held.items():
            # Each trip's products read a stage of their own, and those still to come may read one more.
            trips = Counter(call.node for call in self._running if name in call.uses.reads)
            kept = max(trips.values(), default=0) + self._is_still_read(name, later)
            if kept < held:
                actions += [Release(name, kept)] * (held - kept)
                self._held[name] = kept
        return actions

    def _is_still_read(self, name: str, later: Sequence[Statement]) -> bool:
        """Whether a statement to come reads the stage that was taken last."""
        first = next((uses_of(step) for step in later if name in uses_of(step).tensors), None)
        return first is not None and name not in first.changes
