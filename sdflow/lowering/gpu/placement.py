"""Which memory stands for a tensor at some point of a kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from sdflow.analysis.gpu.reductions import BlockReduction, Reduction, ravel
from sdflow.analysis.gpu.storage import TensorSlice
from sdflow.ir import Aligned, DType, Graph, Storage, Tensor
from sdflow.lowering.tensors import span, swapped
from sdflow.symbolic import ZERO, Expr, at_least, expr
from sdflow.symbolic.facts import Facts

WIDEST_ACCESS = 16


@dataclass(frozen=True)
class TensorPlacement:
    """An array in `storage`, in which `offset` finds an element; or a variable, without it.

    alignment  the bytes that offset zero is aligned to
    span       all offsets below this, if it is known, may be read
    in_runs    whether updates are first totalled over runs of equal offsets
    """

    dtype: DType
    storage: Storage
    offset: Callable[[tuple[Expr, ...]], Expr] | None = None
    alignment: int = 1
    span: Expr | None = None
    in_runs: bool = False


def of_argument(tensor: Tensor, graph: Graph, facts: Facts) -> TensorPlacement:
    """A tensor from outside the kernel. One of the host's is passed by value."""
    if tensor.storage != Storage.GPU_GLOBAL:
        return TensorPlacement(tensor.dtype, Storage.REGISTER)
    rises = all(facts.proves(at_least(stride, 0)) for stride in tensor.strides or ())
    return TensorPlacement(
        tensor.dtype, tensor.storage, tensor.offset, _alignment(tensor, graph), span(tensor) if rises else None
    )


def _alignment(tensor: Tensor, graph: Graph) -> int:
    """Our own memory is aligned. After a swap, a tensor may lie in that of an argument."""
    arguments = [name for name in graph.arguments if name == tensor.name or {name, tensor.name} <= swapped(graph)]
    promises = [assumption for assumption in graph.assumptions if isinstance(assumption, Aligned)]
    known = (max((a.bytes & -a.bytes for a in promises if a.tensor == name), default=1) for name in arguments)
    return min(known, default=WIDEST_ACCESS)


def of_slice(piece: TensorSlice) -> TensorPlacement:
    """A tensor that the kernel declares."""
    tensor = piece.tensor

    def offset(indices: tuple[Expr, ...]) -> Expr:
        return tensor.offset(tuple(indices[axis] for axis in piece.kept))

    if piece.in_registers:
        return TensorPlacement(tensor.dtype, Storage.REGISTER, offset if tensor.ndim else None, span=piece.size)
    storage = Storage.GPU_SHARED if tensor.storage == Storage.GPU_SHARED else Storage.GPU_GLOBAL
    return TensorPlacement(tensor.dtype, storage, offset, WIDEST_ACCESS if tensor.ndim else 1)


def of_reduction(reduction: Reduction, outer: TensorPlacement) -> TensorPlacement:
    """The accumulators that take a tensor's updates inside a reduction."""

    def offset(indices: tuple[Expr, ...]) -> Expr:
        if isinstance(reduction, BlockReduction):
            origin = reduction.origin or (ZERO,) * reduction.copy.ndim
            return reduction.copy.offset(tuple(i - first for i, first in zip(indices, origin, strict=True)))
        if reduction.finish == "replicas":
            return outer.offset(indices) if outer.offset else ZERO
        return ravel(reduction.slots, [slot.axis.position for slot in reduction.slots if slot.axis])

    if reduction.finish == "runs":
        return replace(outer, in_runs=True)
    if isinstance(reduction, BlockReduction) and not reduction.in_registers:
        return TensorPlacement(outer.dtype, Storage.GPU_SHARED, offset, WIDEST_ACCESS)
    if reduction.size == 1:
        return TensorPlacement(outer.dtype, Storage.REGISTER)
    return TensorPlacement(outer.dtype, Storage.REGISTER, offset, span=expr(reduction.size))
