"""How wide the values are that a map computes with, and so how many of its iterations a CPU register holds."""

from __future__ import annotations

from sdflow.analysis.context import facts_at
from sdflow.ir import (
    Cast,
    DType,
    Index,
    Load,
    Map,
    Scalar,
    State,
    Tensor,
    assignments_in,
    declared_names,
    node_of,
)
from sdflow.ir.dtypes import INT32, INT64, fields_of, is_half, real_part
from sdflow.symbolic import Expr
from sdflow.symbolic.facts import Facts

MOST_COLUMNS = 64
"""How long a row may be that a lane has to itself: as an array of its own, or transposed in registers."""


_SMALL_COPY, _READS_PER_COPIED = 1 << 16, 2


def copies_pay(size: Expr, scope: Map) -> bool:
    """Whether each thread had better scatter into its own copy of so many elements: they are few beside the input."""
    graph = scope.graph
    if graph is None or not size.symbols <= graph.hints.keys():
        return False
    inputs = (scope.tensor(name).size for name in scope.uses.reads)
    largest = max((read.evaluate(graph.hints) for read in inputs if read.symbols <= graph.hints.keys()), default=0)
    return size.evaluate(graph.hints) <= max(_SMALL_COPY, largest // (_READS_PER_COPIED * graph.device.cpu_threads))


def fits_in_lane(tensor: Tensor, scope: Map) -> bool:
    """Whether a vector map can hold a tensor of its own as vectors, given that all lanes index it alike."""
    if not tensor.shape:
        return True
    updated = any(tensor.name in state.uses.updates for state in scope.all(State))
    return tensor.strides is None and not updated and 0 < (tensor.size.constant or 0) <= MOST_COLUMNS


def lane_bytes(scope: Map) -> int:
    """The size of the widest value that differs between iterations. Halves are computed as floats."""
    own, widest = declared_names(scope), 1
    for step in assignments_in(scope):
        value, is_stored = step.value, bool(step.target.indices) and not step.target.wcr
        if isinstance(value, Cast) and (value.operand.dtype, value.dtype) == (INT32, INT64) and is_stored:
            value = value.operand  # It is wide only on its way to memory.
        widest = max(widest, _bytes(value.dtype), _widest_varying(value, own, facts_at(node_of(step))))
    return widest


def short_index(node: Scalar, facts: Facts) -> Expr | None:
    """The index that a node casts, if the cast needs no more of it than an int32 holds."""
    if not (isinstance(node, Cast) and isinstance(node.operand, Index)) or _bytes(node.dtype) > 4:
        return None
    low, high = (0, 0) if node.dtype.kind in "iu" else facts.bounds(node.operand.value)
    return node.operand.value if low is not None and high is not None and low >= -(2**31) and high < 2**31 else None


def _widest_varying(tree: Scalar, own: frozenset[str], facts: Facts) -> int:
    widths: dict[int, int] = {}
    for node in reversed(list(tree.walk())):
        if isinstance(node, Load | Index):
            varies = not own.isdisjoint(node.symbols) or (isinstance(node, Load) and node.tensor in own)
            below = int(varies)
        else:
            below = max((widths[id(operand)] for operand in node.operands), default=0)
            below = INT32.itemsize if below and short_index(node, facts) is not None else below
        widths[id(node)] = below and max(below, _bytes(node.dtype))
    return widths[id(tree)]


def _bytes(dtype: DType) -> int:
    if members := fields_of(dtype):
        return max(map(_bytes, members))
    return 4 if is_half(dtype) else real_part(dtype).itemsize
