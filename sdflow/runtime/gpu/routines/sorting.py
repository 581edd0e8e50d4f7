"""Sorts, selections and searches on the device. Short lines take a network in registers, and long ones radix passes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np

from sdflow.ir.library import SearchSorted
from sdflow.ir.library.sort import Ordering, order_bits
from sdflow.runtime.calling.arrays import DeviceArray
from sdflow.runtime.gpu.routines.kernels import THREADS, bits_of, blocks_for, packed, round_axis, source, transposed
from sdflow.runtime.gpu.routines.launcher import Launcher

_NETWORK_ITEMS = 16
_LONGEST_NETWORK = {4: 8192, 8: 4096, 16: 2048}
"""By the bytes of a key with its position: what fits the 48 KiB of shared memory that every GPU has."""
_RADIX_SHAPES = {(4, False): (256, 24, 3), (4, True): (384, 16, 2), (8, False): (384, 12, 2), (8, True): (384, 10, 2)}
"""Threads, keys a thread and blocks a multiprocessor, by the bytes of a key and whether positions go with it."""
_DIGITS, _PLAN_WORDS, _LOOK_BACK_MARGIN = 256, 9, 16
"""As in radix.h. Looking back reads a few tiles at once, and so may start before the first."""
_MOST_RANKS, _SEARCH_WORDS, _SELECT_TILE = 8, 8 * 256 + 18, 4096
"""As in select.h."""
_SEARCH_THREADS, _SAMPLE_BYTES = 1024, 48 << 10
_COUNTING_BLOCKS = 1024
"""Enough to fill a large GPU. More would only add to the atomics with which each one ends."""


def sort(node: Ordering, gpu: Launcher, x: DeviceArray, out: DeviceArray) -> None:
    x, out = round_axis(packed(gpu, x), node.axis), round_axis(gpu.row_major_output(out), node.axis)
    if not _by_network(gpu, x, out, node.GIVES_POSITIONS):
        _by_rows(gpu, x, out, lambda rows, to: _by_radix(gpu, rows, to, node.GIVES_POSITIONS))


def select(node: Ordering, gpu: Launcher, x: DeviceArray, ranks: DeviceArray, out: DeviceArray) -> None:
    x, out = round_axis(packed(gpu, x), node.axis), round_axis(gpu.row_major_output(out), node.axis)
    ranks = gpu.row_major(ranks)
    if x.size and not _by_network(gpu, x, out, False, ranks):
        _by_rows(gpu, x, out, lambda rows, to: _select_in_rows(gpu, rows, ranks, to))


def search(node: SearchSorted, gpu: Launcher, a: DeviceArray, x: DeviceArray, out: DeviceArray) -> None:
    code = source("search.h", T=x.dtype, RIGHT=node.right, THREADS=_SEARCH_THREADS)
    step = a.size // (_SAMPLE_BYTES // x.dtype.itemsize) + 1
    blocks = min(blocks_for(x.size, 8 * _SEARCH_THREADS), _COUNTING_BLOCKS // 4)
    arguments = packed(gpu, a), packed(gpu, x), gpu.row_major_output(out), a.size, x.size, step, blocks
    gpu.launch(code, "search", blocks, _SEARCH_THREADS, *arguments, shared_bytes=_SAMPLE_BYTES)


def _by_rows(gpu: Launcher, x: DeviceArray, out: DeviceArray, work: Callable[[DeviceArray, DeviceArray], None]) -> None:
    """Lets `work` see the lines, which lie along the middle of three axes, as rows."""
    outer, length, inner = out.shape
    if inner == 1:
        work(round_axis(x, 1), out)
        return
    rows = gpu.empty(out.dtype, outer, inner, length)
    work(round_axis(transposed(gpu, x), 2), round_axis(rows, 2))
    transposed(gpu, rows, out)


def _by_network(
    gpu: Launcher, x: DeviceArray, out: DeviceArray, with_order: bool, ranks: DeviceArray | int = 0
) -> bool:
    """False if the lines are too long."""
    (outer, length, inner), item_bytes = x.shape, max(x.dtype.itemsize, 4) << with_order
    if length > _LONGEST_NETWORK[item_bytes]:
        return False
    padded = 1 << (length - 1).bit_length()
    items = min(padded, _NETWORK_ITEMS)
    team = padded // items
    threads = max(team, THREADS // 2)
    code = source("network.h", Bits=bits_of(x.dtype), WITH_ORDER=with_order, THREADS=threads, TEAM=team, ITEMS=items)
    sizes = outer * inner, length, inner, out.shape[1]
    blocks, room = blocks_for(outer * inner, threads // team), threads * (items + 1) * item_bytes
    gpu.launch(code, "sort_short", blocks, threads, x, out, ranks, *sizes, *order_bits(x.dtype), shared_bytes=room)
    return True


def _by_radix(gpu: Launcher, x: DeviceArray, out: DeviceArray, with_order: bool) -> None:
    (rows, length, _), passes = x.shape, x.dtype.itemsize
    threads, items, resident = _RADIX_SHAPES[max(passes, 4), with_order]
    tiles = blocks_for(length, threads * items)
    count = np.dtype(np.uint32 if tiles * threads * items < 1 << 30 else np.uint64)
    shape = {"THREADS": threads, "ITEMS": items, "RESIDENT_BLOCKS": resident}
    code = source("radix.h", Bits=bits_of(x.dtype), Count=count, WITH_ORDER=with_order, **shape)
    plan = gpu.zeros(np.uint64, _PLAN_WORDS + rows * passes * _DIGITS * count.itemsize // 8)
    notices = gpu.empty(count, _LOOK_BACK_MARGIN + 2 * rows * tiles, _DIGITS)
    notices = dataclasses.replace(notices, address=notices.address + _LOOK_BACK_MARGIN * notices.strides[0])
    shares, order = min(tiles, blocks_for(_COUNTING_BLOCKS, rows)), order_bits(x.dtype)
    counting = x, plan, notices, length, shares, *order
    gpu.launch(code, "count_digits", rows * shares, threads, *counting, shared_bytes=4 * passes * _DIGITS)
    even, odd = gpu.empty(x.dtype, x.size) if with_order else out, gpu.empty(x.dtype, x.size)
    arrays = x, even, odd, gpu.empty(count, 2, x.size) if with_order else 0, out, plan, notices
    room = threads * items * max(passes, count.itemsize * with_order) + (_DIGITS + 64) * 8 + threads * _DIGITS // 8 + 8
    for byte in range(passes):
        gpu.launch(code, "sort_pass", rows * tiles, threads, *arrays, rows, length, byte, *order, shared_bytes=room)


def _select_in_rows(gpu: Launcher, x: DeviceArray, ranks: DeviceArray, out: DeviceArray) -> None:
    (rows, length, _), code, order = x.shape, source("select.h", Bits=bits_of(x.dtype)), order_bits(x.dtype)
    if ranks.size > _MOST_RANKS:
        _by_radix(gpu, x, ordered := gpu.empty(x.dtype, *x.shape), with_order=False)
        gpu.launch(code, "pick", blocks_for(out.size), THREADS, ordered, out, ranks, rows, length, ranks.size, *order)
        return
    shares = min(blocks_for(length, _SELECT_TILE), blocks_for(_COUNTING_BLOCKS, rows))
    arguments = x, out, ranks, gpu.zeros(np.uint64, rows * _SEARCH_WORDS), length, ranks.size, shares
    room = 4 * _MOST_RANKS * _DIGITS + 256
    for byte in range(x.dtype.itemsize):
        gpu.launch(code, "select_pass", rows * shares, THREADS, *arguments, byte, *order, shared_bytes=room)
