"""How many bytes a part of a graph has to move, and how many operations it does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from sdflow.analysis.context import facts_at
from sdflow.analysis.integers import axes_of
from sdflow.analysis.memory_accesses import MemoryAccess, accesses
from sdflow.analysis.propagation import box_around, varying_symbols
from sdflow.ir import (
    Access,
    Assign,
    Axis,
    Call,
    Edge,
    Element,
    LibraryNode,
    Map,
    Namer,
    Node,
    Op,
    Operand,
    Scalar,
    Search,
    State,
    Storage,
    Tasklet,
    cached_on_graph,
    expansion,
)
from sdflow.symbolic import ONE, ZERO, Expr, Subset, minimum, total

_IN_MEMORY = (Storage.HOST, Storage.GPU_GLOBAL)


@dataclass(frozen=True)
class Cost:
    """Counts in terms of symbols. A count that depends on data holds the symbol that the data is bound to.

    An outermost map or library node moves each element of memory once at most, as if caches were perfect.
    Both arms of a branch count, a while loop counts as one trip, and no range is taken to be empty.
    """

    bytes_read: Expr = ZERO
    bytes_written: Expr = ZERO
    operations: Expr = ZERO

    @property
    def bytes(self) -> Expr:
        return self.bytes_read + self.bytes_written


def value_at(count: Expr, sizes: Mapping[str, int]) -> int | None:
    """A count as a number, if the sizes decide it."""
    return max(count.evaluate(sizes), 0) if count.symbols <= sizes.keys() else None


@cached_on_graph
def cost_of(element: Element) -> Cost:
    """The cost of one run of an element of a valid graph. That of an edge is the data that it carries."""
    if isinstance(element, Edge):
        return _carried(element)
    read, written = [], []
    for node in _outermost_nodes(element):
        loops = _scopes(node, element)
        moved = _traffic(node, accesses(node))
        read.append(_repeated(moved.bytes_read, loops))
        written.append(_repeated(moved.bytes_written, loops))
    simplify = facts_at(element).simplify
    return Cost(simplify(total(read)), simplify(total(written)), simplify(_operations(element, {})))


def unsimplified_cost(node: Map | LibraryNode) -> Cost:
    """For a count that will only be evaluated. Simplifying that of a tiled stencil takes seconds."""
    return replace(_traffic(node, accesses(node)), operations=_operations(node, {}))


def repeats(element: Element, root: Element) -> Expr:
    """How often an element runs in one run of a scope around it, counted as a `Cost` is."""
    return facts_at(root).simplify(_repeated(ONE, _scopes(element, root)))


def repeating_axes(element: Element, root: Element) -> list[Axis]:
    """The indices over which an element is repeated in one run of a scope around it."""
    return _counted_axes(_scopes(element, root))


def _carried(edge: Edge) -> Cost:
    reading = isinstance(edge.source, Access)
    node = edge.target if reading else edge.source
    if edge.memlet.tensor is None:
        return Cost()
    if edge.memlet.subset is not None:
        size = edge.memlet.subset.size * edge.tensor(edge.memlet.tensor).dtype.itemsize
    else:
        size = _bytes(
            node, [t for t in accesses(node) if t.tensor == edge.memlet.tensor and (t.mode == "read") == reading]
        )
    return Cost(bytes_read=size) if reading else Cost(bytes_written=size)


def _outermost_nodes(element: Element) -> Iterator[Node]:
    if isinstance(element, Map | Tasklet | LibraryNode):
        yield element
    else:
        for child in element.children():
            yield from _outermost_nodes(child)


def _scopes(element: Element, root: Element) -> list[Element]:
    """What stands between a root, itself included, and an element inside it; outermost first."""
    around = [element, *element.ancestors()]
    return around[around.index(root) : 0 : -1]


def _traffic(node: Node, accessed: Iterable[MemoryAccess]) -> Cost:
    groups: dict[tuple[bool, str], list[MemoryAccess]] = defaultdict(list)
    for access in accessed:
        if node.tensor(access.tensor).storage in _IN_MEMORY:
            for written in {"read": (False,), "write": (True,), "update": (False, True)}[access.mode]:
                groups[written, access.tensor].append(access)
    sizes = [(written, _bytes(node, group)) for (written, _), group in groups.items()]
    return Cost(
        total(size for written, size in sizes if not written), total(size for written, size in sizes if written)
    )


def _bytes(node: Node, accessed: Sequence[MemoryAccess]) -> Expr:
    """The box around the accesses, or their number where they leave gaps in it."""
    if not accessed:
        return ZERO
    name = accessed[0].tensor
    box = box_around(accessed, node, name).size
    count = total(_repeated(access.subset.size, access.scopes) for access in accessed)
    dense = all(map(_leaves_no_gaps, accessed)) or not count.symbols.isdisjoint(varying_symbols(node))
    return (box if dense else minimum(box, count)) * node.tensor(name).dtype.itemsize


def _leaves_no_gaps(access: MemoryAccess) -> bool:
    """Whether each subscript is an index of its own that counts in ones, plus an offset."""
    axes = [axis for scope in access.scopes for axis in axes_of(scope)]
    counting = {axis.name for axis in axes if axis.range.step in (1, -1)}
    counting.update(f"_{at}" for at in range(len(access.subset.shape)))
    inner = varying_symbols(access.root) | counting
    used = [(index, name) for index in access.subset.indices for name in sorted(index.symbols & inner)]
    distinct = len({name for _, name in used}) == len(used)
    return distinct and all(name in counting and index.coefficient(name) in (1, -1) for index, name in used)


def _repeated(count: Expr, scopes: Iterable[Element]) -> Expr:
    """The sum of a count over the iterations of scopes. It is exact where the count is linear in each index."""
    for axis in reversed(_counted_axes(scopes)):
        first, last = (count.substitute({axis.name: axis.range.at(at)}) for at in (0, axis.length - 1))
        count = first * axis.length if first == last else (first + last) * axis.length // 2
    return count


def _counted_axes(scopes: Iterable[Element]) -> list[Axis]:
    """Original indices stand in for their sources, so that iterations which a tail guard skips do not count."""
    axes: dict[str, Axis] = {}
    for scope in scopes:
        axes.update((axis.name, axis) for axis in (scope.params if isinstance(scope, Map) else axes_of(scope)))
        for derivation in scope.derived if isinstance(scope, Map) else ():
            if not isinstance(derivation, Search) and all(name in axes for name in derivation.sources):
                axes = {name: axis for name, axis in axes.items() if name not in derivation.sources}
                axes.update((axis.name, axis) for axis in derivation.axes)
    return list(axes.values())


def _operations(root: Element, operands: Mapping[str, Operand]) -> Expr:
    """`operands` has the tensors that an expansion, which stands in no graph, finds outside itself."""
    counts = []
    for node in root.walk():
        if isinstance(node, Tasklet | LibraryNode) and isinstance(node.parent, State):
            step = node.parent.step_of(node)
            assert not isinstance(step, Map)
            counts.append(_repeated(_step_operations(step, operands), _scopes(node, root)))
    return total(counts)


def _step_operations(step: Assign | Call, outer: Mapping[str, Operand]) -> Expr:
    if isinstance(step, Assign):
        return ONE * (_count(step.value) + (_count(step.target.wcr.combine) if step.target.wcr else 0))
    operands = {}
    for port, memlet in step.memlets.items():
        tensor = step.node.tensor(memlet.name) if step.node.owner_of(memlet.name) else outer[memlet.name].tensor
        operands[port] = Operand(tensor, memlet.subset or Subset())
    if (declared := step.node.operations(operands)) is not None:
        return declared
    namer = Namer(step.uses.symbols | step.uses.tensors)
    return _operations(State.of(expansion(step, namer, operands)), {o.tensor.name: o for o in operands.values()})


def _count(value: Scalar) -> int:
    return sum(isinstance(node, Op) for node in value.bottom_up())
