"""Other members, shapes and dtypes of the families in `wide_programs`, in the same form."""

import numpy as np

from benchmarks import wide_programs as wide
from benchmarks.wide_programs import _definite, _n, _r, _side, f32, f64


def sort_columns(x):
    return np.sort(x, axis=0)


def argsort_rows(x):
    return np.argsort(x, axis=1, kind="stable")


def median_flat(x):
    return np.median(x)


def median_columns(x):
    return np.median(x, axis=0)


def quartiles(x):
    return np.percentile(x, np.array([25.0, 50.0, 75.0]), axis=1)


def nearest_five(x):
    return np.sort(np.take_along_axis(x, np.argpartition(x, 5, axis=1)[:, :5], 1), axis=1)


def unique_values(x):
    return np.unique(x)


def members(k, wanted):
    return np.isin(k, wanted)


def binned(x, edges):
    return np.digitize(x, edges)


def running_rows(x):
    return np.cumsum(x, axis=1)


def running_count(x):
    return np.cumsum(x > 0.5)


def positions(x):
    return np.nonzero(x < 0.1)


def compress_pair(x, y):
    return x[x > y], y[x > y]


def compress_rows(x):
    return x[x[:, 0] > 0.3]


def even_bins(x):
    return np.histogram(x, 100, (0, 1))[0]


def fourier_columns(x):
    return np.fft.fft(x, axis=0)


def fourier_filter(x, h):
    return np.fft.irfft(np.fft.rfft(x) * h)


def fourier_cube(x):
    return np.fft.irfftn(np.fft.rfftn(x) * 0.5)


def inverse(a):
    return np.linalg.inv(a)


def determinant(a):
    return np.linalg.det(a)


def log_determinant(a):
    return np.linalg.slogdet(a)[1]


def _complex(rng, *shape, dtype=f32):
    return _r(rng, *shape, dtype=dtype) + 1j * _r(rng, *shape, dtype=dtype)


def _rows(rng, k, length, dtype=f32):
    return _r(rng, max(_n(k) // length, 1), length, dtype=dtype)


def _stack(rng, k, n):
    return _definite(rng, max(_n(k) // n**2, 1), n=n)


NEIGHBOURS = {
    "sort_doubles": (wide.sort_flat, lambda g, k: (g.normal(size=_n(k / 2)),)),
    "sort_integers": (wide.sort_flat, lambda g, k: (g.integers(-1000, 10**6, _n(k / 2)),)),
    "sort_short_rows": (wide.sort_rows, lambda g, k: (_rows(g, k, 12),)),
    "sort_long_rows": (wide.sort_rows, lambda g, k: (_rows(g, k / 2, 5000, f64),)),
    "sort_columns": (sort_columns, lambda g, k: (_rows(g, k, 1000).reshape(100, -1),)),
    "argsort_doubles": (wide.argsort_flat, lambda g, k: (g.normal(size=_n(k / 4)),)),
    "argsort_rows": (argsort_rows, lambda g, k: (_rows(g, k / 2, 200),)),
    "median_flat": (median_flat, lambda g, k: (g.normal(size=_n(k / 2)),)),
    "median_columns": (median_columns, lambda g, k: (_rows(g, k, 900).reshape(9, -1),)),
    "quartiles": (quartiles, lambda g, k: (_rows(g, k / 2, 2000, f64),)),
    "nearest_five": (nearest_five, lambda g, k: (_rows(g, k, 1000),)),
    "unique_values": (unique_values, lambda g, k: (np.round(_r(g, _n(k / 2)), 4),)),
    "members": (members, lambda g, k: (g.integers(0, 10**9, _n(k / 4)), g.integers(0, 10**9, 1000))),
    "binned": (binned, lambda g, k: (_r(g, _n(k / 2), dtype=f64), np.linspace(0, 1, 50))),
    "running_rows": (running_rows, lambda g, k: (_rows(g, k, 2000),)),
    "running_count": (running_count, lambda g, k: (_r(g, _n(k)),)),
    "positions": (positions, lambda g, k: (_rows(g, k, 700),)),
    "compress_pair": (compress_pair, lambda g, k: (_r(g, _n(k / 2), dtype=f64), _r(g, _n(k / 2), dtype=f64))),
    "compress_rows": (compress_rows, lambda g, k: (_rows(g, k, 20),)),
    "count_many_bins": (wide.count_bins, lambda g, k: (g.integers(0, 100_000, _n(k), np.int32),)),
    "even_bins": (even_bins, lambda g, k: (_r(g, _n(k / 2), dtype=f64),)),
    "fourier_columns": (fourier_columns, lambda g, k: (_complex(g, 96, _n(k / 2) // 96),)),
    "fourier_prime": (wide.fourier_odd, lambda g, k: (_complex(g, max(_n(k / 4) // 1009, 1), 1009, dtype=f64),)),
    "fourier_filter": (fourier_filter, lambda g, k: (_rows(g, k / 2, 360, f64), _r(g, 181, dtype=f64))),
    "fourier_cube": (fourier_cube, lambda g, k: (_r(g, *[2 ** int(np.log2(_side(k / 2, 3)))] * 3),)),
    "factor_many": (wide.factor, lambda g, k: (_stack(g, k / 4, 3),)),
    "factor_middling": (wide.factor, lambda g, k: (_stack(g, k / 4, 40),)),
    "solve_sides": (
        wide.solve_one,
        lambda g, k: (_definite(g, n=_side(k / 16)), _r(g, *[_side(k / 16)] * 2, dtype=f64)),
    ),
    "solve_middling": (wide.solve_many, lambda g, k: (a := _stack(g, k / 4, 24), _r(g, len(a), 24, 2, dtype=f64))),
    "inverse_one": (inverse, lambda g, k: (_definite(g, n=_side(k / 16)),)),
    "inverse_many": (inverse, lambda g, k: (_stack(g, k / 4, 3).astype(f32),)),
    "determinant_many": (determinant, lambda g, k: (_stack(g, k / 4, 5),)),
    "log_determinant": (log_determinant, lambda g, k: (_definite(g, n=_side(k / 8)),)),
}
