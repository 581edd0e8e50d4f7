"""FuseMaps."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from sdflow.analysis import race
from sdflow.errors import Refusal
from sdflow.ir import (
    Axis,
    Graph,
    Map,
    Namer,
    Rewriter,
    StateGraph,
    Statement,
    Tasklet,
    Tensor,
    body_around,
    declared_names,
    title,
)
from sdflow.symbolic import Expr, sym
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import is_structured, schedules_survive
from sdflow.transformations.core.editing import element_of
from sdflow.transformations.core.statements import header_bindings, positions, statement_of, structured_bodies
from sdflow.transformations.fusion.gathering import Gathering
from sdflow.transformations.fusion.outline import Group, Member, axes_of

Members = tuple[Member, ...]


@dataclass(frozen=True)
class FuseMaps(Transformation[Members]):
    """Make one map of several: a producer and its consumer, or siblings.

    The maps are fused along the axes on which their accesses line up, in whatever order those stand.
    Their other axes become inner maps. A site is a tuple of two or more maps from one body.
    ShrinkTemporaries then removes the arrays between them; InlineProducers fuses where the axes do not line up.

    before: map i: s[i] = f(x[i]); map j, k: y[j, k] = s[j]
    after:  map j: s[j] = f(x[j]); map k: y[j, k] = s[j]

    Returns the fused map, which is the last of the site.
    """

    def sites(self, graph: Graph) -> Iterator[Members]:
        for body in structured_bodies(graph):
            yield from _related_pairs([statement for statement in body.statements() if isinstance(statement, Map)])

    def check(self, graph: Graph, site: Members) -> Refusal | None:
        if refusal := _stand_together(site) or _are_plain(site) or _can_gather(site):
            return refusal
        group, proved = _line_up(site)
        if not group.axes and all(map(axes_of, site)):
            return Refusal("the maps have no axis in common.", remedy="InlineProducers can fuse by recomputing.")
        return (None if proved else self._race(graph, site)) or schedules_survive(self, graph, site)

    def _race(self, graph: Graph, site: Members) -> Refusal | None:
        with self.tried(graph, site) as fused:
            refusal = race(fused)
        return refusal and replace(
            refusal,
            reason="the iterations of the fused map would depend on one another.",
            remedy="Keep the maps apart, or recompute the producer with InlineProducers.",
            element_ids=tuple(member.id for member in site),
        )

    def rewrite(self, graph: Graph, site: Members) -> Map:
        body, group = body_around(site[0]), _line_up(site)[0]
        statements, at, gathering = body.statements(), positions(body), _gather(site)[0]
        fused = _Fusion(group, graph.namer()).result()
        body.set_statements(
            [*statements[: at[site[0]]], *gathering.before, fused, *gathering.after, *statements[at[site[-1]] + 1 :]]
        )
        return fused


def _related_pairs(maps: Sequence[Map]) -> Iterator[Members]:
    """Each map with the one before it, and with the previous user of each of its tensors."""
    latest: dict[str, int] = {}
    for position, node in enumerate(maps):
        earlier = {latest[name] for name in node.uses.tensors if name in latest} | {position - 1}
        yield from ((maps[at], node) for at in sorted(earlier, reverse=True) if at >= 0)
        latest.update(dict.fromkeys(node.uses.tensors, position))


def _stand_together(site: Members) -> Refusal | None:
    body = body_around(site[0])
    if len(site) < 2 or not body.structured or any(body_around(member) is not body for member in site):
        return Refusal("the site must be two or more maps from one body of structured control flow.")
    if not any(isinstance(member, Map) for member in site):
        return Refusal("the site holds no map.")
    if any(positions(body)[first] >= positions(body)[second] for first, second in pairwise(site)):
        return Refusal("the maps must be given in the order in which they stand.")
    return None


def _are_plain(site: Members) -> Refusal | None:
    maps = [member for member in site if isinstance(member, Map)]
    for node in maps:
        sources = {name for inner in node.all(Map) for derivation in inner.derived for name in derivation.sources}
        if node.derived or any(axis.name in sources for axis in node.params):
            return Refusal(f"{title(node)} derives indices from its parameters.", remedy="Fuse first, then split.")
        if not axes_of(node) and _sizes_own_tensors(node):
            return Refusal(f"{title(node)} is only a scope for tensors whose sizes it computes.")
        if node.schedule != maps[0].schedule:
            return Refusal(f"{title(maps[0])} and {title(node)} differ in schedule.", remedy="Give them the same.")
    return next(filter(None, map(is_structured, maps)), None)


def _sizes_own_tensors(node: Map) -> bool:
    bound = {binding.name for binding in node.bindings}
    return any(tensor.symbols & bound for tensor in node.tensors.values())


def _can_gather(site: Members) -> Refusal | None:
    return _gather(site)[1]


def _gather(site: Members) -> tuple[Gathering, Refusal | None]:
    body, members = body_around(site[0]), set(site)
    first, *rest = body.statements()[positions(body)[site[0]] : positions(body)[site[-1]] + 1]
    gathering = Gathering(first)
    for statement in rest:
        if element_of(statement) not in members:
            gathering.skip(statement)
        elif gathering.is_closed:
            return gathering, Refusal("a jump or an error between the maps may skip the later one.")
        elif names := gathering.blockers(statement):
            return gathering, Refusal(f"a step that uses {names[0]} has to run between the maps.")
        else:
            gathering.join(statement)
    return gathering, None


def _line_up(site: Members) -> tuple[Group, bool]:
    """The group, and whether its ties prove it legal. If they find nothing, the parameters are taken in order."""
    group, proved = Group(site[0]), True
    for member in site[1:]:
        match = group.match(member)
        shared = match.shared or group.in_order(member)
        proved &= shared == match.shared
        group.add(member, shared)
    return group, proved


class _Fusion:
    """Moves the contents of a group's members into its last map."""

    def __init__(self, group: Group, namer: Namer) -> None:
        self.group, self.namer = group, namer
        self.host = next(member for member in reversed(group.members) if isinstance(member, Map))
        self.axes = {axis: group.members[self.host][axis] for axis in group.axes}
        self.exposed = {axis.name for axis in self.axes.values()}
        """The names that the whole fused body sees, which nothing inside may hide."""
        self.tensors: dict[str, Tensor] = {}

    def result(self) -> Map:
        names = {member: self._expose(member) for member in self.group.members}
        statements = [statement for member in names for statement in self._contents(member, names[member])]
        host = self.host
        host.params = tuple(axis for axis in host.params if axis in self.axes.values())
        host.bindings, statements = header_bindings(statements, self.tensors)
        host.tensors = self.tensors
        host.body.set_statements(statements)
        return host

    def _own_axes(self, node: Map) -> tuple[Axis, ...]:
        shared = [self.group.members[node][axis] for axis in self.axes]
        return tuple(axis for axis in axes_of(node) if axis not in shared)

    def _is_opened(self, node: Map) -> bool:
        return not self._own_axes(node) and not _sizes_own_tensors(node)

    def _expose(self, member: Member) -> dict[str, str]:
        """The names that a member's own tensors and symbols get in the fused map."""
        if isinstance(member, Tasklet) or not self._is_opened(member):
            return {}
        own = [*member.tensors, *(binding.name for binding in member.bindings), *sorted(member.body.uses.assigned)]
        names = {name: self.namer.fresh(name) if name in self.exposed else name for name in dict.fromkeys(own)}
        self.exposed.update(names.values())
        return names

    def _contents(self, member: Member, names: Mapping[str, str]) -> list[Statement]:
        if isinstance(member, Tasklet):
            return [statement_of(member)]
        own_axes, opened = self._own_axes(member), self._is_opened(member)
        values: dict[str, Expr] = {axis.name: axis.range.start for axis in member.params if axis not in own_axes}
        for key, fused in self.axes.items():
            axis = self.group.members[member][key]
            values[axis.name] = axis.range.at(fused.position)
            values[axis.name] = fused.index if axis.range == fused.range else values[axis.name]
        hiding = (declared_names(member) & self.exposed).difference(values, names)
        names = {**names, **{name: self.namer.fresh(name) for name in sorted(hiding)}}
        values |= {old: sym(new) for old, new in names.items()}
        values = {name: value for name, value in values.items() if value.name != name}
        parts = own_axes, member.bindings, tuple(member.tensors.values()), member.body.statements()
        own_axes, bindings, tensors, statements = Rewriter(values, names).apply(parts) if values else parts
        if opened:
            self.tensors.update((tensor.name, tensor) for tensor in tensors)
            return [*bindings, *statements]
        own = {tensor.name: tensor for tensor in tensors}
        return [Map(own_axes, (), bindings, tensors=own, body=StateGraph.of(statements), location=member.location)]
