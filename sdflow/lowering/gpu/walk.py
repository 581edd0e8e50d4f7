"""The walk over a kernel that gives each element its decisions, outer elements first."""

from __future__ import annotations

from dataclasses import dataclass, replace

from sdflow.analysis import facts_at
from sdflow.analysis.gpu.kernel import analyze
from sdflow.analysis.gpu.parts import Part
from sdflow.ir import Assign, Binding, Graph, Map, title
from sdflow.lowering.gpu import placement
from sdflow.lowering.gpu.around import Around
from sdflow.lowering.gpu.grid import grid_of
from sdflow.lowering.gpu.tails import tail_guards
from sdflow.lowering.gpu.tiles import Tile, tile_at, unrolling
from sdflow.lowering.gpu.updates import compensated_sums, route_of


@dataclass(frozen=True)
class Remark:
    """Says at a statement what the tables of the kernel's `Grid` hold for it."""

    text: str

    def __str__(self) -> str:
        return self.text


def lower_kernel(kernel: Map, graph: Graph) -> None:
    analysis, tensors = analyze(kernel), map(kernel.tensor, sorted(kernel.uses.tensors))
    arguments = {tensor.name: placement.of_argument(tensor, graph, facts_at(kernel)) for tensor in tensors}
    _visit(analysis.kernel, Around(analysis, arguments, analysis.teams.threads))
    kernel.decide(grid_of(analysis, arguments, [tile for map_ in kernel.all(Map) for tile in map_.decided(Tile)]))


def _visit(part: Part, around: Around) -> None:
    analysis, statement = around.analysis, part.statement
    if reach := analysis.barriers.before.get(part):
        place = f" before `{title(statement)}`" if isinstance(statement, Binding) else ""
        part.element.decide(Remark(f"the {reach} waits at a barrier{place}"))
    around = _narrowed(part, around)
    for reduction in analysis.reductions_at(part):
        name = reduction.tensor.name
        around = around.placing({name: placement.of_reduction(reduction, around.placements[name])})
        part.element.decide(reduction)
    if reach := analysis.barriers.opening.get(part):
        part.element.decide(Remark(f"the {reach} waits at a barrier at the start of each iteration"))
    if isinstance(statement, Assign) and statement.target.wcr:
        part.element.decide(route_of(around, part, statement.target.name))
    elif isinstance(statement, Map):
        part, around = _map(part, around)
    slices = analysis.ownership.slices
    around = around.placing({tensor.name: placement.of_slice(slices[part, tensor.name]) for tensor in part.tensors})
    for child in part.children:
        _visit(child, around)


def _narrowed(part: Part, around: Around) -> Around:
    """One thread or block runs a statement alone, where it changes what they all share."""
    if not around.in_first_block and around.analysis.roles.by_first_block(part):
        part.element.decide(Remark("only the first block runs this"))
        around = replace(around, in_first_block=True)
    if around.threads > 1 and around.analysis.roles.by_leader(part):
        part.element.decide(Remark("only the first thread of the team runs this"))
        around = replace(around, threads=1)
    return around


def _map(part: Part, around: Around) -> tuple[Part, Around]:
    """Returns the map whose body comes next: a tile takes several."""
    teams = around.analysis.teams
    part.map.decide(tail_guards(part.map))
    if part in teams.over_threads:
        return part, replace(around, threads=teams.size(part))
    if part in teams.over_cluster or part in teams.over_grid:
        return part, around
    if tile := tile_at(around, part):
        part.map.decide(tile)
        for inner in tile.nest[1:]:
            inner.map.decide(tail_guards(inner.map))
        return tile.nest[-1], around
    sums = compensated_sums(around, part)
    part.map.decide(unrolling(around, part), sums)
    return part, replace(around, compensated=around.compensated.union(sums.tensors))
