"""Moving the checks on index arguments into the kernels that read them.

Checking an argument's facts before each call reads all of it once more, and on a GPU waits for that.
A comparison where each index is used costs next to nothing.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from sdflow.analysis.validation.bounds import bounds_guards, bounds_problems
from sdflow.ir import (
    Binding,
    Branch,
    Builder,
    Element,
    Graph,
    IndexFacts,
    Load,
    Loop,
    Map,
    Nest,
    Raise,
    Scalar,
    Search,
    Storage,
    Tensor,
    op,
    own_bindings,
)
from sdflow.symbolic import Expr, Range, sym
from sdflow.transformations.offload.placing import make_kernel


def with_index_checks(graph: Graph, names: Collection[str]) -> Graph | None:
    """A copy that stays within its arrays whatever these arguments hold, and raises where they break their facts.

    None where that cannot be proved, or where a loop would check the same indices again and again.
    """
    checking = graph.copy()
    tensors = [graph.tensors[name] for name in names]
    readers = [element for element in checking.walk() if any(_read(b, names) for b in own_bindings(element))]
    if not graph.body.structured or any(map(_is_repeated, readers)):
        return None
    unpaired = {d.offsets for node in graph.all(Map) for d in node.derived if isinstance(d, Search)}
    swept: set[str] = set()
    for element in readers:
        bindings = _without_second_checks(element, swept)
        swept |= {tensor.name for tensor in tensors if _binds_every_segment(element, tensor)}
        limited = tuple(_limited(checking, bindings, names, unpaired))
        setattr(element, "bindings" if isinstance(element, Map) else "assignments", limited)
    for tensor in tensors:
        if tensor.facts.sorted and tensor.name in unpaired:
            _check_order_first(checking, tensor)
    blind = checking.copy()
    blind.declare(*(replace(tensor, facts=IndexFacts()) for tensor in tensors))
    is_safe = not bounds_problems(blind) and bounds_guards(blind) == bounds_guards(graph)
    return checking if is_safe else None


def _read(binding: Binding, names: Collection[str]) -> Load | None:
    value = binding.value
    return value if isinstance(value, Load) and value.tensor in names and binding.limit is None else None


def _is_repeated(element: Element) -> bool:
    around = [scope for scope in (element, *element.ancestors()) if isinstance(scope, Loop | Map)]
    return bool(around) and isinstance(around[-1], Loop) and any(isinstance(scope, Map) for scope in around)


def _binds_every_segment(node: Element, offsets: Tensor) -> bool:
    if not isinstance(node, Map) or node.derived or node.enclosing(Nest) is not node.graph or node.enclosing(Branch):
        return False
    if not offsets.facts.sorted or [axis.range for axis in node.params] != [Range.of(offsets.shape[0] - 1)]:
        return False
    number = node.params[0].index
    return [binding.value for binding in node.bindings[:2]] == [offsets[number + 1], offsets[number]]


def _without_second_checks(element: Element, swept: Collection[str]) -> tuple[Binding, ...]:
    """Offsets that an earlier map has checked need no limit where only other bindings, which clamp them, use them."""
    if not isinstance(element, Map):
        return own_bindings(element)
    return tuple(
        replace(binding, value=_unsigned(load))
        if (load := _read(binding, swept)) and binding.name not in element.body.uses.symbols
        else binding
        for binding in element.bindings
    )


def _limited(
    graph: Graph, bindings: tuple[Binding, ...], names: Collection[str], unpaired: set[str]
) -> Iterator[Binding]:
    """A segment's start that is bound after its stop is limited by it, which checks their order too."""
    stops: dict[tuple[str, tuple[Expr, ...]], str] = {}
    starts: set[str] = set()
    for binding in bindings:
        load = _read(binding, names)
        allowed = graph.tensors[load.tensor].facts.within if load else None
        if load is None or allowed is None:
            yield binding
            continue
        limit = allowed.stop
        if graph.tensors[load.tensor].facts.sorted:
            if stop := stops.get((load.tensor, (load.indices[0] + 1,))):
                limit = sym(stop) + 1
                starts.add(load.tensor)
            stops[load.tensor, load.indices] = binding.name
        yield replace(binding, value=_unsigned(load), limit=limit)
    unpaired.update({tensor for tensor, _ in stops} - starts)


def _unsigned(load: Load) -> Scalar:
    """A limit would count a negative index from the end."""
    return load.astype(np.dtype(f"u{load.dtype.itemsize}"))


def _check_order_first(graph: Graph, tensor: Tensor) -> None:
    build = Builder(graph.namer(), tensor.location)
    with build.map(segment=tensor.shape[0] - 1) as at:
        broken = op("greater", _unsigned(tensor[at]), _unsigned(tensor[at + 1]))
        if tensor.facts.within:
            broken = op("logical_or", broken, op("greater_equal", _unsigned(tensor[at + 1]), tensor.facts.within.stop))
        with build.if_(broken):
            build.add(Raise("ValueError", f"{tensor.name} falls, or is out of range."))
    graph.body.set_statements([*build.statements, *graph.body.statements()])
    (node,) = build.statements
    if tensor.storage == Storage.GPU_GLOBAL and isinstance(node, Map):
        make_kernel(node)
