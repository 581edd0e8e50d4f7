"""Fourier on the host: our own vector code, and SciPy for the long primes that it declines."""

from __future__ import annotations

from typing import Any

from sdflow.codegen.spelling import ctype
from sdflow.ir import CRoutine
from sdflow.ir.dtypes import DType, real_part
from sdflow.ir.library import Fourier
from sdflow.runtime.cpu.host import host_device

_WORTH_THREADS = 1 << 15


def c_routine(node: Fourier, x: DType, out: DType) -> CRoutine:
    kind = ("cc", "fc", "cf").index(x.kind + out.kind)
    context = kind, int(node.inverse), len(node.axes), *node.axes
    return CRoutine(f"sd::fourier::transform<{ctype(real_part(x))}>", '#include "routines/cpu/fourier.h"', context)


def run(node: Fourier, x: Any, out: Any) -> None:
    import scipy.fft

    if not out.size:
        return
    name = "i" * node.inverse + "r" * (x.dtype != out.dtype) + "fftn"
    lengths = [(out if node.inverse else x).shape[axis] for axis in node.axes]
    unscaled, workers = (
        "forward" if node.inverse else "backward",
        host_device().cpu_threads if x.size >= _WORTH_THREADS else 1,
    )
    out[...] = getattr(scipy.fft, name)(x, lengths, node.axes, unscaled, workers=workers)
