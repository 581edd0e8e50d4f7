"""What holds at each place in a graph: assumptions, ranges, tests that were passed, and values that were bound."""

from __future__ import annotations

from collections.abc import Iterable, Set
from functools import reduce
from typing import cast

from sdflow.analysis.integers import FALSE, axis_conditions, derivation_conditions, implied
from sdflow.analysis.knowledge import Knowledge, Lookup
from sdflow.ir import (
    Allocate,
    Block,
    Branch,
    Break,
    Continue,
    Element,
    Exit,
    Graph,
    Loop,
    Map,
    Nest,
    Raise,
    Region,
    Search,
    State,
    StateGraph,
    Swap,
    Transition,
    cached_on_contents,
    cached_on_control,
    cached_on_graph,
    cached_on_header,
)
from sdflow.symbolic import ZERO, Condition, at_least, maximum, sym
from sdflow.symbolic.condition import is_within
from sdflow.symbolic.facts import Facts, shared

BEFORE_TESTS = -1
"""The stage of a map before its derived indices, of a transition before its condition, and of a loop at its test."""

_NOTHING, _UNREACHABLE = Knowledge(shared(())), Knowledge(shared((FALSE,)))


def facts_at(element: Element) -> Facts:
    """What holds where an element stands. A scope's own indices are not part of it."""
    return knowledge_at(element).facts


def facts_inside(scope: Nest) -> Facts:
    """What holds at the start of a scope's body, in every iteration."""
    return knowledge_at(scope.body).facts


@cached_on_graph
def knowledge_at(element: Element) -> Knowledge:
    parent = element.parent
    if isinstance(element, Graph):
        return _assumed(element)
    if parent is None:
        return _NOTHING
    if isinstance(parent, State | Graph):
        return knowledge_at(parent)
    if isinstance(parent, Map):
        return knowledge_within(parent, len(parent.bindings))
    if isinstance(parent, StateGraph) and not parent.transitions and parent.blocks[:1] == (element,):
        return knowledge_at(parent)
    return _flow(_flow_root(element)).before.get(element, _UNREACHABLE)


@cached_on_control
def _assumed(graph: Graph) -> Knowledge:
    facts = _assumed_to_last(graph)
    if facts.background and not graph.symbols.keys().isdisjoint(graph.body.uses.assigned):
        facts = shared(facts.about(graph.symbols.keys()).conditions)
    return Knowledge(facts)


@cached_on_header
def _assumed_to_last(graph: Graph) -> Facts:
    sizes = [at_least(sym(name), 0) for name, symbol in graph.symbols.items() if symbol.nonnegative]
    return Facts.of_lasting([*sizes, *(a for a in graph.assumptions if isinstance(a, Condition) and not is_within(a))])


def knowledge_within(element: Element, stage: int) -> Knowledge:
    """What holds in the header of a map or loop, or on a transition, after `stage` of its bindings."""
    known = knowledge_at(element)
    if isinstance(element, Loop) and stage == BEFORE_TESTS:
        return _flow(_flow_root(element)).heads.get(element, _UNREACHABLE)
    if isinstance(element, Transition) and stage != BEFORE_TESTS:
        return _across(element, known, stage)
    if not isinstance(element, Map):
        return known
    known = known.assuming(*(condition for axis in element.params for condition in axis_conditions(axis)))
    if stage == BEFORE_TESTS:
        return known
    known = known.assuming(*(c for derivation in element.derived for c in derivation_conditions(derivation)))
    rows = (_row(derivation) for derivation in element.derived if isinstance(derivation, Search))
    known = Knowledge(known.facts, (*known.lookups, *rows))
    for binding in element.bindings[:stage]:
        known = known.binding(binding, element)
    return known


def _row(search: Search) -> Lookup:
    return Lookup(search.axis.index, search.offsets, (sym(search.source),), search.axis.range, sorted=True)


def _across(transition: Transition, known: Knowledge, stage: int) -> Knowledge:
    known = known.assuming(*implied(transition.condition))
    for binding in transition.assignments[:stage]:
        known = known.binding(binding, transition)
    return known


def _flow_root(element: Element) -> Element:
    """The body of the nearest map or of the graph; failing those, the top of a piece that is in no graph."""
    while element.parent is not None and not isinstance(element.parent, Map | Graph):
        element = element.parent
    return element


def _flow(root: Element) -> _Flow:
    return _flow_outside_maps(root) if isinstance(root.parent, Graph) else _flow_in_map(root)


def _follow(root: Element) -> _Flow:
    flow = _Flow()
    if isinstance(root, StateGraph):
        flow.body(root, knowledge_at(root))
    elif isinstance(root, Block):
        flow.block(root, _NOTHING)
    return flow


_flow_outside_maps, _flow_in_map = cached_on_control(_follow), cached_on_graph(_follow)


