"""A state graph: blocks joined by transitions, and its reading as a list of statements."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, TypeAlias

import networkx as nx

from sdflow.errors import Unsupported
from sdflow.ir.element import Element, cached_on_contents
from sdflow.ir.indices import Binding
from sdflow.ir.nodes import Assign, Call, Node
from sdflow.ir.scalar import Scalar
from sdflow.ir.state import Block, State, Step
from sdflow.ir.uses import Uses

if TYPE_CHECKING:
    from sdflow.ir.maps import Map

Statement: TypeAlias = "Assign | Call | Map | Binding | Block"


class Transition(Element):
    """After a block, the first of its transitions whose condition holds is taken; if none does, the body ends."""

    source: Block
    target: Block
    condition: Scalar | None = None
    assignments: tuple[Binding, ...] = ()

    @property
    def uses(self) -> Uses:
        return Uses.union((Uses.of(self.condition), *map(uses_of, self.assignments)))


class StateGraph(Element):
    """The body of a graph, map, loop or branch. It starts at its first block."""

    CHILDREN = ("blocks", "transitions")

    blocks: tuple[Block, ...] = ()
    transitions: tuple[Transition, ...] = ()

    @classmethod
    def of(cls, statements: Iterable[Statement]) -> StateGraph:
        body = cls()
        body.set_statements(statements)
        return body

    @property
    @cached_on_contents
    def network(self) -> nx.MultiDiGraph[Block]:
        """The control flow, with each `Transition` as its own key. It is frozen, like a state's."""
        network: nx.MultiDiGraph[Block] = nx.MultiDiGraph()
        network.add_nodes_from(self.blocks)
        for transition in self.transitions:
            network.add_edge(transition.source, transition.target, key=transition)
        nx.freeze(network)
        return network

    @property
    @cached_on_contents
    def uses(self) -> Uses:
        return Uses.union([*(block.uses for block in self.blocks), *(t.uses for t in self.transitions)])

    def transitions_from(self, block: Block) -> Sequence[Transition]:
        return self._exits().get(block, ())

    @cached_on_contents
    def _exits(self) -> dict[Block, list[Transition]]:
        exits: dict[Block, list[Transition]] = {}
        for transition in self.transitions:
            exits.setdefault(transition.source, []).append(transition)
        return exits

    @cached_on_contents
    def chain(self) -> tuple[Block | Binding, ...] | None:
        """The blocks and bindings in order, if they form one line without conditions."""
        if len(self.transitions) != max(len(self.blocks) - 1, 0):
            return None
        line: list[Block | Binding] = list(self.blocks[:1])
        seen = dict.fromkeys(self.blocks[:1])
        while len(seen) < len(self.blocks):
            exits = self.transitions_from(next(reversed(seen)))
            if len(exits) != 1 or exits[0].condition is not None or exits[0].target in seen:
                return None
            line += [*exits[0].assignments, exits[0].target]
            seen[exits[0].target] = None
        return tuple(line)

    @property
    def structured(self) -> bool:
        return self.chain() is not None

    @cached_on_contents
    def statements(self) -> tuple[Statement, ...]:
        """What a structured body does, in order, with each state opened into its steps."""
        line = self.chain()
        if line is None:
            raise Unsupported(
                "This needs structured control flow, but the states here branch or form a cycle.",
                self.nearest_location,
                "Raise them to loops and branches first.",
            )
        return tuple(part for item in line for part in (item.steps() if isinstance(item, State) else (item,)))

    def set_statements(self, statements: Iterable[Statement]) -> None:
        """Become a line of these statements, with neighbouring steps sharing a state."""
        statements = list(statements)
        spare = [block for block in reversed(self.blocks) if isinstance(block, State) and block.parent is self]
        spare = [state for state in spare if not any(state is statement for statement in statements)]
        line: list[Block | Binding] = []
        for are_steps, group in groupby(statements, key=lambda s: isinstance(s, Assign | Call | Node)):
            members = list(group)
            if are_steps:
                state = spare.pop() if spare else State()
                state.set_steps(member for member in members if not isinstance(member, Block | Binding))
                line.append(state)
            else:
                line += [member for member in members if isinstance(member, Block | Binding)]
        self.set_chain(line)

    def set_chain(self, line: Sequence[Block | Binding]) -> None:
        """Become a line of these blocks. Bindings ride on transitions, so they may need an empty state at an end."""
        line = [*([State()] if not line or isinstance(line[0], Binding) else []), *line]
        line += [State()] if isinstance(line[-1], Binding) else []
        old = {(t.source, t.target, t.condition, t.assignments): t for t in self.transitions}
        blocks: list[Block] = []
        transitions: list[Transition] = []
        pending: tuple[Binding, ...] = ()
        for item in line:
            if isinstance(item, Binding):
                pending += (item,)
                continue
            if blocks:
                key = (blocks[-1], item, None, pending)
                transitions.append(old.get(key) or Transition(*key))
            blocks.append(item)
            pending = ()
        self.blocks, self.transitions = tuple(blocks), tuple(transitions)

    def add(self, *parts: Block | Transition) -> None:
        self.blocks += tuple(part for part in parts if isinstance(part, Block))
        self.transitions += tuple(part for part in parts if isinstance(part, Transition))

    def remove(self, *parts: Block | Transition) -> None:
        """Remove transitions, and blocks with their transitions."""
        gone = set(parts)
        self.transitions = tuple(t for t in self.transitions if gone.isdisjoint((t, t.source, t.target)))
        self.blocks = tuple(block for block in self.blocks if block not in gone)


def uses_of(statement: Statement | Step | StateGraph) -> Uses:
    """The outer names that a statement depends on and changes."""
    if isinstance(statement, Binding):
        return Uses.of(statement.value) | Uses(symbols=statement.symbols, assigned=frozenset((statement.name,)))
    return statement.uses
