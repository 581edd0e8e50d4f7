"""Choose what to fuse, and apply the steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from sdflow.errors import Refused
from sdflow.ir import Branch, Graph, Loop, Map, StateGraph, Statement, Tasklet, bodies_of, body_around
from sdflow.ir.library import Nonzero
from sdflow.transformations.auto import profit
from sdflow.transformations.auto.profit import LOOKAHEAD
from sdflow.transformations.auto.tidying import forward_scalars
from sdflow.transformations.cleanup import OpenScope, ShrinkTemporaries
from sdflow.transformations.control.branch_to_select import BranchToSelect
from sdflow.transformations.core.editing import element_of
from sdflow.transformations.core.statements import attempt, positions, structured_bodies
from sdflow.transformations.fusion.fuse_maps import FuseMaps, Members
from sdflow.transformations.fusion.gathering import Gathering
from sdflow.transformations.fusion.inline_producers import InlineProducers
from sdflow.transformations.fusion.interchange_reduction import InterchangeReduction, as_reduction
from sdflow.transformations.fusion.outline import Group, Match, Member, axes_of, is_flat
from sdflow.transformations.fusion.producers import Inlining, Producer, producer_of
from sdflow.transformations.fusion.sweep_mask import SweepMask, readers

Pays = Callable[[Group, Member, Match], bool]


def fuse(graph: Graph) -> None:
    """Fuse wherever it pays. Tidying up after one round can open the way for another."""
    steps = len(graph.history)
    for body in structured_bodies(graph)[::-1]:
        writers = Counter(name for step in body.statements() if isinstance(step, Map) for name in step.uses.changes)
        _merge(graph, body, profit.updates_a_temporary, starts=partial(_is_rewritten, writers))
    while True:
        if len(graph.history) > steps:
            forward_scalars(graph)
        steps = len(graph.history)
        _fuse_below(graph, graph.body)
        if len(graph.history) == steps:
            return


def _is_rewritten(writers: Counter[str], node: Map) -> bool:
    return any(writers[name] > 1 for name in node.uses.changes) and producer_of(node) is not None


def sweep_masks(graph: Graph) -> int:
    """Positions that a loop goes through again and again are worth listing. Returns how many others were not."""
    nodes = [node for node in graph.all(Nonzero) if body_around(node).structured]
    once = (node for node in nodes if all(r.enclosing(Loop) is node.enclosing(Loop) for r, *_ in readers(node)))
    return sum(_sweep_mask(graph, node) for node in once)


def _sweep_mask(graph: Graph, node: Nonzero) -> bool:
    """A sweep that selects instead of branching can join the one that makes the mask."""
    try:
        sweeps = SweepMask().apply(graph, node)
    except Refused:
        return False
    for sweep in sweeps:
        if not sweep.uses.writes:
            for scope in sweep.body.all(Map):
                attempt(OpenScope(), graph, scope)
            attempt(BranchToSelect(), graph, sweep.all(Branch)[0])
    return True


def fuse_small_siblings(graph: Graph) -> None:
    """This comes last, because it gains little and would stand in the way of the other steps."""
    for body in structured_bodies(graph):
        if body.enclosing(Map) is None:
            _merge(graph, body, profit.saves_a_launch)


def _fuse_below(graph: Graph, body: StateGraph) -> None:
    if not body.structured:
        for node in (inner for block in body.blocks for inner in bodies_of(block)):
            _fuse_below(graph, node)
        return
    if any(isinstance(statement, Map) for statement in body.statements()):
        _fuse_in(graph, body)
    for statement in body.statements():
        for inner in bodies_of(statement):
            _fuse_below(graph, inner)
        if isinstance(statement, Map):
            attempt(ShrinkTemporaries(), graph, statement)


def _fuse_in(graph: Graph, body: StateGraph) -> None:
    """The surest gains come first, since each fusion can rule out others."""
    _inline(graph, body, profit.is_free_to_inline)
    _merge(graph, body, profit.is_epilogue, starts=lambda node: not is_flat(node))
    _inline(graph, body, profit.is_worth_recomputing)
    _merge(graph, body, profit.pays_along_all_axes)
    _merge(graph, body, profit.is_worth_a_proof, largest=2)
    _merge(graph, body, profit.pays_along_some_axes, largest=2)
    if body.enclosing(Map) is None:
        while sum(_share_rows(graph, *pair) for pair in _rows_and_columns(body)):
            pass


def _inline(graph: Graph, body: StateGraph, pays: Callable[[Producer, Inlining], bool]) -> None:
    maps = [statement for statement in reversed(body.statements()) if isinstance(statement, Map)]
    producers = [r for r in map(producer_of, maps) if r and r.tensor.name not in graph.interface]
    if not producers:
        return
    inlining = Inlining(body)
    for producer in producers:
        if pays(producer, inlining) and inlining.obstacle(producer) is None:
            inlining.accept(producer)
    site = tuple(producer.node for producer in reversed(inlining.producers.values()))
    if site:
        attempt(InlineProducers(), graph, site)


def _merge(
    graph: Graph, body: StateGraph, pays: Pays, largest: int | None = None, starts: Callable[[Map], bool] | None = None
) -> None:
    position = 0
    while position < len(statements := body.statements()):
        first, site = statements[position], Members()
        if isinstance(first, Map) and (starts is None or starts(first)):
            site = _group_from(first, map(statements.__getitem__, range(position + 1, len(statements))), pays, largest)
        if len(site) < 2 or not attempt(FuseMaps(), graph, site):
            position += 1


def _group_from(first: Map, later: Iterable[Statement], pays: Pays, largest: int | None) -> Members:
    group, gathering, passed = None, Gathering(first), 0
    for statement in later:
        member = element_of(statement)
        if isinstance(member, Map | Tasklet) and not gathering.is_blocked(statement):
            group = group or Group(first)
            match = group.match(member)
            if pays(group, member, match) and not profit.read_different_copies(first, member):
                group.add(member, match.shared)
                gathering.join(statement)
                passed = 0
                if len(group.members) == largest:
                    break
                continue
        gathering.skip(statement)
        passed += 1
        if gathering.is_closed or passed > LOOKAHEAD:
            break
    return tuple(group.members) if group else ()


def _rows_and_columns(body: StateGraph) -> Iterator[tuple[Map, Map]]:
    """The pairs near one another that read one array, and that are still there when their turn comes."""
    maps = [node for node in body.statements() if isinstance(node, Map) and not is_flat(node)]
    for at, rows in enumerate(maps):
        for columns in maps[max(at - LOOKAHEAD, 0) : at + LOOKAHEAD + 1]:
            if rows is columns or rows.uses.reads.isdisjoint(columns.uses.reads):
                continue
            if rows.attached and columns.attached and (reduction := as_reduction(columns)):
                first, second = sorted((rows, columns), key=positions(body).__getitem__)
                if profit.pays_to_share_rows(rows, columns, axes_of(reduction.sweep), Group(first).match(second)):
                    yield rows, columns


def _share_rows(graph: Graph, rows: Map, columns: Map) -> bool:
    """Turn the reduction along columns inside out and fuse it with the rows, or do neither."""
    try:
        with graph.journal.transaction("FuseMaps"):
            turned = InterchangeReduction().apply(graph, columns)
            at = positions(body_around(rows))
            FuseMaps().apply(graph, tuple(sorted((rows, turned), key=at.__getitem__)))
    except Refused:
        return False
    return True
