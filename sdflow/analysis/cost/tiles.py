"""The seconds that products and their neighbours take on a GPU: in one tile kernel, or each by itself."""

from __future__ import annotations

from collections.abc import Iterable

from sdflow.analysis.cost.arithmetic import arithmetic
from sdflow.analysis.cost.sizes import estimate
from sdflow.analysis.tiles.formulas import Formula
from sdflow.analysis.tiles.kernel import TileKernel, stage_bytes
from sdflow.analysis.tiles.legality import columns_of
from sdflow.ir import Call, Device, DType, Element, Loop, Map, MatMul, assignments_in, node_of
from sdflow.ir.dtypes import is_half
from sdflow.ir.library import Copy

_SHARE_OF_PEAK = {"wgmma": 0.85, "mma": 0.45, "fma": 0.7}
"""What a tile kernel's products reach of cuBLAS's speed, from `benchmarks.products`."""
_CACHED_INSTRUCTIONS, _FETCHING = 3000, 1.2
"""Loops with more unrolled arithmetic than this took that much longer."""


def seconds_fused(kernel: TileKernel) -> float:
    """Products and formulas partly take turns, and copies overlap both."""
    node, device = kernel.map, kernel.device
    computing = copying = 0.0
    for step in kernel.statements:
        if isinstance(step, Call) and isinstance(step.node, Copy):
            ring = kernel.rings[step.memlets["out"].name]
            copying += _trips(step.node, node) * stage_bytes(ring.tensor) * (not ring.is_resident)
        elif isinstance(step, Call):
            a, _, out = map(step.operands().__getitem__, ("a", "b", "out"))
            rate = _product_rate(a.dtype, device) * _SHARE_OF_PEAK[step.node.properties()["instruction"]]
            computing += _trips(step.node, node) * 2 * estimate((out.tensor.size, a.shape[1]), step.node) / rate
        elif isinstance(step, Map) and (formula := Formula.of(step)):
            elements = kernel.rows * estimate((axis.length for axis in formula.axes[1:]), step)
            computing += _trips(step, node) * elements * (1 + arithmetic(formula.value)) / device.float32_flops
    computing *= _FETCHING if overflows_instruction_cache(kernel) else 1
    tiles = -(-estimate([node.trips], node) // device.multiprocessors) * device.multiprocessors
    busy = tiles * max(computing, copying / device.gpu_cache_bandwidth)
    return 2 * device.launch_seconds + max(busy, _bytes(node, node.uses.tensors) / device.gpu_bandwidth)


def overflows_instruction_cache(kernel: TileKernel) -> bool:
    formulas = (Formula.of(node) for loop in kernel.map.all(Loop) for node in loop.all(Map))
    unrolled = (arithmetic(f.value) * columns_of(kernel, f) // 2 for f in formulas if f and len(f.axes) == 2)
    return kernel.slabs * sum(unrolled) > _CACHED_INSTRUCTIONS


def seconds_apart(steps: Iterable[Call | Map], device: Device) -> float:
    """Each is bound by its arithmetic or by its arrays."""
    seconds = 0.0
    for step in steps:
        node = node_of(step)
        if isinstance(step, Call) and isinstance(step.node, MatMul):
            operands = step.operands()
            computing = estimate([step.node.operations(operands)], node) / _product_rate(operands["a"].dtype, device)
        else:
            counts = ((1 + arithmetic(own.value)) * _iterations(node_of(own)) for own in assignments_in(node))
            computing = sum(counts) / device.float32_flops
        seconds += device.launch_seconds + max(computing, _bytes(node, step.uses.tensors) / device.gpu_bandwidth)
    return seconds


def _product_rate(dtype: DType, device: Device) -> float:
    return device.half_product_flops if is_half(dtype) else device.float32_flops


def _trips(element: Element, kernel: Map) -> int:
    """Where masked tiles are skipped, as if the check for that has passed."""
    passed = {binding.name: 0 for binding in kernel.bindings}
    loops = (loop for loop in element.ancestors() if isinstance(loop, Loop) and kernel in loop.ancestors())
    return estimate((loop.axis.length.substitute(passed) for loop in loops if loop.axis), element)


def _iterations(element: Element) -> int:
    return estimate((node.trips for node in element.ancestors() if isinstance(node, Map)), element)


def _bytes(place: Element, names: Iterable[str]) -> int:
    return sum(estimate(tensor.shape, place) * tensor.dtype.itemsize for tensor in map(place.tensor, names))
