"""Sparse matrices of several kinds, made with NumPy or CuPy."""

import itertools

import numpy as np


def _row_numbers(xp, lengths):
    ends = xp.cumsum(lengths)
    return xp.searchsorted(ends, xp.arange(int(ends[-1])), side="right")


def scattered(xp, rng, size, lengths):
    rows = _row_numbers(xp, lengths)
    return rows, rng.integers(0, size, rows.size)


def banded(xp, rng, size, lengths, band):
    rows = _row_numbers(xp, lengths)
    return rows, (rows - band // 2 + rng.integers(0, band, rows.size)) % size


def stencil(xp, size, steps):
    side = int(size ** (1 / len(steps[0])) + 1e-9)
    weights = side ** xp.arange(len(steps[0]))
    points = xp.arange(side ** len(weights))[:, None] // weights % side
    rows = [xp.flatnonzero(((moved := points + xp.asarray(s)) >= 0).all(1) & (moved < side).all(1)) for s in steps]
    columns = [row + int((xp.asarray(step) * weights).sum()) for row, step in zip(rows, steps, strict=True)]
    return xp.concatenate(rows), xp.concatenate(columns)


def pareto(xp, rng, size, least):
    return xp.minimum(least * (1 - rng.random(size)) ** (-1 / 1.2), size).astype(np.int64)


_CUBE = list(itertools.product((-1, 0, 1), repeat=3))
_CROSS = [(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)]

# The dtype, the rows, and a function of (xp, rng, rows) that gives the coordinates.
MAIN = {
    "random_32": (np.float32, 1 << 21, lambda xp, rng, n: scattered(xp, rng, n, xp.full(n, 32))),
    "band_5": (np.float64, 1 << 24, lambda xp, rng, n: banded(xp, rng, n, xp.full(n, 5), 64)),
    "pareto": (np.float32, 1 << 22, lambda xp, rng, n: scattered(xp, rng, n, pareto(xp, rng, n, 3.2))),
    "stencil_27": (np.float64, 1 << 21, lambda xp, rng, n: stencil(xp, n, _CUBE)),
}
MATRICES = MAIN | {
    "stencil_5": (np.float32, 1 << 22, lambda xp, rng, n: stencil(xp, n, _CROSS)),
    "long_rows": (np.float32, 1 << 16, lambda xp, rng, n: scattered(xp, rng, n, xp.full(n, 600))),
    "uneven_band": (np.float64, 1 << 20, lambda xp, rng, n: banded(xp, rng, n, rng.integers(0, 80, n), 2048)),
    "pareto_band": (np.float32, 1 << 21, lambda xp, rng, n: banded(xp, rng, n, pareto(xp, rng, n, 3.2), 1 << 14)),
    "mostly_empty": (np.float32, 1 << 23, lambda xp, rng, n: scattered(xp, rng, n, rng.integers(0, 10, n) // 8 * 6)),
    "small": (np.float64, 1 << 15, lambda xp, rng, n: scattered(xp, rng, n, rng.integers(5, 20, n))),
}


def csr_arrays(xp, name, shrink=1):
    """Values, columns and offsets of a square matrix, sorted and without repeats. `shrink` divides its rows."""
    dtype, size, coordinates = MATRICES[name]
    rng, size = xp.random.default_rng(0), size // shrink
    rows, columns = coordinates(xp, rng, size)
    keys = xp.sort(rows * size + columns)
    del rows, columns
    keys = keys[xp.concatenate([xp.ones(1, bool), keys[1:] != keys[:-1]])]
    offsets = xp.searchsorted(keys, xp.arange(size + 1) * size).astype(np.int32)
    return rng.random(keys.size, dtype), (keys % size).astype(np.int32), offsets