class _Flow:
    """Carries knowledge forward through control flow. None stands for a point that is never reached."""

    def __init__(self) -> None:
        self.before: dict[Element, Knowledge] = {}
        self.after: dict[Element, Knowledge | None] = {}
        self.heads: dict[Loop, Knowledge] = {}
        self._jumps: list[tuple[Block, Knowledge]] = []

    def body(self, body: StateGraph, known: Knowledge) -> Knowledge | None:
        """A block is visited again whenever another way into it leaves less known, until nothing changes."""
        known = self.before[body] = _emptied(body, known)
        if not body.blocks:
            return known
        if body.structured and not any(transition.assignments for transition in body.transitions):
            return self._line(body, known)
        entries, ends = {body.blocks[0]: known}, {}
        pending = [body.blocks[0]]
        while pending:
            block = pending.pop()
            after = self.block(block, entries[block])
            for transition in body.transitions_from(block):
                if after is None:
                    break
                self.before[transition] = after
                arriving, old = _across(transition, after, len(transition.assignments)), entries.get(transition.target)
                new = arriving if old is None else old.kept_by(arriving, body.uses.assigned)
                if old is None or (new.facts.conditions, new.lookups) != (old.facts.conditions, old.lookups):
                    entries[transition.target] = new
                    pending.append(transition.target)
                after = None if transition.condition is None else after.assuming(*implied(transition.condition, False))
            ends[block] = after
        return _meet(ends.values(), body)

    def _line(self, body: StateGraph, start: Knowledge) -> Knowledge | None:
        known: Knowledge | None = start
        for block in body.chain() or ():
            if known is None:
                break
            known = self.block(cast(Block, block), known)
        self.before.update((t, after) for t in body.transitions if (after := self.after.get(t.source)))
        return _meet([known], body)

    def block(self, block: Block, known: Knowledge) -> Knowledge | None:
        """What was found inside a block is used again, unless it binds symbols and so depends on declarations."""
        if isinstance(block, State) or not block.CHILDREN or block.uses.assigned:
            after = self._through(block, known)
        else:
            earlier = _flows_through(block)
            if (inside := earlier.get(known)) is None:
                inside = _Flow()
                inside.after[block] = inside._through(block, known)
                earlier[known] = inside
            self.before.update(inside.before)
            self.heads.update(inside.heads)
            self._jumps += inside._jumps
            after = inside.after[block]
        self.after[block] = after
        return after

    def _through(self, block: Block, known: Knowledge) -> Knowledge | None:
        self.before[block] = known
        match block:
            case Loop():
                return self._loop(block, known)
            case Branch():
                then = self.body(block.then, known.assuming(*implied(block.condition)))
                otherwise = self.body(block.otherwise, known.assuming(*implied(block.condition, False)))
                return _meet((then, otherwise), block)
            case Region():
                mark = len(self._jumps)
                end = self.body(block.body, known)
                return _meet((end, *self._landing(mark, Exit, block.name)), block)
            case Break() | Continue() | Exit():
                self._jumps.append((block, known))
                return None
            case Raise():
                return None
            case Allocate() | Swap():
                return _resized(block, known)
        return known

    def _loop(self, loop: Loop, head: Knowledge) -> Knowledge | None:
        """What held before the loop is kept for as much as a trip keeps it."""
        assigned = loop.uses.assigned
        inside = implied(loop.condition) if loop.axis is None else _stable(axis_conditions(loop.axis), assigned)
        while True:
            mark = len(self._jumps)
            end = self.body(loop.body, head.assuming(*inside))
            kept = head
            for again in (end, *self._landing(mark, Continue)):
                kept = kept.kept_by(again, assigned) if again and assigned else kept
            if (kept.facts.conditions, kept.lookups) == (head.facts.conditions, head.lookups):
                break
            head = kept
            del self._jumps[mark:]
        self.heads[loop] = head
        finished = head if loop.axis else head.assuming(*implied(loop.condition, False))
        own = set(loop.indices)
        self._jumps[mark:] = [(jump, known.without(own)) for jump, known in self._jumps[mark:]]
        return _meet((finished, *self._landing(mark, Break)), loop)

    def _landing(self, mark: int, kind: type[Block], region: str | None = None) -> list[Knowledge]:
        """Take the jumps of one kind that were made since `mark`."""
        landed, flying = [], []
        for jump, known in self._jumps[mark:]:
            if isinstance(jump, kind) and getattr(jump, "region", None) == region:
                landed.append(known)
            else:
                flying.append((jump, known))
        self._jumps[mark:] = flying
        return landed


@cached_on_contents
def _flows_through(block: Block) -> dict[Knowledge, _Flow]:
    return {}


def _stable(conditions: Iterable[Condition], assigned: Set[str]) -> tuple[Condition, ...]:
    return tuple(condition for condition in conditions if assigned.isdisjoint(condition.symbols))


def _meet(paths: Iterable[Knowledge | None], part: Block | StateGraph) -> Knowledge | None:
    reached = [known for known in paths if known is not None and FALSE not in known.facts.conditions]
    return reduce(lambda a, b: a.joined(b, part.uses.assigned), reached) if reached else None


def _emptied(body: StateGraph, known: Knowledge) -> Knowledge:
    """The resizable tensors of a scope start without elements."""
    tensors = body.parent.tensors.values() if isinstance(body.parent, Nest) else ()
    sizes = {str(extent): ZERO for tensor in tensors if tensor.resizable for extent in tensor.shape}
    return known.assigning(sizes) if sizes else known


def _resized(block: Allocate | Swap, known: Knowledge) -> Knowledge:
    assigned = block.uses.assigned
    if not assigned:
        return known
    if isinstance(block, Swap):
        first, second = block.tensor(block.first).shape, block.tensor(block.second).shape
        return known.substitute(dict(zip(map(str, first + second), second + first, strict=True)))
    extents = (n if known.facts.proves(at_least(n, 0)) else maximum(n, 0) for n in block.shape)
    sizes = block.tensor(block.name).shape
    return known.assigning(dict(zip(map(str, sizes), extents, strict=True))).assuming(*(at_least(n, 0) for n in sizes))
