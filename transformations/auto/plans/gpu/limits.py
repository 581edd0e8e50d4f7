"""A plan is chosen for the example sizes, but it must be able to run at every size that the graph allows."""

from __future__ import annotations

from sdflow.analysis import facts_at
from sdflow.errors import Refusal, Refused
from sdflow.ir import Device, Map, Scope, Storage, title
from sdflow.symbolic import Expr, maximum, minimum, total

_SCRATCH_BYTES = 4096
"""Left free for the values that the warps of a block exchange in a reduction."""

_IDLE_RATIO = 16
"""Up to this many times as many blocks as there is work for do little harm, and a constant count makes faster code."""


def sharer_count(wanted: int, node: Map) -> int | Expr:
    """How many blocks or teams share a map's iterations.

    Each has partial results of its own, so if the map may have far fewer iterations, the count shrinks with them.
    """
    fewest = facts_at(node).bounds(node.trips)[0] or 0
    is_enough = node.trips.is_constant or fewest * _IDLE_RATIO >= wanted
    return wanted if is_enough else maximum(minimum(wanted, node.trips), 1)


def require_shared_memory(kernel: Map, device: Device) -> None:
    """Refuse a kernel whose tensors in shared memory are not proved to fit.

    A schedule that is made by hand may leave this to the launch, since its author knows the sizes.
    """
    tensors = (tensor for scope in kernel.all(Scope) for tensor in scope.tensors.values())
    size = total(tensor.size * tensor.dtype.itemsize for tensor in tensors if tensor.storage == Storage.GPU_SHARED)
    most = facts_at(kernel).bounds(size)[1]
    if most is None or most + _SCRATCH_BYTES > device.shared_bytes_per_block:
        reason = f"`{title(kernel)}` needs {size} bytes of shared memory, which the {device.name} may not have."
        raise Refused(Refusal(reason, kernel.nearest_location, remedy="Bound the sizes with Assume or Specialize."))
