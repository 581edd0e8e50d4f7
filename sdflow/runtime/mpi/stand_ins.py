"""Descriptions of whole arrays that no process holds, for tracing and for binding sizes."""

from __future__ import annotations

from typing import Any

from sdflow.runtime.calling.arrays import DeviceArray

_NOWHERE = 1 << 60


class StandIns:
    """Gives each an address that nothing else has. Its `owner` is what it stands for."""

    def __init__(self) -> None:
        self._address = _NOWHERE

    def whole(self, value: Any) -> DeviceArray:
        packed = DeviceArray.row_major(self._address, value.dtype.newbyteorder("="), value.shape)
        self._address += (packed.size * packed.dtype.itemsize // 256 + 1) * 256
        return DeviceArray(packed.address, packed.dtype, packed.shape, packed.strides, owner=value)


def stood_for(value: Any) -> Any:
    """Anything but a stand-in stands for itself."""
    return value.owner if isinstance(value, DeviceArray) and value.address >= _NOWHERE else value
