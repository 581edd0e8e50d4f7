"""FuseStates."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sdflow.errors import Refusal
from sdflow.ir import Graph, State, Transition, body_around
from sdflow.transformations.core.base import Transformation


class StatePair(NamedTuple):
    first: State
    second: State


@dataclass(frozen=True)
class FuseStates(Transformation[StatePair]):
    """Make one state of two that always run one after the other. Edges keep their conflicting accesses in order.

    before: state: a; state: b
    after:  state: a; b

    Returns the state, which is the first of the two.
    """

    def sites(self, graph: Graph) -> Iterator[StatePair]:
        for transition in reversed(graph.all(Transition)):
            first, second = transition.source, transition.target
            if isinstance(first, State) and isinstance(second, State) and first is not second:
                yield StatePair(first, second)

    def check(self, graph: Graph, site: StatePair) -> Refusal | None:
        first, second = site
        body = body_around(first)
        exits, entries = body.transitions_from(first), [t for t in body.transitions if t.target is second]
        if len(exits) != 1 or exits[0].target is not second or exits[0].condition is not None:
            return Refusal("the second state does not always follow the first.")
        if len(entries) != 1 or second is body.blocks[0]:
            return Refusal("the second state is also reached from elsewhere.")
        if exits[0].assignments:
            return Refusal(f"`{exits[0].assignments[0]}` has to happen between the states.")
        return None

    def rewrite(self, graph: Graph, site: StatePair) -> State:
        first, second = site
        body = body_around(first)
        (link,), onward = body.transitions_from(first), body.transitions_from(second)
        first.set_steps([*first.steps(), *second.steps()])
        for transition in onward:
            transition.source = first
        body.remove(link, second)
        return first
