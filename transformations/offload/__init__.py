"""Moving work and data to the GPU."""

from sdflow.transformations.offload.gpu import GpuOffload

__all__ = ["GpuOffload"]
