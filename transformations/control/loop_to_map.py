"""LoopToMap."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sdflow.analysis import accesses, carried_dependence
from sdflow.errors import Refusal
from sdflow.ir import (
    Allocate,
    Assign,
    Continue,
    Exit,
    Graph,
    Loop,
    Map,
    Namer,
    Region,
    StateGraph,
    Storage,
    Swap,
    Tensor,
    body_around,
    cached_on_graph,
    rename,
    title,
)
from sdflow.transformations.control.liveness import flow_through, is_live_after
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import is_structured, schedules_survive
from sdflow.transformations.core.editing import Place
from sdflow.transformations.core.statements import (
    assigns_in,
    header_bindings,
    is_confined,
    replace_statement,
    set_if_changed,
    structured_bodies,
    undeclare,
)
from sdflow.transformations.data.update_to_wcr import as_update


@dataclass(frozen=True)
class LoopToMap(Transformation[Loop]):
    """Let the trips of a counted loop run in any order.

    Temporaries that each trip writes before it reads them become private, and reductions become WCRs.

    before: for i: t = x[i] * x[i]; s = s + t
    after:  map i: (t) t = x[i] * x[i]; s (add)= t

    Returns the map.
    """

    def sites(self, graph: Graph) -> Iterator[Loop]:
        return (loop for loop in graph.all(Loop) if loop.axis)

    def check(self, graph: Graph, site: Loop) -> Refusal | None:
        if refusal := is_structured(site) or _fits_in_a_map(site):
            return refusal
        apart = [*(tensor.name for tensor in private_tensors(site)), *reductions(site)]
        return carried_dependence(site, apart) or _leaves_no_symbol(site) or schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: Loop) -> Map:
        assert site.axis is not None
        private, reduced, namer = private_tensors(site), reductions(site), graph.namer()
        confined = [tensor.name for tensor in private if is_confined(tensor.name, site)]
        shared = [*(t.name for t in private if t.name not in confined), *_symbols_bound_elsewhere(site)]
        names = {name: namer.fresh(name) for name in shared}
        tensors = rename([*site.tensors.values(), *private], names)
        undeclare(site, confined)
        for body in reversed(structured_bodies(site)):
            set_if_changed(body, [_updating(s, reduced) if isinstance(s, Assign) else s for s in body.statements()])
        if names:
            rename(site.body, names)
        own = {tensor.name: in_register(tensor) for tensor in tensors}
        bindings, statements = header_bindings(_without_continues(site, graph).statements(), own)
        node = Map((site.axis,), (), bindings, tensors=own, body=StateGraph.of(statements), location=site.location)
        replace_statement(site, [node])
        return node


def _fits_in_a_map(loop: Loop) -> Refusal | None:
    if not body_around(loop).structured:
        return Refusal("the states around the loop branch or form a cycle.", remedy="Apply RaiseControlFlow first.")
    for block in loop.walk():
        if isinstance(block, Allocate | Swap):
            return Refusal(f"`{title(block)}` cannot stand in a map.", block.nearest_location, remedy="Keep the loop.")
    return None


def _leaves_no_symbol(loop: Loop) -> Refusal | None:
    for name in sorted(loop.uses.assigned):
        if is_live_after(name, loop):
            return Refusal(f"the last trip's value of {name} is used after the loop.", remedy="Apply PeelLoop first.")
    return None


def _symbols_bound_elsewhere(loop: Loop) -> list[str]:
    """In the map they would hide the others."""
    if not loop.uses.assigned:
        return []
    owner = loop.enclosing(Map) or loop.graph
    assert owner is not None
    outside = (t for body in owner.all(StateGraph) for t in body.transitions if loop not in t.ancestors())
    bound = {binding.name for transition in outside for binding in transition.assignments}
    return sorted(loop.uses.assigned & bound.union(owner.indices, loop.graph.symbols if loop.graph else ()))


@cached_on_graph
def private_tensors(loop: Loop) -> list[Tensor]:
    """The outer tensors whose contents pass neither from one trip to the next nor out of the loop."""
    names = sorted(loop.uses.writes & loop.uses.reads - flow_through(loop.body).exposed)
    return [loop.tensor(name) for name in names if not loop.tensor(name).resizable and not is_live_after(name, loop)]


def in_register(tensor: Tensor) -> Tensor:
    return tensor if tensor.shape else replace(tensor, storage=Storage.REGISTER)


@cached_on_graph
def reductions(loop: Loop) -> frozenset[str]:
    """The tensors that several trips may update at one element, and that the loop uses for nothing but such updates."""
    accessed = Counter(access.tensor for access in accesses(loop))
    updates: dict[str, list[Assign]] = {}
    for step in assigns_in(loop):
        if update := _as_update(step):
            updates.setdefault(step.target.name, []).append(update)
            accessed[step.target.name] -= 1 if step.target.wcr else 2
    uniform = [name for name, steps in updates.items() if len({step.target.wcr for step in steps}) == 1]
    candidates = loop.uses.changes.intersection(name for name in uniform if not accessed[name])
    return frozenset(name for name in candidates if not _has_own_element(loop, updates[name]))


def _has_own_element(loop: Loop, steps: list[Assign]) -> bool:
    """Whether each trip plainly has its own part of the tensor, so that there is no need for a WCR."""
    assert loop.axis is not None
    fixed = loop.uses.symbols - loop.uses.assigned | {loop.axis.name}
    for first, *others in zip(*(step.target.indices for step in steps), strict=True):
        slope = first.coefficient(loop.axis.name)
        if slope is not None and slope.constant and first.symbols <= fixed and all(first == i for i in others):
            return True
    return False


def _updating(step: Assign, reduced: frozenset[str]) -> Assign:
    return (_as_update(step) or step) if step.target.name in reduced else step


def _as_update(step: Assign) -> Assign | None:
    update = step if step.target.wcr else as_update(step)
    is_free = update and update.target.wcr and update.target.wcr.reorderable
    return update if update and is_free and step.target.name not in update.uses.reads else None


def _without_continues(loop: Loop, graph: Graph) -> StateGraph:
    jumps = [jump for jump in loop.all(Continue) if jump.enclosing(Loop) is loop]
    if not jumps:
        return loop.body
    name = Namer(region.name for region in graph.all(Region)).fresh("trip")
    for jump in jumps:
        Place(jump).fill([Exit(name, location=jump.location)])
    return StateGraph.of([Region(name, body=loop.body, location=loop.location)])
