"""Checks of dtypes, ranks and the properties of tensors."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import cache
from typing import get_args

from sdflow.analysis.integers import axes_of
from sdflow.analysis.validation.check import Check, problem
from sdflow.analysis.validation.structure import map_outside_matches_body
from sdflow.errors import Refusal, Unsupported
from sdflow.ir import (
    Allocate,
    Binding,
    Branch,
    Call,
    Combiner,
    DType,
    Edge,
    Element,
    Graph,
    Index,
    IndexFacts,
    LibraryNode,
    Load,
    Loop,
    Map,
    Nest,
    Port,
    Raise,
    Scalar,
    Search,
    State,
    Storage,
    Swap,
    Tasklet,
    Tensor,
    Transition,
    title,
)
from sdflow.ir.control import ErrorName
from sdflow.ir.dtypes import BOOL, INT64, as_dtype, dtype_name
from sdflow.ir.graph import flatten_results
from sdflow.symbolic import is_view_axis

MAX_DIMENSIONS = 64
MAX_SIZE_TERMS = 10_000
MAX_BYTES = 1 << 56


def tensors_are_well_formed(scope: Nest) -> Iterator[Refusal]:
    for name, tensor in scope.tensors.items():
        faults = _tensor_faults(tensor) if name == tensor.name else [f"is declared under the name {name}"]
        for fault in faults:
            reason = f"The tensor {tensor.name} {fault}."
            yield Refusal(reason, tensor.location or scope.nearest_location, None, "Mend its declaration.", (scope.id,))


def _tensor_faults(tensor: Tensor) -> Iterator[str]:
    if not _is_supported(tensor.dtype):
        yield f"has the unsupported dtype {tensor.dtype}"
    if tensor.strides is not None and len(tensor.strides) != tensor.ndim:
        yield f"has {tensor.ndim} dimensions but {len(tensor.strides)} strides"
    if tensor.ndim > MAX_DIMENSIONS or math.prod(len(extent.terms) or 1 for extent in tensor.shape) > MAX_SIZE_TERMS:
        yield f"has more than {MAX_DIMENSIONS} dimensions, or a size of more than {MAX_SIZE_TERMS:,} terms"
        return
    sizes = (tensor.size, *tensor.shape, *(tensor.strides or ())) if tensor.shape else ()
    if any(abs(factor) * tensor.dtype.itemsize > MAX_BYTES for size in sizes for _, factor in size.terms):
        yield "is larger than any memory"
    if any(extent.is_constant and extent.offset < 0 for extent in tensor.shape):
        yield "has a negative extent"
    if tensor.owners and tensor.storage not in (Storage.REGISTER, Storage.GPU_SHARED):
        yield "has owner dimensions, but is not on chip"
    if len({*tensor.owners}) != len(tensor.owners) or not all(0 <= axis < tensor.ndim for axis in tensor.owners):
        yield f"has no distinct dimensions {tensor.owners}"
    if tensor.resizable and not all(extent.name for extent in tensor.shape):
        yield "is resizable, so each extent must be a symbol of its own"
    if tensor.resizable and tensor.storage not in (Storage.HOST, Storage.GPU_GLOBAL):
        yield f"cannot be resizable in {tensor.storage} storage"
    if tensor.facts != IndexFacts() and tensor.dtype.kind not in "iu":
        yield "has facts about indices, but holds no integers"


@cache
def _is_supported(dtype: DType) -> bool:
    try:
        return bool(as_dtype(dtype) == dtype)
    except Unsupported:
        return False


def interface_is_reachable(graph: Graph) -> Iterator[Refusal]:
    for name in graph.arguments:
        tensor = graph.tensors.get(name)
        if tensor is None:
            continue
        if tensor.resizable or tensor.storage not in (Storage.HOST, Storage.GPU_GLOBAL):
            yield problem(graph, f"The argument {name} cannot be `{tensor}`.", "Copy it into a tensor of that kind.")
        if tensor.facts.within and not tensor.facts.within.symbols <= graph.symbols.keys():
            yield problem(graph, f"The range of the values of {name} uses an unknown symbol.", "Declare the symbol.")
        if (tensor.facts.within or tensor.facts.sorted) and name in graph.body.uses.changes:
            reason = f"{name} is written, so what is checked about its values at the call would not last."
            yield problem(graph, reason, "Remove the facts, and use checked indices.")
    for result in flatten_results(graph.results):
        tensor = graph.tensors[result.tensor]
        if result.kind != "array" and tensor.ndim:
            yield problem(graph, f"The result {tensor.name} has dimensions, so it is no scalar.", "Return an array.")
        if tensor.storage == Storage.GPU_SHARED:
            yield problem(graph, f"The result {tensor.name} is in shared memory.", "Store it as gpu_global.")


def subset_fits_tensor(edge: Edge) -> Iterator[Refusal]:
    memlet = edge.memlet
    if memlet.tensor is None or memlet.subset is None:
        return
    tensor, subset = edge.tensor(memlet.tensor), memlet.subset
    if len(subset.indices) != tensor.ndim:
        yield problem(
            edge, f"{memlet} has {len(subset.indices)} subscripts for `{tensor}`.", "Give one for each dimension."
        )
    if not subset.shape:
        return
    axes = {f"_{axis}" for axis in range(len(subset.shape))}
    strays = (name for index in subset.indices for name in index.symbols - axes)
    if isinstance(edge.source, Tasklet) or isinstance(edge.target, Tasklet):
        yield problem(edge, f"A tasklet takes and gives single elements, not {memlet}.", "Put it in a map.")
    elif any(map(is_view_axis, strays)) or any(is_view_axis(name) for n in subset.shape for name in n.symbols):
        yield problem(edge, f"{memlet} uses an axis that it does not have.", "Mend the subset.")


def tasklet_types_agree(tasklet: Tasklet) -> Iterator[Refusal]:
    assert isinstance(tasklet.parent, State)
    held = {e.port: e.tensor(e.memlet.name) for e in tasklet.parent.edges_into(tasklet) if e.memlet.tensor is not None}
    for node in tasklet.expression.walk():
        if isinstance(node, Load):
            yield problem(tasklet, f"A tasklet reads {node} without an edge.", "Use a port, and connect it.")
        elif isinstance(node, Port) and node.dtype != held[node.name].dtype:
            reason = f"The port {node.name} is {dtype_name(node.dtype)}, but is connected to `{held[node.name]}`."
            yield problem(tasklet, reason, "Give the port the tensor's dtype, and cast it.")
    for edge in tasklet.parent.edges_from(tasklet):
        if edge.memlet.tensor is None:
            continue
        target, wcr = edge.tensor(edge.memlet.tensor), edge.memlet.wcr
        if tasklet.expression.dtype != target.dtype:
            reason = f"`{title(tasklet)}` is {dtype_name(tasklet.expression.dtype)}, but is written to `{target}`."
            yield problem(tasklet, reason, "Cast it.", edge)
        if wcr is not None and wcr.dtype != target.dtype:
            yield problem(edge, f"The WCR {wcr} is for {dtype_name(wcr.dtype)}, not for `{target}`.", "Choose another.")
        elif wcr is not None:
            yield from _combiner_problems(wcr, edge)


def _combiner_problems(combiner: Combiner, element: Element) -> Iterator[Refusal]:
    state = combiner.dtype
    parts: dict[str, tuple[Scalar | None, Mapping[str, DType]]] = {
        "combine": (combiner.combine, {"a": state, "b": state}),
        "identity": (combiner.identity, {}),
        "lift": (combiner.lift, {"x": combiner.input_dtype, "index": INT64}),
        "finish": (combiner.finish, {"a": state}),
    }
    for name, (tree, ports) in parts.items():
        if tree is None:
            continue
        closed = all(
            (node.name in ports and ports[node.name] == node.dtype) if isinstance(node, Port) else _is_constant(node)
            for node in tree.walk()
        )
        if not closed or (name != "finish" and tree.dtype != state):
            remedy = f"It may use {' and '.join(ports) or 'only constants'}, and the state is {dtype_name(state)}."
            yield problem(element, f"The {name} of the combiner {combiner} is ill-formed.", remedy)


def _is_constant(node: Scalar) -> bool:
    return not isinstance(node, Load) and not (isinstance(node, Index) and node.value.symbols)


def library_operands_fit(node: LibraryNode) -> Iterator[Refusal]:
    assert isinstance(node.parent, State)
    call = node.parent.step_of(node)
    assert isinstance(call, Call)
    for value in node.properties().values():
        if isinstance(value, Combiner):
            yield from _combiner_problems(value, node)
        elif isinstance(value, Scalar):
            yield from _scalar_problems(value, node)
    operands = call.operands()
    try:
        shapes = node.shapes(operands)
    except ValueError as error:
        yield problem(node, f"`{title(call)}` is ill-formed: {error}.", "Mend its operands or its properties.")
        return
    for port, shape in shapes.items():
        if len(shape) != operands[port].ndim:
            reason = f"The port {port} of `{title(call)}` needs {len(shape)} dimensions, not {operands[port].ndim}."
            yield problem(node, reason, "Mend the subset.")


def _scalar_problems(value: Scalar, element: Element) -> Iterator[Refusal]:
    """A scalar outside a tasklet loads for itself, and has no ports."""
    for node in value.walk():
        if isinstance(node, Port):
            yield problem(
                element, f"`{value}` uses the port {node.name} outside a tasklet.", "Read a tensor's element."
            )
        elif isinstance(node, Load):
            owner = element.owner_of(node.tensor)
            tensor = owner.tensors[node.tensor] if owner else None
            if tensor is None or (tensor.dtype, tensor.ndim) != (node.dtype, len(node.indices)):
                yield problem(element, f"{node} does not fit `{tensor}`.", "Match its dtype and its dimensions.")


def condition_is_boolean(element: Loop | Branch | Transition) -> Iterator[Refusal]:
    if element.condition is not None:
        yield from _scalar_problems(element.condition, element)
        if element.condition.dtype != BOOL:
            yield problem(element, f"The condition `{element.condition}` is not a bool.", "Compare it, or cast it.")


def bindings_are_integers(element: Map | Transition) -> Iterator[Refusal]:
    bindings: tuple[Binding, ...] = element.bindings if isinstance(element, Map) else element.assignments
    for binding in bindings:
        yield from _scalar_problems(binding.value, element)
        if binding.value.dtype.kind not in "biu":
            yield problem(element, f"`{binding}` does not bind an integer.", "Cast the value.")


def ranges_advance(scope: Map | Loop) -> Iterator[Refusal]:
    for axis in axes_of(scope):
        if axis.range.step == 0:
            yield problem(scope, f"The range of {axis.name} has a step of zero.", "Give it another step.")
    for search in scope.derived if isinstance(scope, Map) else ():
        if isinstance(search, Search):
            offsets = scope.tensor(search.offsets)
            if offsets.ndim != 1 or offsets.dtype.kind not in "iu" or search.axis.range.step != 1:
                yield problem(scope, f"`{search}` needs a vector of integers, and a step of one.", "Mend the search.")


def allocation_fits(block: Allocate) -> Iterator[Refusal]:
    tensor = block.tensor(block.name)
    if not tensor.resizable or tensor.ndim != len(block.shape):
        remedy = f"Declare a resizable tensor of {len(block.shape)} dimensions."
        yield problem(block, f"`{title(block)}` does not fit `{tensor}`.", remedy)


def swapped_tensors_are_alike(block: Swap) -> Iterator[Refusal]:
    first, second = block.tensor(block.first), block.tensor(block.second)
    alike = all(getattr(first, n) == getattr(second, n) for n in ("dtype", "ndim", "storage", "resizable", "facts"))
    if alike and first.resizable:
        sizes = dict(zip(map(str, first.shape), second.shape, strict=True))
        alike = tuple(stride.substitute(sizes) for stride in first.layout) == second.layout
    if not alike or first is second or first.storage not in (Storage.HOST, Storage.GPU_GLOBAL):
        yield problem(block, f"`{first}` and `{second}` cannot trade their memory.", "Copy one to the other instead.")


def error_is_known(block: Raise) -> Iterator[Refusal]:
    if block.error not in get_args(ErrorName):
        yield problem(block, f"{block.error[:40]!r} cannot be raised.", f"Use one of {', '.join(get_args(ErrorName))}.")


CHECKS: tuple[Check, ...] = (
    (Nest, tensors_are_well_formed),
    (Graph, interface_is_reachable),
    (Map, map_outside_matches_body),
    (Edge, subset_fits_tensor),
    (Tasklet, tasklet_types_agree),
    (LibraryNode, library_operands_fit),
    ((Loop, Branch, Transition), condition_is_boolean),
    ((Map, Transition), bindings_are_integers),
    ((Map, Loop), ranges_advance),
    (Allocate, allocation_fits),
    (Swap, swapped_tensors_are_alike),
    (Raise, error_is_known),
)
