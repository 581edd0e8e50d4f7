"""One small program for each family of features, as a user would write it.

WIDE maps a name to (function, make). make(rng, k) gives the arguments, with about k million elements in the largest.
A GPU is measured at k = 0.01 and 32, and a CPU at k = 0.01 and 4. `benchmarks.wide` runs them.
"""

import numpy as np

f32, f64 = np.float32, np.float64


def sort_flat(x):
    return np.sort(x)


def sort_rows(x):
    return np.sort(x, axis=1)


def argsort_flat(x):
    return np.argsort(x, kind="stable")


def median_rows(x):
    return np.median(x, axis=1)


def top_eight(x):
    return np.sort(np.partition(x, -8, axis=1)[:, -8:], axis=1)


def unique_counts(k):
    return np.unique(k, return_counts=True)


def search(a, v):
    return np.searchsorted(a, v)


def running_sum(x):
    return np.cumsum(x)


def running_columns(x):
    return np.cumsum(x, axis=0)


def compress(x):
    return x[x > 0.5]


def count_bins(k):
    return np.bincount(k)


def weighted_bins(k, w):
    return np.bincount(k, w, 1000)


def gather_rows(x, k):
    return x[k]


def fourier_rows(x):
    return np.abs(np.fft.rfft(x, axis=1))


def fourier_plane(x):
    return np.fft.ifft2(np.fft.fft2(x) * x).real


def fourier_odd(x):
    return np.fft.fft(x)


def filter_taps(x, h):
    return np.convolve(x, h, "valid")


def factor(a):
    return np.linalg.cholesky(a)


def solve_one(a, b):
    return np.linalg.solve(a, b)


def solve_many(a, b):
    return np.linalg.solve(a, b)


def small_products(a, b):
    return a @ b


def contraction(a, b):
    return np.einsum("abcd,dbe->aec", a, b)


def permute(x):
    return np.ascontiguousarray(x.transpose(2, 0, 1))


def column_major(x, y):
    return np.sqrt(x * x + y * y)


def special(x):
    return np.sin(x) * np.exp(-x) + np.log1p(x) ** 1.5 + np.arctan2(x, 1 - x)


def complex_wave(x):
    return np.exp(1j * x) * x


def joined(a, b):
    return np.concatenate([a, b, a * b], axis=1)


def lookup(x, xp, fp):
    return np.interp(x, xp, fp)


def covariance(x):
    return np.cov(x, rowvar=False)


def periodic(u):
    for _ in range(10):
        u = u + 0.1 * (np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u)
    return u


def _n(k):
    return int(k * 2**20)


def _side(k, power=2):
    return int(_n(k) ** (1 / power)) // 4 * 4


def _r(rng, *shape, dtype=f32):
    return rng.random(shape, dtype)


def _definite(rng, *batch, n):
    return (lambda m: (m + m.swapaxes(-1, -2)) / 2 + n * np.eye(n))(_r(rng, *batch, n, n, dtype=f64))


WIDE = {
    "sort_flat": (sort_flat, lambda g, k: (_r(g, _n(k)),)),
    "sort_rows": (sort_rows, lambda g, k: (_r(g, _n(k) // 500, 500),)),
    "argsort_flat": (argsort_flat, lambda g, k: (_r(g, _n(k / 2)),)),
    "median_rows": (median_rows, lambda g, k: (_r(g, _n(k) // 1001, 1001),)),
    "top_eight": (top_eight, lambda g, k: (_r(g, _n(k) // 4096, 4096),)),
    "unique_counts": (unique_counts, lambda g, k: (g.integers(0, 50000, _n(k / 2)),)),
    "search": (search, lambda g, k: (np.sort(_r(g, _n(k / 32))), _r(g, _n(k / 4)))),
    "running_sum": (running_sum, lambda g, k: (_r(g, _n(k), dtype=f64),)),
    "running_columns": (running_columns, lambda g, k: (_r(g, _n(k) // 300, 300, dtype=f64),)),
    "compress": (compress, lambda g, k: (_r(g, _n(k)),)),
    "count_bins": (count_bins, lambda g, k: (g.integers(0, 256, _n(k)),)),
    "weighted_bins": (weighted_bins, lambda g, k: (g.integers(0, 1000, _n(k)), _r(g, _n(k), dtype=f64))),
    "gather_rows": (gather_rows, lambda g, k: (_r(g, _n(k) // 96, 96), g.integers(0, _n(k) // 96, _n(k) // 96))),
    "fourier_rows": (fourier_rows, lambda g, k: (_r(g, _n(k) // 1024, 1024),)),
    "fourier_plane": (fourier_plane, lambda g, k: (_r(g, *[2 ** int(np.log2(_side(k / 4)))] * 2, dtype=f64),)),
    "fourier_odd": (fourier_odd, lambda g, k: (_r(g, _n(k / 4) // 1000 * 1000, dtype=f64),)),
    "filter_taps": (filter_taps, lambda g, k: (_r(g, _n(k)), _r(g, 63))),
    "factor": (factor, lambda g, k: (_definite(g, n=_side(k / 4)),)),
    "solve_one": (solve_one, lambda g, k: (_definite(g, n=_side(k / 4)), _r(g, _side(k / 4), dtype=f64))),
    "solve_many": (solve_many, lambda g, k: (_definite(g, _n(k) // 64, n=4), _r(g, _n(k) // 64, 4, 1, dtype=f64))),
    "small_products": (small_products, lambda g, k: (_r(g, _n(k) // 36, 6, 6), _r(g, _n(k) // 36, 6, 6))),
    "contraction": (contraction, lambda g, k: (_r(g, *[_side(k, 4)] * 4), _r(g, *[_side(k, 4)] * 3))),
    "permute": (permute, lambda g, k: (_r(g, _side(k / 3), _side(k / 3), 3),)),
    "column_major": (column_major, lambda g, k: (_r(g, _side(k), _side(k)).T, _r(g, _side(k), _side(k)).T)),
    "special": (special, lambda g, k: (_r(g, _n(k / 2), dtype=f64),)),
    "complex_wave": (complex_wave, lambda g, k: (_r(g, _n(k / 2), dtype=f64),)),
    "joined": (joined, lambda g, k: (_r(g, _n(k) // 300, 100), _r(g, _n(k) // 300, 100))),
    "lookup": (lookup, lambda g, k: (_r(g, _n(k / 4), dtype=f64), np.linspace(0, 1, 300), _r(g, 300, dtype=f64))),
    "covariance": (covariance, lambda g, k: (_r(g, _n(k) // 200, 200, dtype=f64),)),
    "periodic": (periodic, lambda g, k: (_r(g, _side(k / 2), _side(k / 2)),)),
}
