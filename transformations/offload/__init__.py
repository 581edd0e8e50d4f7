"""Moving work and data to the GPU."""

from sdflow.transformations.offload.gpu import GpuOffload
from sdflow.transformations.offload.host import ReturnToHost

__all__ = ["GpuOffload", "ReturnToHost"]
