"""What a nest of GPU maps comes to: its launch, its barriers, how its updates are resolved, and what it may not do."""

from sdflow.analysis.gpu.legality import gpu_problems
from sdflow.analysis.gpu.summary import Geometry, geometry, kernels

__all__ = ["Geometry", "geometry", "gpu_problems", "kernels"]
