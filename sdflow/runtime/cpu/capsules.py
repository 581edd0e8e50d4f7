"""The pointers that NumPy and SciPy offer to C extensions."""

from __future__ import annotations

import ctypes
from ctypes import c_char_p, c_void_p, py_object

_name = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


def pointer_in(capsule: object) -> int:
    return int(_pointer(capsule, _name(capsule)))
