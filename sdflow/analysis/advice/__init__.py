"""What makes a valid graph slow or suspect, derived from the graph at the sizes of its hints."""

from sdflow.analysis.advice.findings import Advice, Mend, MendStep, Usage
from sdflow.analysis.advice.kernels import kernel_advice, occupancy
from sdflow.analysis.advice.values import value_advice
from sdflow.analysis.advice.warps import WarpAccess, warp_accesses

__all__ = [
    "Advice",
    "Mend",
    "MendStep",
    "Usage",
    "WarpAccess",
    "kernel_advice",
    "occupancy",
    "value_advice",
    "warp_accesses",
]
