"""What the statements around a part of a kernel have decided."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from sdflow.analysis.gpu.kernel import KernelAnalysis
from sdflow.lowering.gpu.placement import TensorPlacement


@dataclass(frozen=True)
class Around:
    """threads         how many run the part together
    in_first_block  whether only the first of the blocks that came here is left
    compensated     the sums that already carry their rounding error
    """

    analysis: KernelAnalysis
    placements: Mapping[str, TensorPlacement]
    threads: int
    in_first_block: bool = False
    compensated: frozenset[str] = frozenset()

    def placing(self, placements: Mapping[str, TensorPlacement]) -> Around:
        return replace(self, placements={**self.placements, **placements})
