"""Whether to keep an array or to compute its elements again: the seconds that each takes.

They are a CPU's for every target. A GPU has more arithmetic for each byte, so what pays on a CPU pays there too.
"""

from __future__ import annotations

from typing import NamedTuple

from sdflow.ir import Device

_MAP_SECONDS = 128e-9
"""What it costs to have one more map at all."""

_VECTOR_SHARE = 0.4
"""How much of the peak rate of operations a fused body reaches, with its loads and its spills."""

_STORE_PASSES = 2
"""A store to fresh memory moves each line twice."""


class Temporary(NamedTuple):
    """An array of `size` elements, each made by `operations` from `input_bytes`, that `passes` bodies read."""

    size: int
    itemsize: int
    operations: int
    input_bytes: int
    passes: int

    def storing(self, device: Device) -> float:
        moved = self.size * (self.input_bytes + (_STORE_PASSES + self.passes) * self.itemsize)
        return _MAP_SECONDS + self._seconds(self.size, moved, device)

    def recomputing(self, evaluations: int, device: Device) -> float:
        """Neighbouring elements come from the cache, so each body moves the inputs once."""
        return self._seconds(evaluations, self.passes * self.size * self.input_bytes, device)

    def _seconds(self, evaluations: int, moved: int, device: Device) -> float:
        computing = evaluations * self.operations / (_VECTOR_SHARE * device.cpu_vector_operations)
        return computing + moved / device.cpu_bandwidth
