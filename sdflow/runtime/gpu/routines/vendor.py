"""Loading NVIDIA's libraries, and keeping their handles."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Iterator
from ctypes import byref, c_int64, c_void_p

from sdflow.errors import MissingDependency, SdflowError

DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "complex64": 4, "complex128": 5, "bfloat16": 14}
"""cudaDataType."""

_NO_MEMORY = {"cuBLAS": 3, "cuFFT": 2, "cuSOLVER": 2}
_NO_REDUCED_PRECISION_SUMS = 16


def library_path(name: str) -> str:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return str(load_nvidia_dynamic_lib(name.lower()).abs_path)
    except (ImportError, RuntimeError, OSError) as error:
        raise MissingDependency(f"{name} is not installed: pip install 'sdflow[cuda]'.") from error


@functools.cache
def _loaded(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(library_path(name))


def call_library(library: str, function: str, *arguments: object) -> None:
    """Integers and addresses are passed as whole words, of which a narrower parameter takes the low half."""
    status = getattr(_loaded(library), function)(*(c_int64(x) if isinstance(x, int) else x for x in arguments))
    if status == _NO_MEMORY[library]:
        raise MemoryError(f"The GPU has no room for {library}.")
    if status:
        raise SdflowError(f"{function} failed with status {status}.")


class Handle:
    """What the functions of a library take first. Their names begin with `prefix`."""

    def __init__(self, library: str, prefix: str, value: object, set_stream: str = "SetStream") -> None:
        self._library, self._prefix, self._value, self._set_stream = library, prefix, value, set_stream
        self._lock = threading.Lock()

    def call(self, function: str, *arguments: object) -> None:
        call_library(self._library, self._prefix + function, self._value, *arguments)

    @contextlib.contextmanager
    def on(self, stream: int) -> Iterator[Callable[..., None]]:
        """Yields `call`, for this thread alone, and with its work going to the stream."""
        with self._lock:
            self.call(self._set_stream, stream)
            yield self.call


@functools.cache
def cublas(context: int) -> Handle:
    """For the current context, whose handle is given."""
    call_library("cuBLAS", "cublasCreate_v2", byref(value := c_void_p()))
    handle = Handle("cuBLAS", "cublas", value, "SetStream_v2")
    handle.call("SetMathMode", _NO_REDUCED_PRECISION_SUMS)
    return handle
