"""Give loops the form that suits a GPU: diagonals of independent cells, and no swaps where one block can run them."""

from __future__ import annotations

from contextlib import suppress

from sdflow.errors import Refusal, Refused
from sdflow.ir import Graph, Loop, Map
from sdflow.transformations.cleanup import OpenScope
from sdflow.transformations.control import LoopToMap, SkewLoops, UnrollSwaps
from sdflow.transformations.offload import timing
from sdflow.transformations.offload.whole_loops import venue
from sdflow.transformations.statements import attempt

_FEWEST_ROWS = 64
_LEAST_GAIN = 1.5
"""The model knows nothing of the scattered accesses along a diagonal."""


def reshape_loops(graph: Graph) -> None:
    for loop in list(UnrollSwaps().sites(graph)):
        with suppress(Refused), graph.journal.transaction("UnrollSwaps"):
            if venue(UnrollSwaps().apply(graph, loop)[0]).kind != "block":
                raise Refused(Refusal("the swaps are in nobody's way."))
    for loop in list(SkewLoops().sites(graph)):
        if loop.attached and not loop.enclosing(Map) and timing.trips(loop) >= _FEWEST_ROWS:
            step = next((step for step in map(SkewLoops, (1, 2)) if step.check(graph, loop) is None), None)
            if step:
                with suppress(Refused), graph.journal.transaction("SkewLoops"):
                    _skew(graph, loop, step)


def _skew(graph: Graph, loop: Loop, step: SkewLoops) -> None:
    around = [scope for scope in loop.ancestors() if isinstance(scope, Loop)]
    before = venue([loop, *around][-1]).time
    waves = step.apply(graph, loop)
    for diagonal in [inner for inner in waves.body.all(Loop) if inner.enclosing(Loop) is waves]:
        for scope in LoopToMap().apply(graph, diagonal).body.all(Map):
            if not scope.params:
                attempt(OpenScope(), graph, scope)
    after = [venue(scope) for scope in (waves, *around)]
    if after[-1].time * _LEAST_GAIN > before or any(place.kind == "host" for place in after):
        raise Refused(Refusal("the diagonals are too short."))
