"""Find the layout: which other tensors follow the distributed ones, once loops and maps have a form that can be cut."""

from __future__ import annotations

from dataclasses import replace

from sdflow.analysis import MemoryAccess, accesses
from sdflow.errors import Refusal, Refused
from sdflow.ir import (
    Graph,
    Loop,
    Map,
    Nest,
    Region,
    StateGraph,
    Swap,
    Transition,
    Uses,
    clone,
    declared_names,
    maps_below,
    reconnect,
    rename,
    title,
    uses_of,
)
from sdflow.transformations.control import LoopToMap
from sdflow.transformations.core.statements import replace_statement
from sdflow.transformations.distribution.layout import Decomposition, outer_scopes
from sdflow.transformations.distribution.planning import Plan, best_plan
from sdflow.transformations.distribution.work import Work, steps_in
from sdflow.transformations.distribution.wrapping import unwrap
from sdflow.transformations.maps import FissionMap, MapToLoop


def settled_layout(graph: Graph, axes: dict[str, int]) -> Decomposition:
    """Raises Refused if a loop has to go through the rows one by one, or if swapped tensors differ in layout."""
    reshaper = _Reshaper(graph)
    while True:
        _give_own_names(graph)
        layout = Decomposition(graph, axes)
        plans = _grow(layout)
        if not reshaper.run(layout, plans):
            break
        reconnect(graph.walk())
    _refuse_serial_loops(layout, plans)
    for swap in graph.all(Swap):
        one, other = (layout.blocked.get(name) for name in (swap.first, swap.second))
        if one and (not other or replace(other, extent=one.extent) != one or swap.tensor(swap.first).resizable):
            reason = f"{swap.first} and {swap.second} take each other's place, but are not distributed alike."
            raise Refused(Refusal(reason, swap.nearest_location, remedy="Distribute both along one axis."))
    return layout


def _give_own_names(graph: Graph) -> None:
    seen: set[str] = set()
    namer = graph.namer()
    for scope in outer_scopes(graph):
        if repeated := sorted(seen.intersection(scope.tensors)):
            rename(scope, {name: namer.fresh(name) for name in repeated})
        seen.update(scope.tensors)


Plans = dict[Work, Plan | Refusal]


def _grow(layout: Decomposition) -> Plans:
    """Block what is computed from blocked tensors, and what is only used beside them, until nothing changes."""
    works = [Work.of(step) for step in steps_in(layout.graph.body)]
    for name, blocked in list(layout.blocked.items()):
        layout.block(name, blocked)
    plans: Plans = {}
    planned_with: dict[Work, frozenset[str]] = {}
    while True:
        count = len(layout.blocked)
        for work in works:
            known = work.step.uses.tensors.intersection(layout.blocked)
            if known and planned_with.get(work) != known:
                plan = plans[work] = best_plan(work, layout)
                planned_with[work] = known
                for name, blocked in plan.claims.items() if isinstance(plan, Plan) else ():
                    layout.block(name, blocked)
        if count == len(layout.blocked) and not any(_follow(name, layout, works, plans) for name in layout.owners):
            return plans


def _follow(name: str, layout: Decomposition, works: list[Work], plans: Plans) -> bool:
    """Block a temporary such as `np.arange(n)`, if maps make it row by row and each rank reads just its own rows."""
    if name in layout.blocked or name in layout.graph.arguments or not layout.tensor(name).ndim:
        return False
    users = [(work, access) for work in works for access in work.accessed if access.tensor == name]
    for axis, extent in enumerate(layout.tensor(name).shape):
        if not users or not layout.is_long(extent) or not all(_goes_by_rows(*user, axis, plans) for user in users):
            continue
        place = layout.partitions[next(iter(layout.partitions))], None
        for work, access in users:
            if access.mode == "read" and isinstance(plan := plans[work], Plan) and plan.cut:
                offset = plan.cut.position - access.subset.indices[axis]
                place = plan.cut.partition, offset if work.is_fixed(offset) else None  # type: ignore[assignment]
        is_read = any(access.mode == "read" for _, access in users)
        if (is_read or not layout.is_small(layout.tensor(name).shape)) and (found := layout.placed(name, axis, *place)):
            layout.block(name, found)
            return True
    return False


def _goes_by_rows(work: Work, access: MemoryAccess, axis: int, plans: Plans) -> bool:
    index, plan = access.subset.indices[axis], plans.get(work)
    if access.mode == "read":
        return isinstance(plan, Plan) and plan.cut is not None and work.line(index, plan.cut.axis) is not None
    if plan is not None or len(work.step.uses.changes) > 1:
        return False
    return work.is_fixed(index) or any(work.line(index, a) for a in work.axes if a.name not in work.folded)


