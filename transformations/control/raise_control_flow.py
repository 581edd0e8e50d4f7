"""RaiseControlFlow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import networkx as nx

from sdflow.analysis import implied
from sdflow.errors import Refusal
from sdflow.ir import (
    Block,
    Branch,
    Break,
    Continue,
    Exit,
    Graph,
    Loop,
    Namer,
    Op,
    Region,
    Scalar,
    State,
    StateGraph,
    Statement,
    Transition,
    const,
)
from sdflow.transformations.core.base import Transformation

_ORDERINGS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")


@dataclass(frozen=True)
class RaiseControlFlow(Transformation[StateGraph]):
    """Turn the cycles and forks of a body's states into loops and branches. CountLoop then finds the `for` loops.

    before: A: if c goto B, else goto C; B: goto A; C
    after:  while c: B; C
    """

    def sites(self, graph: Graph) -> Iterator[StateGraph]:
        return (body for body in reversed(graph.all(StateGraph)) if not body.structured)

    def check(self, graph: Graph, site: StateGraph) -> Refusal | None:
        if site.structured:
            return Refusal("the body is structured already.")
        shape = _LoopForest(site)
        if not nx.is_directed_acyclic_graph(shape.forward):
            return Refusal("a cycle of states can be entered at more than one of them, so it is no loop.")
        jumps = (jump for jump in site.walk() if isinstance(jump, Break | Continue))
        if shape.loops and any(jump.enclosing(Loop) is site.enclosing(Loop) for jump in jumps):
            return Refusal("a break or continue among the states would come to mean one of the new loops.")
        return None

    def rewrite(self, graph: Graph, site: StateGraph) -> None:
        writer = _Writer(_LoopForest(site), Namer(region.name for region in graph.all(Region)))
        site.set_statements(writer.whole())


class _LoopForest:
    """The loops of a body, and where each block's code goes."""

    def __init__(self, body: StateGraph) -> None:
        self.start = body.blocks[0]
        self.exits = {block: _possible(body.transitions_from(block)) for block in body.blocks}
        network: nx.MultiDiGraph[Block] = nx.MultiDiGraph()
        network.add_node(self.start)
        network.add_edges_from((t.source, t.target) for exits in self.exits.values() for t in exits)
        self._dominators = {**nx.immediate_dominators(network, self.start), self.start: self.start}
        edges = [(source, target) for source, target in network.edges() if source in self._dominators]
        self.forward: nx.MultiDiGraph[Block] = nx.MultiDiGraph()
        self.forward.add_node(self.start)
        self.forward.add_edges_from(edge for edge in edges if edge[1] not in self._chain(edge[0]))
        self.loops: dict[Block, set[Block]] = {}
        for latch, header in edges:
            if header in self._chain(latch):
                inside = nx.ancestors(nx.restricted_view(network, [header], []), latch) if latch is not header else ()
                self.loops.setdefault(header, {header}).update(inside, [latch])

    def _chain(self, block: Block) -> list[Block]:
        """The block and its dominators, nearest first."""
        chain = [block]
        while chain[-1] is not self.start:
            chain.append(self._dominators[chain[-1]])
        return chain

    def sequels(self) -> dict[tuple[Block, bool], list[Block]]:
        """The blocks that are not written where the jump to them is, by what they follow: a block, or its loop."""
        sequels: dict[tuple[Block, bool], list[Block]] = {}
        for block in list(nx.topological_sort(self.forward))[1:]:
            parent, *above = self._chain(block)[1:]
            left = [h for h in (parent, *above) if h in self.loops and block not in self.loops[h]]
            left = [header for header in left if parent in self.loops[header]]
            is_next = self.exits[parent][0].condition is None
            if self.forward.in_degree(block) > 1 or parent in left or is_next:
                sequels.setdefault((left[-1], True) if left else (parent, False), []).append(block)
        return sequels


def _possible(transitions: Sequence[Transition]) -> Sequence[Transition]:
    """None after one without a condition is ever taken."""
    last = next((at for at, transition in enumerate(transitions) if transition.condition is None), len(transitions))
    return transitions[: last + 1]


_Label = Block | None
"""A place to go: the start of a block, or the end of the body."""


@dataclass(frozen=True)
class _Context:
    """Where falling off the end of the code leads, and where `continue` and `break` do."""

    onward: _Label
    loop: tuple[Block, _Label] | None = None


