"""External routines on the host. They run in NumPy's own BLAS and LAPACK, so a process has one set of their threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sdflow.codegen.abi import External, Routine
from sdflow.errors import describe
from sdflow.ir.dtypes import FLOAT32, is_half
from sdflow.runtime.calling.arrays import HostArray

_FUNCTIONS: dict[Routine, Callable[..., Any]] = {
    "copy": lambda source, axis: source,
    "matmul": lambda a, b, axis: a @ b,
    "cholesky": lambda a, axis: np.linalg.cholesky(a),
    "inverse": lambda a, axis: np.linalg.inv(a),
    "solve": lambda a, b, axis: np.linalg.solve(a, b),
    "sort": lambda x, axis: np.sort(x, axis),
    "argsort": lambda x, axis: np.argsort(x, axis, stable=True),
}


def run_on_host(external: External, operands: Sequence[Any]) -> None:
    *inputs, out = operands
    if external.routine != "copy":
        inputs = [_widened(operand) for operand in inputs]
    try:
        with np.errstate(all="ignore"):
            if external.routine == "matmul" and inputs[0].dtype == out.dtype:
                np.matmul(inputs[0], inputs[1], out=out)
            else:
                out[...] = _FUNCTIONS[external.routine](*inputs, axis=external.axis)
    except np.linalg.LinAlgError as error:
        raise np.linalg.LinAlgError(describe(str(error), external.location)) from None


def _widened(array: HostArray) -> HostArray:
    """BLAS and LAPACK have no half types."""
    return array.astype(FLOAT32) if is_half(array.dtype) else array
