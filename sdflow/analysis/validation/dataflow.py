"""Checks that the result does not depend on an order that the graph leaves open, or on memory that was never set."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from sdflow.analysis.conflicts import conflict, overlap, precedes
from sdflow.analysis.context import facts_inside
from sdflow.analysis.dependence import race
from sdflow.analysis.memory_accesses import accesses
from sdflow.analysis.validation.check import Check, problem
from sdflow.errors import Refusal
from sdflow.ir import Copy, Graph, LibraryNode, Map, Nest, Node, State, Step, Tensor, node_of, title
from sdflow.symbolic import ONE, at_least, view_axis
from sdflow.symbolic.facts import Facts


def map_has_no_race(scope: Map) -> Iterator[Refusal]:
    return filter(None, [race(scope)])


def conflicts_are_ordered(state: State) -> Iterator[Refusal]:
    """Sets of steps are kept as the bits of an int, so that a long chain stays quick."""
    steps = state.steps()
    if len(steps) < 2:
        return
    earlier = _predecessors(state, steps)
    readers: dict[str, int] = defaultdict(int)
    writers: dict[str, int] = defaultdict(int)
    for at, step in enumerate(steps):
        uses, rivals = step.uses, 0
        for name in uses.tensors:
            rivals |= writers[name] | (readers[name] if name in uses.changes else 0)
            (writers if name in uses.changes else readers)[name] |= 1 << at
        for other in _members(rivals & ~earlier[node_of(step)], steps):
            if found := conflict(accesses(other), accesses(step)):
                reason = f"`{title(other)}` and `{title(step)}` both use {found.tensor}, and no path orders them."
                yield found.refusal(reason, "Join them with an ordering edge, or put them in two states.")
                break


def _predecessors(state: State, steps: Sequence[Step]) -> dict[Node, int]:
    """The steps that have a path to each node, the node itself included."""
    reach = {node_of(step): 1 << at for at, step in enumerate(steps)}
    for node in state.ordered_nodes():
        reach.setdefault(node, 0)
        for edge in state.edges_into(node):
            reach[node] |= reach[edge.source]
    return reach


def _members(bits: int, steps: Sequence[Step]) -> Iterator[Step]:
    while bits:
        at = bits.bit_length() - 1
        bits ^= 1 << at
        yield steps[at]


def library_outputs_stand_apart(node: LibraryNode) -> Iterator[Refusal]:
    accessed = accesses(node)
    for at, output in enumerate(accessed):
        if output.mode == "read":
            continue
        for other in accessed[:at]:
            is_in_place = node.HAS_EFFECTS and other.mode == "read" and other.subset == output.subset
            if not is_in_place and other.tensor == output.tensor and (found := overlap(other, output)):
                reason = f"The output {output} of {title(node)} overlaps its operand {other}."
                yield found.refusal(reason, "Write to a temporary, and copy that.")
        axes = [view_axis(axis) for axis in range(len(output.subset.shape))]
        if axes and overlap(output, output, precedes(axes)):
            yield problem(node, f"The output {output} of {title(node)} may hold an element twice.", "Mend the subset.")


def temporaries_are_written(scope: Nest) -> Iterator[Refusal]:
    """Copying memory that was never set is harmless, and is how a partly written array reaches a GPU."""
    if not scope.tensors:
        return
    uses = scope.body.uses
    given = uses.writes.union(scope.arguments if isinstance(scope, Graph) else ())
    for name in sorted((uses.reads | uses.updates).intersection(scope.tensors) - given):
        readers = (t for t in accesses(scope.body) if t.tensor == name and not isinstance(t.element, Copy))
        if scope.tensors[name].size != 0 and (access := next(readers, None)):
            remedy = "Give it a value first, or make it an argument."
            yield problem(access.element, f"{access} is used, but nothing ever sets {name}.", remedy)


def layouts_do_not_overlap(scope: Nest) -> Iterator[Refusal]:
    """Analysis takes different subscripts for different elements. The strides of arguments are checked at the call."""
    for name, tensor in scope.tensors.items():
        if tensor.strides is None or (isinstance(scope, Graph) and name in scope.arguments):
            continue
        if not _is_nested(tensor, facts_inside(scope).assuming(*(at_least(extent, 1) for extent in tensor.shape))):
            remedy = "Make each stride at least the next smaller one times that one's extent."
            yield problem(scope, f"The strides of `{tensor}` may give two elements one address.", remedy)


def _is_nested(tensor: Tensor, facts: Facts) -> bool:
    left = [(stride, extent) for stride, extent in zip(tensor.layout, tensor.shape, strict=True) if extent != 1]
    span = ONE
    while left:
        finest = next(
            (a for a in left if all(facts.proves(at_least(b[0], a[0] * a[1])) for b in left if b is not a)), None
        )
        if finest is None or not facts.proves(at_least(finest[0], span)):
            return False
        left.remove(finest)
        span = finest[0] * finest[1]
    return True


CHECKS: tuple[Check, ...] = (
    (Map, map_has_no_race),
    (State, conflicts_are_ordered),
    (LibraryNode, library_outputs_stand_apart),
    (Nest, temporaries_are_written),
    (Nest, layouts_do_not_overlap),
)