class _Writer:
    def __init__(self, shape: _LoopForest, namer: Namer) -> None:
        self.shape, self.namer = shape, namer
        self.sequels = shape.sequels()
        self.placed = {block for blocks in self.sequels.values() for block in blocks}
        self.regions: dict[_Label, str] = {}
        """The regions that some jump has asked for, by where their ends lead."""
        self.open_loops: set[Block] = set()

    def whole(self) -> list[Statement]:
        return self._leading_to(None, self._block(self.shape.start, _Context(None)))

    def _leading_to(self, label: _Label, statements: list[Statement]) -> list[Statement]:
        if label not in self.regions:
            return statements
        return [Region(self.regions.pop(label), body=StateGraph.of(statements))]

    def _block(self, block: Block, context: _Context) -> list[Statement]:
        return self._with_sequels(block, block in self.shape.loops, context)

    def _with_sequels(self, block: Block, as_loop: bool, context: _Context) -> list[Statement]:
        """The last sequel is written by the next trip, since a long row of blocks would be too deep a recursion."""
        done: list[Statement] = []
        while True:
            sequels = self.sequels.get((block, as_loop), [])
            contexts = [*(replace(context, onward=sequel) for sequel in sequels), context]
            statements = self._loop(block, contexts[0]) if as_loop else self._own_code(block, contexts[0])
            for sequel, after in zip(sequels[:-1], contexts[1:], strict=False):
                statements = self._leading_to(sequel, statements) + self._block(sequel, after)
            if not sequels:
                return done + statements
            block, as_loop = sequels[-1], sequels[-1] in self.shape.loops
            done += self._leading_to(block, statements)

    def _loop(self, header: Block, context: _Context) -> list[Statement]:
        self.open_loops.add(header)
        statements = self._with_sequels(header, False, _Context(header, (header, context.onward)))
        self.open_loops.remove(header)
        return [_while(self._leading_to(header, statements))]

    def _own_code(self, block: Block, context: _Context) -> list[Statement]:
        own: list[Statement] = list(block.steps()) if isinstance(block, State) else [block]
        return own + self._choice(self.shape.exits[block], context)

    def _choice(self, transitions: Sequence[Transition], context: _Context) -> list[Statement]:
        if not transitions:
            return self._jump(None, context)
        first, *others = transitions
        taken = self._take(first, context)
        if first.condition is None:
            return taken
        if others and _are_opposite(first.condition, others[0].condition):
            otherwise = self._take(others[0], context)
        else:
            otherwise = self._choice(others, context)
        return [Branch(first.condition, StateGraph.of(taken), StateGraph.of(otherwise), location=first.location)]

    def _take(self, transition: Transition, context: _Context) -> list[Statement]:
        target = transition.target
        is_elsewhere = target in self.placed or target in self.open_loops
        return [*transition.assignments, *(self._jump if is_elsewhere else self._block)(target, context)]

    def _jump(self, label: _Label, context: _Context) -> list[Statement]:
        if label is context.onward:
            return []
        if context.loop and label in context.loop:
            return [Continue() if label is context.loop[0] else Break()]
        if label not in self.regions:
            self.regions[label] = self.namer.fresh("skip")
        return [Exit(self.regions[label])]


def _while(statements: list[Statement]) -> Loop:
    """An endless loop, or one with a condition if it starts by testing whether to leave."""
    match statements:
        case [Branch() as test]:
            arms = (test.condition, test.then, test.otherwise), (_negated(test.condition), test.otherwise, test.then)
            for condition, stay, leave in arms:
                if [type(statement) for statement in leave.statements()] == [Break]:
                    return Loop(condition=condition, body=stay, location=test.location)
    return Loop(condition=const(True), body=StateGraph.of(statements))


def _negated(test: Scalar) -> Scalar:
    is_negation = isinstance(test, Op) and test.name in ("logical_not", "invert")
    return test.operands[0] if is_negation else Op("logical_not", (test,))


def _are_opposite(first: Scalar, second: Scalar | None) -> bool:
    if second is None or _negated(first) == second or _negated(second) == first:
        return True
    are_orderings = all(isinstance(test, Op) and test.name in _ORDERINGS for test in (first, second))
    return are_orderings and () != implied(first, False) == implied(second, True)
