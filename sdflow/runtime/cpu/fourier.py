"""Fourier on the host."""

from __future__ import annotations

from typing import Any

from sdflow.ir.library import Fourier
from sdflow.runtime.cpu.host import host_device

_WORTH_THREADS = 1 << 15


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