class _Reshaper:
    """Changes control flow that hides the rows of a blocked tensor."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._made: set[Loop] = set()

    def run(self, layout: Decomposition, plans: Plans) -> bool:
        """Whether anything changed."""
        loops = [scope for scope in outer_scopes(self.graph) if isinstance(scope, Loop)]
        if [loop for loop in loops if loop.attached and not loop.enclosing(Map) and self._to_map(loop, layout)]:
            return True
        if [work for work in plans if isinstance(work.step, Map) and unwrap(work, layout)]:
            return True
        maps = [(work.step, plan) for work, plan in plans.items() if isinstance(work.step, Map)]
        return bool([node for node, plan in maps if self._open(node, isinstance(plan, Plan), layout)])

    def _to_map(self, loop: Loop, layout: Decomposition) -> bool:
        if loop.axis is None or loop in self._made or loop.uses.tensors.isdisjoint(layout.blocked):
            return False
        is_nest = [type(statement) for statement in loop.body.statements()] == [Map] and not loop.tensors
        sweeps_rows = _counts_rows(loop, layout) and (layout.is_long(loop.axis.length) or not maps_below(loop))
        if not (is_nest or sweeps_rows) or LoopToMap().check(self.graph, loop):
            return False
        LoopToMap().rewrite(self.graph, loop)
        return True

    def _open(self, node: Map, has_plan: bool, layout: Decomposition) -> bool:
        if node.derived or not all(body.structured for body in node.all(StateGraph)):
            return False
        if not node.params:
            self._to_region(node)
        elif has_plan:
            return False
        elif _picks_few_rows(node, layout):
            self._row_by_row(node)
        elif len(node.body.statements()) > 1 and not FissionMap().check(self.graph, node):
            FissionMap().rewrite(self.graph, node)
        elif not _counts_rows(node, layout) and _holds_sweeps(node) and not MapToLoop().check(self.graph, node):
            self._made.update(MapToLoop().rewrite(self.graph, node))
        else:
            return False
        return True

    def _row_by_row(self, node: Map) -> None:
        """In a loop all ranks know which row is wanted, and its holder can send it."""
        rest = Map(node.params[1:], tensors=node.tensors, body=clone(node.body), location=node.location)
        pick = Map((), bindings=node.bindings, body=StateGraph.of([rest]), location=node.location)
        self._made.add(loop := Loop(node.params[0], body=StateGraph.of([pick]), location=node.location))
        replace_statement(node, [loop])

    def _to_region(self, node: Map) -> None:
        """Its symbols become the graph's, so they need names that no other map has."""
        namer = self.graph.namer()
        rename(node, {name: namer.fresh(name) for name in sorted(declared_names(node) - node.tensors.keys())})
        body = StateGraph.of([*node.bindings, *node.body.statements()])
        if any(not tensor.symbols.isdisjoint(node.indices) for tensor in node.tensors.values()):
            inner = Region(namer.fresh("scope"), tensors=node.tensors, body=node.body)
            body, node.tensors = StateGraph.of([*node.bindings, inner]), {}
        replace_statement(node, [Region(namer.fresh("scope"), tensors=node.tensors, body=body, location=node.location)])


def _picks_few_rows(node: Map, layout: Decomposition) -> bool:
    """Whether a short first axis chooses rows through data, as in `x[some]`."""
    first, *others = node.params
    names, uses = {binding.name for binding in node.bindings}, Uses.union(map(uses_of, node.bindings))
    is_steady = uses.symbols.isdisjoint(axis.name for axis in others) and uses.reads.isdisjoint(node.uses.changes)
    return is_steady and not layout.is_long(first.length) and _choose_rows(names, node, layout)


def _holds_sweeps(node: Map) -> bool:
    return bool(maps_below(node) or node.all(Loop)) or any(access.subset.shape for access in accesses(node))


def _counts_rows(scope: Nest, layout: Decomposition) -> bool:
    """Whether a scope's own indices choose rows of a blocked tensor, directly or through bindings."""
    names = set(scope.indices)
    if isinstance(scope, Loop):
        for binding in (b for t in scope.all(Transition) for b in t.assignments):
            names.update([binding.name] if binding.symbols & names else [])
    return _choose_rows(names, scope, layout)


def _choose_rows(names: set[str], scope: Nest, layout: Decomposition) -> bool:
    accessed = (access for access in accesses(scope) if access.tensor in layout.blocked)
    return any(access.subset.indices[layout.blocked[access.tensor].axis].symbols & names for access in accessed)


def _refuse_serial_loops(layout: Decomposition, plans: Plans) -> None:
    """A loop over the rows that shares out no work would send a message for each row, and keep one rank busy."""
    for loop in outer_scopes(layout.graph):
        if not (isinstance(loop, Loop) and loop.axis and layout.is_long(loop.axis.length)):
            continue
        inside = (plan for work, plan in plans.items() if loop in work.node.ancestors())
        if _counts_rows(loop, layout) and not any(
            isinstance(p, Plan) and p.cut and p.cut.axis.length != 1 for p in inside
        ):
            why = LoopToMap().check(layout.graph, loop) or Refusal("Data chooses the rows that a trip needs.")
            reason = f"`{title(loop)}` goes through the distributed rows one after another. {why.reason}"
            remedy = "Distribute along another axis, or write the loop so that its trips are independent."
            raise Refused(Refusal(reason, loop.nearest_location, why.witness, remedy, (loop.id,)))
