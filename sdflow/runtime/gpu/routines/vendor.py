"""Loading NVIDIA's libraries, and keeping their handles."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterator
from ctypes import byref, c_int64, c_void_p
from typing import Any

from sdflow.errors import MissingDependency, SdflowError
from sdflow.runtime.gpu.commands import Commands, Kind, Word
from sdflow.runtime.gpu.queue import CallList

DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "complex64": 4, "complex128": 5, "bfloat16": 14}
"""cudaDataType."""

_NO_MEMORY = {"cuBLAS": 3, "cuFFT": 2, "cuSOLVER": 2}
_NO_REDUCED_PRECISION_SUMS = 16

_names: dict[int, tuple[str, str]] = {}


def library_path(name: str) -> str:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return str(load_nvidia_dynamic_lib(name.lower()).abs_path)
    except (ImportError, RuntimeError, OSError) as error:
        raise MissingDependency(f"{name} is not installed: pip install '.[cuda]' in sdflow's folder.") from error


@functools.cache
def _loaded(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(library_path(name))


def _function(library: str, name: str) -> Any:
    function = getattr(_loaded(library), name)
    _names[ctypes.cast(function, c_void_p).value or 0] = library, name
    return function


def library_error(function: int, status: int) -> Exception:
    """For the function at an address."""
    library, name = _names[function]
    if status == _NO_MEMORY[library]:
        return MemoryError(f"The GPU has no room for {library}.")
    return SdflowError(f"{name} failed with status {status}.")


def call_library(library: str, name: str, *arguments: object) -> None:
    """Integers and addresses are passed as whole words, of which a narrower parameter takes the low half."""
    function = _function(library, name)
    if status := function(*(c_int64(x) if isinstance(x, int) else x for x in arguments)):
        raise library_error(ctypes.cast(function, c_void_p).value or 0, status)


class Handle:
    """What the functions of a library take first. Their names begin with `prefix`."""

    def __init__(self, library: str, prefix: str, value: object, set_stream: str = "SetStream") -> None:
        self._library, self._prefix, self._value, self._set_stream = library, prefix, value, set_stream

    def call(self, function: str, *arguments: object) -> None:
        """At once, for what queues no work."""
        call_library(self._library, self._prefix + function, self._value, *arguments)

    @contextlib.contextmanager
    def on(self, stream: CallList) -> Iterator[Callable[..., None]]:
        """Yields a function like `call` that writes calls down. They are made later, with no other thread's between."""

        def write(function: str, *arguments: Any) -> None:
            address = ctypes.cast(_function(self._library, self._prefix + function), c_void_p).value or 0
            words = (_word(stream.commands, argument) for argument in (self._value, *arguments))
            stream.commands.add(Kind.CALL, *words, function=address)

        stream.commands.constants.append(self)
        write(self._set_stream, stream.handle)
        yield write


def _word(commands: Commands, argument: Any) -> Word:
    """Bytes and arrays go by their address."""
    if isinstance(argument, bytes | ctypes.Array):
        return commands.constant(argument)
    word: Word = getattr(argument, "value", argument) or 0
    return word


@functools.cache
def cublas(context: int) -> Handle:
    """For the current context, whose handle is given."""
    call_library("cuBLAS", "cublasCreate_v2", byref(value := c_void_p()))
    handle = Handle("cuBLAS", "cublas", value, "SetStream_v2")
    handle.call("SetMathMode", _NO_REDUCED_PRECISION_SUMS)
    return handle
