"""The route of each update in a kernel, and the sums of one thread that are long enough to be compensated."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from sdflow.analysis.gpu.parts import Part, TensorUse
from sdflow.analysis.gpu.reductions import BlockReduction, Reduction
from sdflow.ir import WARP_SIZE, Assign, Map, Nest, Storage
from sdflow.lowering.gpu.around import Around
from sdflow.lowering.long_sums import most_terms, plain_terms
from sdflow.lowering.updates import UpdateRoute, Via

_MOST_SUMS = 8


@dataclass(frozen=True)
class CompensatedSums:
    """Every few trips of a map, or of those inside it, these sums move to second accumulators."""

    tensors: tuple[str, ...]

    def __str__(self) -> str:
        return f"the rounding error of {', '.join(self.tensors)} is carried" if self.tensors else ""


def route_of(around: Around, part: Part, tensor: str) -> UpdateRoute:
    reductions = around.analysis.reductions.around(part, tensor)
    steps = [step for reduction in reductions for step in _steps(around, reduction)]
    if part in around.analysis.reductions.atomic and Via.RUNS not in steps:
        steps.insert(0, Via.ATOMIC)
    return UpdateRoute().after(*[Via.REGISTER, Via.COMPENSATED] * (tensor in around.compensated), *steps)


def _steps(around: Around, reduction: Reduction) -> Iterator[Via]:
    teams = around.analysis.teams
    if isinstance(reduction, BlockReduction):
        yield from [Via.SHARED] * (not reduction.in_registers) + [Via(reduction.finish)]
    elif reduction.finish in ("replicas", "team"):
        yield from (Via.REGISTER, Via.SHUFFLES)
        yield from [Via.SHARED] * (teams.size(teams.team_of(reduction.root)) > WARP_SIZE)
    else:
        yield from {"own": [Via.REGISTER], "table": [Via.REGISTER, Via.SHARED], "runs": [Via.RUNS]}[reduction.finish]
    yield from [Via.ATOMIC] * reduction.atomic


def compensated_sums(around: Around, part: Part) -> CompensatedSums:
    """For a map that one thread runs as a loop."""
    names = sorted(part.uses.updates - around.compensated)
    return CompensatedSums(tuple(name for name in names if _is_long(around, part, name)))


def _is_long(around: Around, part: Part, name: str) -> bool:
    placement, uses = around.placements[name], part.accesses_to(name)
    sums = placement.span.offset if placement.span else 1
    inside = (
        each for child in part.children for inner in child.walk() for each in around.analysis.reductions_at(inner)
    )
    if placement.storage != Storage.REGISTER or sums > _MOST_SUMS or any(each.tensor.name == name for each in inside):
        return False
    limits = [
        plain_terms(step) if use.combiner and isinstance(step := use.part.statement, Assign) else None for use in uses
    ]
    return all(limits) and any(_terms(around, part, use) > (limits[0] or 0) * sums for use in uses)


def _terms(around: Around, part: Part, use: TensorUse) -> float:
    path = [inner for inner in use.part.up_to(part.parent) if isinstance(inner.statement, Map)]
    apart = [axis for inner in path if around.analysis.teams.is_parallel(inner) for axis in inner.params]
    scopes: list[Nest] = [inner.map for inner in path]
    return min(most_terms(scopes, apart), _longest_segment(part, path))


def _longest_segment(part: Part, path: list[Part]) -> float:
    """The hint of the offsets that the trips of some maps are read from."""
    sizes = frozenset[str]().union(*(inner.trips.symbols for inner in path))
    maps = (outer.map for outer in part.ancestors if isinstance(outer.statement, Map) and sizes.isdisjoint(part.names))
    loads = (
        load for map_ in maps for binding in map_.bindings if binding.name in sizes for load in binding.value.loads
    )
    return max((part.tensor(load.tensor).longest or math.inf for load in loads), default=math.inf)
