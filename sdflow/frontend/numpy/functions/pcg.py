"""`Generator.random` on PCG64 as a formula, which runs in parallel and fuses with its readers.

The state is a linear congruence: if the next step adds `d` to the state `s`, then `j` steps add `sums[j] * d`, and
turn `d` into `powers[j] * d`. Numbers of 128 bits are pairs here, with the high half first.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from sdflow.frontend.python.effects.draws import FORMULAS
from sdflow.frontend.python.effects.routing import callback

_MULTIPLIER, _MODULUS = 0x2360ED051FC65DA44385DF649FCCF645, 1 << 128
_RUN = 1024
"""A run has so many numbers, and a stretch so many runs. Python finds where each stretch starts."""


def random(generator: Any, shape: Any) -> Any:
    count = 1
    for extent in shape:
        count *= extent
    stretches = (count + _RUN**2 - 1) // _RUN**2
    like = np.empty((6, _RUN), np.uint64), np.empty((4, stretches, 1), np.uint64)
    tables, starts = callback(_skip, generator, count, like=like)
    runs = np.empty((4, stretches, _RUN), np.uint64)
    runs[0], runs[1] = _add(starts[:2], _multiply(tables[2:4], starts[2:]))
    runs[2], runs[3] = _multiply(tables[4:], starts[2:])
    runs = runs.reshape(4, -1, 1)[:, : (count + _RUN - 1) // _RUN]
    high, low = _add(runs[:2], _multiply(tables[:2], runs[2:]))
    mixed, turn = high ^ low, high >> 58
    bits = (mixed >> turn) | (mixed << ((64 - turn) & 63))
    return ((bits >> 11).astype(np.int64) * 2.0**-53).reshape(-1)[:count].reshape(shape)


FORMULAS["PCG64"] = random


def _add(a: Any, b: Any) -> Any:
    low = a[1] + b[1]
    return a[0] + b[0] + (low < a[1]), low


def _multiply(a: Any, b: Any) -> Any:
    a0, a1, b0, b1 = a[1] & 0xFFFFFFFF, a[1] >> 32, b[1] & 0xFFFFFFFF, b[1] >> 32
    middle = a1 * b0 + (a0 * b0 >> 32)
    other = a0 * b1 + (middle & 0xFFFFFFFF)
    return a1 * b1 + (middle >> 32) + (other >> 32) + a[0] * b[1] + a[1] * b[0], a[1] * b[1]


def _skip(generator: Any, count: int) -> tuple[Any, Any]:
    """Moves the generator past the numbers. Gives the tables, and `s` and `d` at the start of each stretch."""
    (tables, (total, power)), bits = _tables(), generator.bit_generator
    before = bits.state
    state, starts = before["state"]["state"], []
    step = ((_MULTIPLIER - 1) * state + before["state"]["inc"]) % _MODULUS
    for _ in range(0, count, _RUN**2):
        starts.append((*divmod(state, 1 << 64), *divmod(step, 1 << 64)))
        state, step = (state + total * step) % _MODULUS, power * step % _MODULUS
    bits.state = before | {"state": bits.advance(count).state["state"]}  # advance drops a spare half of a draw
    return tables, np.array(starts, np.uint64).T.reshape(4, -1, 1)


@functools.cache
def _tables() -> tuple[Any, tuple[int, int]]:
    """The sums within a run; the sums and the powers at the start of each run; and both for a whole stretch."""

    def repeated(total: int, power: int) -> list[tuple[int, int]]:
        jumps = [(0, 1)]
        for _ in range(_RUN):
            jumps.append(((jumps[-1][0] + total * jumps[-1][1]) % _MODULUS, power * jumps[-1][1] % _MODULUS))
        return jumps

    steps = repeated(1, _MULTIPLIER)
    runs = repeated(*steps[-1])
    pairs = zip(steps[1:], runs[:-1], strict=True)
    rows = [[half for number in (step[0], *run) for half in divmod(number, 1 << 64)] for step, run in pairs]
    return np.array(rows, np.uint64).T.copy(), runs[-1]
