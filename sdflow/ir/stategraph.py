"""A state graph: blocks joined by transitions, and its reading as a list of statements."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain, count, groupby
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from sdflow.errors import Unsupported
from sdflow.ir.census import Census
from sdflow.ir.element import Element, cached_on_contents
from sdflow.ir.indices import Binding
from sdflow.ir.network import Network, Ranked, common_ends, members
from sdflow.ir.nodes import Assign, Call, Node
from sdflow.ir.scalar import Scalar
from sdflow.ir.state import Block, State, Step
from sdflow.ir.uses import Uses

if TYPE_CHECKING:
    from sdflow.ir.maps import Map

Statement: TypeAlias = "Assign | Call | Map | Binding | Block"
Line: TypeAlias = tuple[Block | Binding, ...]

_SHORT_BODY = 32
"""Up to this many statements, starting afresh is quicker than keeping track of what has changed."""


class Transition(Element):
    """After a block, the first of its transitions whose condition holds is taken; if none does, the body ends."""

    source: Block
    target: Block
    condition: Scalar | None = None
    assignments: tuple[Binding, ...] = ()

    @property
    def uses(self) -> Uses:
        return Uses.union((Uses.of(self.condition), *map(uses_of, self.assignments)))

    @property
    def declared_names(self) -> frozenset[str]:
        return frozenset(binding.name for binding in self.assignments)

    def heading(self) -> str:
        return "; ".join([*([f"if {self.condition}"] if self.condition else []), *map(str, self.assignments)])


class StateGraph(Network[Block, Transition]):
    """The body of a graph, map, loop or branch. It starts at its first block."""

    CHILDREN = ("blocks", "transitions")
    EDGE = Transition

    blocks: tuple[Block, ...] = members()
    transitions: tuple[Transition, ...] = members()

    if TYPE_CHECKING:
        _derived: ClassVar[dict[str, Any]]
        """What outlives a change further inside: the census, and the results of some methods, by name."""

    def __new__(cls, *args: Any, **kwargs: Any) -> StateGraph:
        self: StateGraph = super().__new__(cls)
        self.__dict__["_derived"] = {}
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_derived": {}}

    @classmethod
    def empty(cls) -> StateGraph:
        return cls((State(),))

    @classmethod
    def of(cls, statements: Iterable[Statement]) -> StateGraph:
        body = cls()
        body.set_statements(statements)
        return body

    @property
    def census(self) -> Census:
        census: Census = self._derived.get("census") or self._derived.setdefault("census", Census(self))
        return census

    @property
    def is_long(self) -> bool:
        """Whether it pays to ask the census, rather than all the statements."""
        blocks = self._order["blocks"]
        return len(blocks) > _SHORT_BODY or any(isinstance(b, State) and b.node_count > _SHORT_BODY for b in blocks)

    @property
    @cached_on_contents
    def uses(self) -> Uses:
        if self.is_long:
            return self.census.uses
        return Uses.union([*(block.uses for block in self.blocks), *(t.uses for t in self.transitions)])

    @property
    @cached_on_contents
    def declared_names(self) -> frozenset[str]:
        return frozenset(self.census.declared) if self.is_long else super().declared_names

    def transitions_from(self, block: Block) -> Sequence[Transition]:
        return self.edges_from(block)

    def bindings(self) -> tuple[Binding, ...]:
        """Those on the transitions."""
        if "bindings" not in self._derived:
            self._derived["bindings"] = tuple(binding for t in self.transitions for binding in t.assignments)
        bindings: tuple[Binding, ...] = self._derived["bindings"]
        return bindings

    def chain(self) -> Line | None:
        """The blocks and bindings in order, if they form one line without conditions."""
        if "chain" not in self._derived:
            self._derived["chain"] = self._chain()
        line: Line | None = self._derived["chain"]
        return line

    def _chain(self) -> Line | None:
        blocks = self.blocks
        if len(self.transitions) != max(len(blocks) - 1, 0):
            return None
        line: list[Block | Binding] = list(blocks[:1])
        seen = dict.fromkeys(blocks[:1])
        while len(seen) < len(blocks):
            exits = self.transitions_from(next(reversed(seen)))
            if len(exits) != 1 or exits[0].condition is not None or exits[0].target in seen:
                return None
            line += [*exits[0].assignments, exits[0].target]
            seen[exits[0].target] = None
        return tuple(line)

    @property
    def structured(self) -> bool:
        return self.chain() is not None

    def statements(self) -> tuple[Statement, ...]:
        """What a structured body does, in order, with each state opened into its steps."""
        if "statements" not in self._derived:
            parts = [item.steps() if isinstance(item, State) else (item,) for item in self._line()]
            self._derived["statements"] = parts[0] if len(parts) == 1 else tuple(chain.from_iterable(parts))
        statements: tuple[Statement, ...] = self._derived["statements"]
        return statements

    def positions(self) -> dict[Any, int]:
        """Where each node and block stands among the statements."""
        if "positions" not in self._derived:
            parts = (item.step_nodes() if isinstance(item, State) else (item,) for item in self._line())
            self._derived["positions"] = dict(zip(chain.from_iterable(parts), count()))
        positions: dict[Any, int] = self._derived["positions"]
        return positions

    def _line(self) -> Line:
        line = self.chain()
        if line is None:
            raise Unsupported(
                "This needs structured control flow, but the states here branch or form a cycle.",
                self.nearest_location,
                "Raise them to loops and branches first.",
            )
        return line

    def set_statements(self, statements: Iterable[Statement]) -> None:
        """Become a line of these statements, with neighbouring steps sharing a state.

        In a long body, only the blocks around the statements that differ from the present ones are looked at.
        """
        new, line = tuple(statements), self.chain()
        with self.editing():
            if line is None or len(new) <= _SHORT_BODY:
                self.set_chain(self._in_states([(statement,) for statement in new], self.blocks, in_order=True))
                return
            parts = [_sound_statements(item) for item in line]
            old, starts = list(chain.from_iterable(parts)), [0, *accumulate(map(len, parts))]
            head, tail = common_ends(old, new)
            # The blocks on either side of the difference take part, since its steps may join theirs.
            first, stop = max(bisect_left(starts, head) - 1, 0), min(bisect_right(starts, len(old) - tail), len(line))
            end = len(new) - tail
            left, right = new[starts[first] : head], new[end : end + starts[stop] - (len(old) - tail)]
            pieces = [piece for piece in (left, *((s,) for s in new[head:end]), right) if piece]
            changed = (*line[:first], *self._in_states(pieces, line[first:stop], in_order=False), *line[stop:])
            if self._taken or len(changed) != len(line) or sum(common_ends(line, changed)) < len(line):
                self.set_chain(changed)

    def _in_states(
        self, pieces: Sequence[Sequence[Any]], old: Iterable[Block | Binding], *, in_order: bool
    ) -> list[Block | Binding]:
        """Blocks for pieces that are each some steps, or one other statement. Old states are used again."""
        groups = groupby(pieces, key=lambda piece: isinstance(piece[0], Assign | Call | Node))
        runs = [(are_steps, list(chain.from_iterable(group))) for are_steps, group in groups]
        given = {item for are_steps, run in runs if not are_steps for item in run if isinstance(item, State)}
        spare = {item: None for item in old if isinstance(item, State) and item.parent is self and item not in given}
        states = {} if in_order else _present_states({at: run for at, (steps, run) in enumerate(runs) if steps}, spare)
        unused = (state for state in spare if state not in states.values())
        line: list[Block | Binding] = []
        for at, (are_steps, run) in enumerate(runs):
            if are_steps:
                state = states.get(at) or next(unused, None) or State()
                state.set_steps(run)
                line.append(state)
            else:
                line += run
        return line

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
        with self.editing():
            self.blocks, self.transitions = tuple(blocks), tuple(transitions)
        self._derived["chain"] = tuple(line)

    def exchange(self, attribute: str, removed: Ranked, added: Ranked, is_wiring: bool) -> None:
        super().exchange(attribute, removed, added, is_wiring)
        self._forget("chain", "bindings", "statements", "positions")
        self._count_again(removed.keys() ^ added.keys())

    def _notice(self, child: Element, attribute: str | None) -> None:
        super()._notice(child, attribute)
        if isinstance(child, Transition):
            self._forget("chain", "bindings", "statements", "positions")
        if not isinstance(child, State):
            self._count_again((child,))

    def notice_nodes(self, state: State, nodes: Iterable[Node], *, steps_changed: bool) -> None:
        """This is for the body's states to call."""
        if steps_changed:
            self._forget("statements", "positions")
        if "census" in self._derived:
            self.census.notice_nodes(state, nodes)

    def forget_derived(self) -> None:
        super().forget_derived()
        self._forget("census")

    def _forget(self, *names: str) -> None:
        for name in names if self._derived else ():
            self._derived.pop(name, None)

    def _count_again(self, elements: Iterable[Element]) -> None:
        if "census" in self._derived:
            self.census.notice(elements)


def _sound_statements(item: Block | Binding) -> Sequence[object]:
    if not isinstance(item, State):
        return (item,)
    steps = item.sound_steps()
    return (None,) if steps is None else steps


def _present_states(runs: dict[int, list[Step]], spare: Iterable[State]) -> dict[int, State]:
    """For runs of steps, the states that hold them now. Longer runs choose first, so that fewer steps move."""
    states, free = {}, set(spare)
    for at, run in sorted(runs.items(), key=lambda item: -len(item[1])):
        nodes = (step if isinstance(step, Node) else step.node for step in (run[len(run) // 2], run[0], run[-1]))
        if state := next((node.parent for node in nodes if node and node.parent in free), None):
            assert isinstance(state, State)
            states[at] = state
            free.remove(state)
    return states


def uses_of(statement: Statement | Step | StateGraph) -> Uses:
    """The outer names that a statement depends on and changes."""
    if isinstance(statement, Binding):
        return Uses.of(statement.value) | Uses(symbols=statement.symbols, assigned=frozenset((statement.name,)))
    return statement.uses
