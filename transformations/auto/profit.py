"""When fusion pays. Nothing here bears on whether it is legal."""

from __future__ import annotations

from collections.abc import Collection

from sdflow.analysis.cost.arithmetic import arithmetic
from sdflow.analysis.cost.recomputing import Temporary
from sdflow.analysis.cost.shape import Shape, shape_of
from sdflow.analysis.cost.sizes import estimate
from sdflow.ir import Axis, Call, Loop, Map, StateGraph, Tasklet, body_around, cached_on_contents, uses_of
from sdflow.transformations.core.statements import is_confined, positions, statement_of, user_count
from sdflow.transformations.fusion.outline import Group, Match, Member, axes_of, is_flat
from sdflow.transformations.fusion.producers import Inlining, Producer, producer_of

LOOKAHEAD = 48
"""How many statements apart two maps may be for their fusion to be considered. A limit keeps the search linear."""

SIGNIFICANT = 16
"""Saving less than one part in this many of the traffic is not worth a more complicated map."""

SHORT_SWEEP = 32
"""So few iterations give no parallelism worth keeping."""

LONGEST_ROW_BYTES = 128 << 10
"""The totals of a row of columns have to stay on chip."""

SMALL_MAP = 1 << 20
"""An elementwise kernel of so many elements takes about as long as its launch."""

MOST_SIBLINGS = 16
"""Each brings its own arrays, and a kernel has room for only so many arguments."""

FEWEST_ROWS = 256
"""Fewer rows would not occupy a machine."""


def is_free_to_inline(producer: Producer, inlining: Inlining) -> bool:
    """Whether no element would be computed twice."""
    return _evaluations(producer, inlining) <= estimate(producer.tensor.shape, producer.node)


def is_worth_recomputing(producer: Producer, inlining: Inlining) -> bool:
    """Whether computing again takes less time than storing and loading."""
    size, itemsize = estimate(producer.tensor.shape, producer.node), producer.tensor.dtype.itemsize
    indices = {axis.name for axis in producer.axes if axis and axis.length != 1}
    streamed = {load.tensor: load.dtype.itemsize for load in producer.inputs if indices <= load.symbols}
    operations = sum(arithmetic(step.value) for step in producer.steps) + max(len(producer.inputs) - 1, 0)
    passes = len({demand.body for demands in inlining.readers(producer).values() for demand in demands})
    array, graph = Temporary(size, itemsize, operations, sum(streamed.values()), passes), producer.node.graph
    assert graph is not None
    return array.recomputing(_evaluations(producer, inlining), graph.device) <= array.storing(graph.device)


def _evaluations(producer: Producer, inlining: Inlining) -> int:
    return sum(inlining.runs[demand.body] for demands in inlining.readers(producer).values() for demand in demands)


@cached_on_contents
def _shape(node: Map) -> Shape:
    return shape_of(node)


def _traffic(member: Member) -> dict[str, int]:
    """The bytes moved for each tensor."""
    traffic: dict[str, int] = {}
    for access in _shape(member).accesses if isinstance(member, Map) else ():
        traffic[access.tensor] = max(traffic.get(access.tensor, 0), access.bytes)
    return traffic


def _share_much(first: Member, second: Member) -> bool:
    """Whether one pass over what both touch would save a good part of the traffic."""
    ours, theirs = _traffic(first), _traffic(second)
    shared = sum(min(ours[name], theirs[name]) for name in ours.keys() & theirs.keys())
    return shared > 0 and shared * SIGNIFICANT >= max(sum(ours.values()), sum(theirs.values()))


def _contiguous_axis(node: Map) -> Axis | None:
    """The parameter along which the heaviest access is densest; None if that is an axis of an inner map."""
    access = _shape(node).main_access
    sizes = {name: size for shape in _shape(node).walk() for name, size in shape.sizes.items()}
    strides = {name: abs(s) for name, s in access.strides.items() if s and sizes.get(name, 2) > 1} if access else {}
    name = min(strides, key=strides.__getitem__, default=None)
    return next((axis for axis in node.params if axis.name == name), None)


def is_epilogue(group: Group, member: Member, match: Match) -> bool:
    """Whether the member does a fixed amount of work on each result of a reduction."""
    if group.heavy is None or not match.dependent or not is_flat(member) or not _covers_both(group, member, match):
        return False
    # Once the reduction overwrites the input of a temporary, it can no longer compute that temporary itself.
    return uses_of(statement_of(member)).changes.isdisjoint(_inputs_of_producers(group.heavy))


def _inputs_of_producers(reader: Member) -> set[str]:
    """What is read by the elementwise maps that lead up to a member."""
    body, wanted, inputs = body_around(reader), set(uses_of(statement_of(reader)).reads), set[str]()
    at = positions(body)[reader]
    for statement in reversed(body.statements()[max(at - LOOKAHEAD, 0) : at]):
        if isinstance(statement, Map) and not wanted.isdisjoint(statement.uses.changes):
            wanted |= statement.uses.reads
            inputs |= statement.uses.reads if producer_of(statement) else set()
    return inputs


def updates_a_temporary(group: Group, member: Member, match: Match) -> bool:
    """Whether the member changes in place what an elementwise map has just made, so that the two make one formula."""
    first = next(iter(group.members))
    if not isinstance(first, Map) or not isinstance(member, Map) or not is_flat(member):
        return False
    return member.uses.changes == first.uses.changes and match.dependent and _covers_both(group, member, match)


