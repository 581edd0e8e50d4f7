"""Choose the blocks of running totals. The kernels that result are planned like any others."""

from __future__ import annotations

import math

from sdflow.analysis.cost.sizes import estimate
from sdflow.ir import Graph, Map
from sdflow.ir.library import Scan
from sdflow.transformations.auto.expanding import routine_is_faster
from sdflow.transformations.auto.plans.gpu.sizing import (
    SECTOR_BYTES,
    resident_threads,
)
from sdflow.transformations.core.editing import call_of
from sdflow.transformations.core.statements import attempt
from sdflow.transformations.reductions import ExpandScan

_BLOCK, _SMALLEST_BLOCK = 16, 4
"""How many elements one thread scans at each level."""

_CACHED = 1 << 24
"""So many totals of blocks stay in the cache, where scattered stores do no harm."""

_SHORT_LINE = 4 * _BLOCK
"""One thread scans this many in the time of the launches that another level needs."""


def expand_scans(graph: Graph) -> None:
    """A thread for each line is enough only where lines are short, or are many and lie side by side."""
    for node in graph.all(Scan):
        if node.enclosing(Map) or routine_is_faster(call_of(node), on_gpu=True):
            continue
        sizes = [estimate([extent], node) for extent in call_of(node).memlets["out"].shape]
        length, lines = sizes[node.axis], math.prod(sizes) // sizes[node.axis]
        is_wide = math.prod(sizes[node.axis + 1 :]) >= _BLOCK and 2 * lines >= resident_threads(graph.device)
        # Along the contiguous axis, a thread that writes more than a sector slows the stores down.
        size = (
            max(SECTOR_BYTES // node.combiner.result_dtype.itemsize, _SMALLEST_BLOCK)
            if node.axis == len(sizes) - 1
            else _BLOCK
        )
        blocks: list[int] = []
        while length > _SHORT_LINE and not is_wide:
            blocks.append(size)
            length, size = length // size, size if length * lines > _CACHED else _BLOCK
        attempt(ExpandScan(tuple(blocks)), graph, node)
