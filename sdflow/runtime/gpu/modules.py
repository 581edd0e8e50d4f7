"""Kernels that are loaded on a GPU."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from sdflow.runtime.gpu.bindings import checked, driver, pycuda

if TYPE_CHECKING:
    from sdflow.runtime.gpu.driver import Gpu

PORTABLE_CLUSTER = 8

_loaded_modules: list[object] = []


class LoadedModule:
    """A cubin in a context. It is never unloaded, since queued kernels and the caller's graphs may still need it."""

    def __init__(self, gpu: Gpu, binary: bytes) -> None:
        self._gpu, self._binary = gpu, binary
        self._functions: dict[tuple[str, bool], Any] = {}

    @functools.cached_property
    def _in_pycuda(self) -> Any:
        with self._gpu.pushed():
            module = pycuda.module_from_buffer(self._binary)
        _loaded_modules.append(module)
        return module

    @functools.cached_property
    def _in_driver(self) -> Any:
        return checked(driver.cuModuleLoadData(self._binary))

    def function(self, name: str, cluster: int, for_pycuda: bool) -> Any:
        """It may use all the shared memory that the device has. PyCUDA cannot allow it a large cluster."""
        if (name, for_pycuda) not in self._functions:
            self._functions[name, for_pycuda] = self._of_pycuda(name) if for_pycuda else self._of_driver(name, cluster)
        return self._functions[name, for_pycuda]

    def _of_pycuda(self, name: str) -> Any:
        function = self._in_pycuda.get_function(name)
        room = self._gpu.device.shared_bytes_per_block - function.shared_size_bytes
        function.set_attribute(pycuda.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, room)
        return function

    def _of_driver(self, name: str, cluster: int) -> Any:
        names = driver.CUfunction_attribute
        function = checked(driver.cuModuleGetFunction(self._in_driver, name.encode()))
        static = checked(driver.cuFuncGetAttribute(names.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))
        room = self._gpu.device.shared_bytes_per_block - static
        checked(driver.cuFuncSetAttribute(function, names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, room))
        if cluster > PORTABLE_CLUSTER:
            checked(driver.cuFuncSetAttribute(function, names.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1))
        return function