def pays_along_all_axes(group: Group, member: Member, match: Match) -> bool:
    if not _covers_both(group, member, match) or not (match.dependent or set(match.ties) >= set(match.shared.items())):
        return False
    heavy = group.heavy
    if not group.axes:
        return heavy is not None and (match.dependent if is_flat(member) else _rereads_to_reduce(heavy, member))
    if heavy is None or is_flat(member):
        return True
    assert isinstance(heavy, Map) and isinstance(member, Map)
    ours, theirs = _contiguous_axis(heavy), _contiguous_axis(member)
    ours = next((axis for axis, own in group.members[heavy].items() if own == ours), None)
    return (match.shared[ours] if ours else None) == theirs


def read_different_copies(first: Map, second: Member) -> bool:
    """Whether RecomputeProducts has given each its own products, so that it can fuse with those instead."""
    copies = _labels_of_calls(body_around(first))
    ours, theirs = (copies.intersection(node.uses.reads) for node in (first, second))
    return bool(ours and theirs and ours.isdisjoint(theirs))


@cached_on_contents
def _labels_of_calls(body: StateGraph) -> frozenset[str]:
    return frozenset(step.node.label for step in body.statements() if isinstance(step, Call) and step.node.label)


def is_worth_a_proof(group: Group, member: Member, match: Match) -> bool:
    """Whether a producer and its consumer, whose subscripts do not show that they can be fused, still might be.

    That is so for `a[i] = a[:, i] = ...`, and for a reduction over one part of an array that updates another.
    """
    (first,) = group.members
    if match.shared or not isinstance(first, Map) or not isinstance(member, Map) or not is_flat(member):
        return False
    ours, theirs = first.uses, member.uses
    only_write = theirs.changes <= ours.writes - ours.reads - theirs.reads
    if ours.writes.isdisjoint(theirs.reads) or not (only_write or (group.heavy and theirs.changes <= ours.reads)):
        return False
    return 0 < len(group.axes) == len(group.in_order(member)) == len(axes_of(member))


def saves_a_launch(group: Group, member: Member, match: Match) -> bool:
    """Whether elementwise maps are so small that starting them takes much of their time, whatever they share."""
    if group.heavy or not is_flat(member) or not group.axes or not _covers_both(group, member, match):
        return False
    return len(group.members) < MOST_SIBLINGS and estimate((axis.length for axis in group.axes), member) <= SMALL_MAP


def _covers_both(group: Group, member: Member, match: Match) -> bool:
    return len(match.shared) == len(group.axes) == len(axes_of(member))


def _rereads_to_reduce(first: Member, second: Member) -> bool:
    """Whole-array reductions of the same data can share a sweep, either at once or by an algebraic rewrite."""
    assert isinstance(second, Map)
    return all(not sweep.uses.writes for sweep in second.inner_maps()) and _share_much(first, second)


def pays_along_some_axes(group: Group, member: Member, match: Match) -> bool:
    """Whether one of two maps should become a sweep of the other."""
    (first,) = group.members
    if isinstance(first, Tasklet) or isinstance(member, Tasklet) or _covers_both(group, member, match):
        return False
    if len(match.shared) == len(axes_of(member)):
        guest, host, tied = first, member, {ours for ours, _ in match.ties}
    elif len(match.shared) == len(group.axes):
        guest, host, tied = member, first, {theirs for _, theirs in match.ties}
    else:
        return False
    if not set(match.ties) >= set(match.shared.items()):
        return False
    joins_a_sweep = tied.issuperset(axes_of(guest))
    if not host.inner_maps():
        return False
    if is_flat(guest):
        return (joins_a_sweep or bool(match.shared)) and _share_much(guest, host)
    return guest is first and joins_a_sweep and _is_worth_nesting(guest, host)


def _is_worth_nesting(inner: Map, outer: Map) -> bool:
    """A reduction inside another gives up its own parallelism, so the array between them has to be worth it."""
    body, passed = body_around(inner), inner.uses.changes
    for name in passed:
        readers = sum(name in sweep.uses.reads for sweep in outer.inner_maps())
        if readers != 1 or user_count(name, body) != 2 or not is_confined(name, body):
            return False
    traffic, shape = _traffic(inner), _shape(inner)
    is_large = sum(traffic.get(name, 0) for name in passed) * SIGNIFICANT >= sum(traffic.values())
    return not inner.all(Loop) and (is_large or shape.work <= SHORT_SWEEP * shape.trips)


def pays_to_share_rows(rows: Map, columns: Map, reduced: Collection[Axis], match: Match) -> bool:
    """Whether a reduction along the columns of a matrix should join a map over its rows."""
    tied = {axis for tie in match.ties if set(tie) & set(reduced) for axis in tie}
    if not axes_of(rows) or not tied.issuperset((*axes_of(rows), *reduced)):
        return False
    if is_flat(rows) or _contiguous_axis(rows) or not _contiguous_axis(columns):
        return False
    totals = _shape(columns).trips * sum(columns.tensor(name).dtype.itemsize for name in columns.uses.changes)
    return totals <= LONGEST_ROW_BYTES and _shape(rows).trips >= FEWEST_ROWS and _share_much(rows, columns)
