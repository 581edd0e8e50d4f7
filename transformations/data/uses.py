"""The accesses to one tensor inside a scope, each with the way that leads to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from sdflow.analysis import MemoryAccess, Mode, accesses
from sdflow.ir import (
    Assign,
    Branch,
    Break,
    Call,
    Combiner,
    Continue,
    Element,
    Exit,
    LibraryNode,
    Map,
    Memlet,
    Nest,
    Node,
    Raise,
    State,
    StateGraph,
    Step,
    Tasklet,
    redirect,
)
from sdflow.symbolic import Subset


@dataclass(frozen=True)
class Use:
    """`path` has the scopes and branches between the scope and the element, outermost first."""

    access: MemoryAccess
    path: tuple[Nest | Branch, ...]

    @property
    def element(self) -> Element:
        return self.access.element

    @property
    def subset(self) -> Subset:
        return self.access.subset

    @property
    def mode(self) -> Mode:
        return self.access.mode

    @property
    def wcr(self) -> Combiner | None:
        return self.access.wcr

    @property
    def is_movable(self) -> bool:
        """Whether the access is an edge of a node, rather than part of a condition, a binding or a search."""
        return isinstance(self.element, Tasklet | LibraryNode)

    @property
    def only_through_maps(self) -> bool:
        return all(isinstance(node, Map) for node in self.path)


def uses_in(scope: Nest, tensor: str) -> list[Use]:
    """The accesses in the body of a scope, in the order of the program."""
    found = []
    for access in accesses(scope.body):
        if access.tensor == tensor:
            around = takewhile(lambda outer: outer is not scope, access.element.ancestors())
            path = tuple(outer for outer in around if isinstance(outer, Nest | Branch))[::-1]
            found.append(Use(access, path))
    return found


def runs_straight(scope: Nest) -> bool:
    """Whether every statement that the body reaches is followed by the next."""
    return not any(
        isinstance(part, Break | Continue | Exit | Raise) or (isinstance(part, StateGraph) and not part.structured)
        for part in scope.body.walk()
    )


def move_uses(uses: Sequence[Use], tensor: str, move: Callable[[Use, Memlet], Memlet]) -> None:
    """Send accesses elsewhere. Where only the reads of a node are listed, its writes stay."""
    by_node: dict[Element, list[Use]] = {}
    for use in uses:
        by_node.setdefault(use.element, []).append(use)
    by_state: dict[State, dict[Node, Sequence[Step]]] = {}
    for node, own in by_node.items():
        assert isinstance(node, Node) and isinstance(node.parent, State)
        by_state.setdefault(node.parent, {})[node] = [_moved(node.parent.step_of(node), own, tensor, move)]
    for state, replacements in by_state.items():
        state.replace(replacements)


def _moved(step: Step, uses: Sequence[Use], tensor: str, move: Callable[[Use, Memlet], Memlet]) -> Step:
    moved = redirect(step, tensor, lambda memlet: move(uses[0], memlet))
    if any(use.mode != "read" for use in uses):
        return moved
    if isinstance(step, Assign) and isinstance(moved, Assign):
        return replace(moved, target=step.target)
    assert isinstance(step, Call) and isinstance(moved, Call)
    return Call(moved.node, {**moved.memlets, **{port: step.memlets[port] for port in step.node.OUTPUTS}})
