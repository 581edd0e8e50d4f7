"""The one routine of cuBLAS that sdflow calls."""

from __future__ import annotations

import ctypes
import threading
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p

import numpy as np

from sdflow.errors import MissingDependency, SdflowError
from sdflow.ir.dtypes import widened
from sdflow.runtime.gpu.queue import GEMM_WORKSPACE_BYTES, Gemm

# cudaDataType and cublasComputeType_t: halves accumulate in float32, and float32 is never rounded to TF32.
_TYPES = {
    "float16": (2, 68),
    "bfloat16": (14, 68),
    "float32": (0, 68),
    "float64": (1, 70),
    "complex64": (4, 68),
    "complex128": (5, 70),
}
_NO_REDUCED_PRECISION_SUMS = 16
_DEFAULT_ALGORITHM = -1
_ALLOCATION_FAILED = 3


def library_path() -> str:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return str(load_nvidia_dynamic_lib("cublas").abs_path)
    except (ImportError, RuntimeError, OSError) as error:
        raise MissingDependency("cuBLAS is not installed: pip install 'sdflow[cuda]'.") from error


class Blas:
    """A handle on the current context."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL(library_path())
        self._lock = threading.Lock()
        self._handle = c_void_p()
        self._call("cublasCreate_v2", byref(self._handle))
        self._call("cublasSetMathMode", self._handle, c_int(_NO_REDUCED_PRECISION_SUMS))

    def gemm(self, stream: int, gemm: Gemm, a: int, b: int, c: int, workspace: int) -> None:
        data_type, compute_type = _TYPES[gemm.dtype.name]
        one, zero = (np.array(value, widened(gemm.dtype)).tobytes() for value in (1, 0))
        batched = gemm.batch > 1
        matrix_a, matrix_b, matrix_c = (
            (c_void_p(address), data_type, c_int64(leading), *[c_int64(stride)] * batched)
            for address, leading, stride in zip((a, b, c), gemm.leading, gemm.batch_strides, strict=True)
        )
        shapes = *map(c_int, gemm.transposed), *map(c_int64, (gemm.m, gemm.n, gemm.k))
        operands = one, *matrix_a, *matrix_b, zero, *matrix_c, *[c_int64(gemm.batch)] * batched
        name = "cublasGemmStridedBatchedEx_64" if batched else "cublasGemmEx_64"
        with self._lock:
            self._call("cublasSetStream_v2", self._handle, c_void_p(stream))
            self._call("cublasSetWorkspace_v2", self._handle, c_void_p(workspace), c_size_t(GEMM_WORKSPACE_BYTES))
            self._call(name, self._handle, *shapes, *operands, compute_type, _DEFAULT_ALGORITHM)

    def _call(self, name: str, *arguments: object) -> None:
        status = self._library[name](*arguments)
        if status == _ALLOCATION_FAILED:
            raise MemoryError("The GPU has no room for cuBLAS.")
        if status:
            raise SdflowError(f"{name} failed with status {status}.")
