"""Scan and Nonzero on the device, each in one pass."""

from __future__ import annotations

import numpy as np

from sdflow.ir import Const, LibraryNode, Scan
from sdflow.runtime.calling.arrays import DeviceArray
from sdflow.runtime.gpu.routines.kernels import THREADS, blocks_for, packed, source
from sdflow.runtime.gpu.routines.launcher import Launcher

_SCAN_BYTES_A_THREAD, _MOST_SCAN_ITEMS, _MASK_ITEMS = 168, 23, 64
"""The largest tiles that fit in 48 KiB: with fewer tiles, less time goes to looking back."""
_BOOKKEEPING_BYTES = 2400
"""The shared memory that a kernel needs besides its tile."""


def scan(node: Scan, gpu: Launcher, x: DeviceArray, out: DeviceArray) -> None:
    """Along the last axis."""
    state, length, identity = node.combiner.dtype, x.shape[-1], node.combiner.identity
    assert isinstance(identity, Const) and node.combiner.operator
    items = min(blocks_for(length), _SCAN_BYTES_A_THREAD // state.itemsize, _MOST_SCAN_ITEMS) | 1
    tiles = blocks_for(length, THREADS * items)
    blocks = x.size // length * tiles
    zeros = gpu.zeros(np.uint64, 1 + 2 * blocks) if tiles > 1 else 0
    types = {"In": x.dtype, "State": state, "Out": out.dtype}
    code = source("scan.h", **types, OPERATION=node.combiner.operator, THREADS=THREADS, ITEMS=items)
    identity_bits = int.from_bytes(state.type(identity.value).tobytes(), "little", signed=True)
    arguments = packed(gpu, x), gpu.row_major_output(out), zeros, length, identity_bits
    room = THREADS * items * state.itemsize + _BOOKKEEPING_BYTES
    gpu.launch(code, "scan", blocks, THREADS, *arguments, shared_bytes=room)


def nonzero(node: LibraryNode, gpu: Launcher, x: DeviceArray, out: DeviceArray) -> None:
    tiles = blocks_for(1 << x.size.bit_length(), THREADS * _MASK_ITEMS)
    zeros = gpu.zeros(np.uint64, 1 + 2 * tiles) if tiles > 1 else 0
    code, room = source("nonzero.h", THREADS=THREADS, ITEMS=_MASK_ITEMS), 2 * THREADS * _MASK_ITEMS + _BOOKKEEPING_BYTES
    arguments = packed(gpu, x), gpu.row_major_output(out), zeros, gpu.size_of(x), gpu.size_of(out)
    gpu.launch(code, "nonzero", tiles, THREADS, *arguments, shared_bytes=room)
