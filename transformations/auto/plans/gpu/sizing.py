"""How many threads and blocks fill a GPU, and the sizes that all plans share."""

from __future__ import annotations

import math

from sdflow.ir import Device

HALF_BYTES, WORD_BYTES = 2, 4

VECTOR_BYTES, SECTOR_BYTES, LINE_BYTES = 16, 32, 128
"""The widest load of a thread, the least that memory delivers, and a line of the caches. These are the hardware's."""

SMALL_BLOCK, BLOCK_THREADS, LARGE_BLOCK = 128, 256, 512
"""Threads in a block. The middle size is the usual one."""

BYTES_IN_FLIGHT = 64
"""What each thread should have asked for before it waits. With half the threads resident, that fills the memory bus."""

SHORT_SWEEP = 32
"""A sweep of at most this many iterations is written out whole."""

MOST_REPEATS = 4
"""How many short rows, or chunks of an elementwise map, one thread takes."""

_REGISTERS_PER_THREAD = 64
"""What a planned kernel is expected to need."""

_FULL_WAVE = 0.85
"""A grid that fills this share of the device counts as one full wave."""

_WAVES, _WAVES_IF_CHEAP = 6, 4
"""How many waves a grid gets if one would not be full, and if one would be but more blocks cost little."""

_BATCHES_WORTH_A_BLOCK = 8
"""With fewer batches of loads, a block spends more time combining its results than it saves."""


def resident_threads(device: Device) -> int:
    """How many threads run at once."""
    each = min(device.threads_per_multiprocessor, device.registers_per_multiprocessor // _REGISTERS_PER_THREAD)
    return device.multiprocessors * each


def blocks_for(teams: int, threads: int, batches: int, device: Device, *, is_cheap: bool) -> int:
    """How many blocks share each team's `batches`. `is_cheap` says that a block's partial result is small.

    A wave is as many blocks as run at once. A last wave that is part empty leaves the device idle, so a grid is either
    one full wave or several.
    """
    units = device.multiprocessors
    wave, teams = units * max(resident_threads(device) // units // threads, 1), max(teams, 1)
    blocks = wave // teams
    if blocks * teams >= _FULL_WAVE * wave:
        has_work_for_more = batches >= (_WAVES_IF_CHEAP - 1) * blocks * _BATCHES_WORTH_A_BLOCK
        blocks *= _WAVES_IF_CHEAP if is_cheap and has_work_for_more else 1
    else:
        blocks = min(ceiling(_WAVES * wave, teams), max(batches // _BATCHES_WORTH_A_BLOCK, blocks))
        waves, left_over = divmod(blocks * teams, wave)
        if waves in (1, 2) and left_over < wave / 2:
            blocks = waves * wave // teams
    return max(min(blocks, batches), 1)


def repeat_for(iterations: int, bytes_each: int, device: Device) -> int:
    """How many iterations a thread takes, where one asks for too little memory and there are plenty."""
    spare = iterations // (device.multiprocessors * device.threads_per_multiprocessor)
    return max(min(BYTES_IN_FLIGHT // max(bytes_each, 1), spare, MOST_REPEATS), 1)


def power_of_two(value: float, least: int = 1, most: int = 1 << 30) -> int:
    """The least power of two that is at least `value`, within bounds."""
    return min(max(1 << max(math.ceil(value) - 1, 0).bit_length(), least), most)


def ceiling(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
