"""Reading DLPack capsules. NumPy's own reader takes neither device memory nor bfloat16."""

from __future__ import annotations

import ctypes
from typing import Any

from sdflow.errors import Unsupported
from sdflow.ir.dtypes import dtype_named
from sdflow.runtime.calling.arrays import Array, DeviceArray, host_view, row_major_strides

_HOST_DEVICES = (1, 3)  # ordinary and pinned memory
_CUDA_DEVICES = (2, 13)  # device and managed memory
_LEGACY_STREAM = 1
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BOOL = 6
_READ_ONLY, _IS_COPY = 1, 2


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def view(value: Any) -> Array:
    """The memory of a DLPack producer, without a copy. Device memory is ready for the legacy default stream.

    The capsule is held and never consumed, so its own destructor calls the producer's deleter.
    """
    try:
        device_type = value.__dlpack_device__()[0]
    except BufferError as error:
        raise _unshared(value, error) from None
    if device_type not in _HOST_DEVICES + _CUDA_DEVICES:
        raise Unsupported(
            f"This {type(value).__name__} is on a device of DLPack type {int(device_type)}.",
            remedy="Move it to the host or to an NVIDIA GPU.",
        )
    try:
        capsule = _export(value, _LEGACY_STREAM if device_type in _CUDA_DEVICES else None)
    except BufferError as error:
        raise _unshared(value, error) from None
    tensor, writable = _open(capsule)
    name = (
        "bool" if tensor.code == _BOOL else f"{_KINDS.get(tensor.code, f'DLPack type {tensor.code} of ')}{tensor.bits}"
    )
    dtype = dtype_named(name if tensor.lanes == 1 else f"{name}x{tensor.lanes}")
    shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
    steps = tensor.strides[: tensor.ndim] if tensor.strides else row_major_strides(shape)
    strides = tuple(step * dtype.itemsize for step in steps)
    address = (tensor.data or 0) + tensor.byte_offset
    if device_type in _HOST_DEVICES:
        return host_view(address, dtype, shape, strides, capsule, writable)
    return DeviceArray(address, dtype, shape, strides, tensor.device_id, writable, capsule)


def _unshared(value: Any, error: BufferError) -> Unsupported:
    return Unsupported(
        f"This {type(value).__name__} cannot be shared: {error}", remedy="Pass a plain copy on one device."
    )


def _export(value: Any, stream: int | None) -> object:
    try:
        return value.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # a producer from before version 1.0
        return value.__dlpack__(stream=stream)


def _open(capsule: object) -> tuple[_Tensor, bool]:
    """The tensor, and whether writes to it reach the producer's array."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _Tensor.from_address(address), False  # it cannot say that it is read-only, so NumPy takes it to be
    versioned = _VersionedTensor.from_address(address)
    if name != b"dltensor_versioned" or versioned.major != 1:
        raise Unsupported("This array exports a DLPack capsule that is not of version 0 or 1.")
    return versioned.tensor, not versioned.flags & (_READ_ONLY | _IS_COPY)
