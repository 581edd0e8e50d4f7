"""The many ways in which people write a call, and the rarer functions."""

import cmath
import copy
import itertools
import math

import numpy as np
import scipy.linalg
import scipy.special

from tests.frontend.numpy.operands import assert_same_as_numpy, on_targets

CALLS = [
    lambda c: (c.T + c[::2, :1]).reshape(-1, 1),
    lambda ints, bins, n: (ints**bins, 2 ** np.arange(n), ints**n, ints[0] ** bins[0], np.vander(ints, n)),
    lambda x, mask, octets: (x[mask[:0]], np.where(mask, octets, 7), np.reshape(x[:6], np.array([3, 2]))),
    lambda a: (np.sum(a, 0, None, None, True), np.max(a, 1, None, True), np.std(a, 0, None, None, 1)),
    lambda a: np.sum(a, axis=0, out=None),
    lambda a: (a.mean(axis=(0, 1), dtype=np.float32), np.var(a, correction=1), np.zeros(shape=a.shape, dtype="f4")),
    lambda a: (np.zeros_like(a, order="C", subok=False), np.asarray(a, order="F"), np.asfortranarray(a)),
    lambda a: (np.asarray(a, copy=True), a.astype(int, casting="unsafe"), np.eye(3, order="F")),
    lambda a: (np.full_like(a, 2, order="C"), np.add(a, 1, casting="unsafe")),
    lambda a, grid: np.add(a, 1, out=grid, casting="unsafe"),
    lambda a, b: np.copyto(a, b, where=b > 0),
    lambda a: (a.view(), a.item(3), a.item(1, 2), a.reshape(*a.shape[::-1]), np.zeros(np.array(a.shape) * 2)),
    lambda a: (np.zeros(np.prod(a.shape)), a.reshape(np.prod(a.shape[:1]), -1), np.permute_dims(a, (1, 0))),
    lambda a, cube, x, y: (np.concat([a, a]), np.rollaxis(cube, 2), np.atleast_3d(x), np.atleast_2d(x, y)),
    lambda x, a: (np.resize(x, (3, 4)), np.diagflat(x), a[np.triu_indices_from(a, 1)]),
    lambda square, x: (square[np.diag_indices_from(square)], np.partition(x, 3)[3]),
    lambda x, bins: (np.sort(np.argpartition(x, 3)[:3]), np.lexsort((x, bins)), np.unique(bins, return_inverse=True)),
    lambda bins: np.unique(bins, return_index=True, return_counts=True),
    lambda bins, ints: (np.intersect1d(bins, ints), np.union1d(bins, ints), np.setdiff1d(bins, ints)),
    lambda x, mask, y, bins: ((np.compress(mask, x), np.extract(mask, x)), np.choose(bins % 2, [x, y])),
    lambda x, picks: (np.piecewise(x, [x < 0, x >= 0], [-1, lambda v: v * 2]), np.take(x, picks * 9, mode="wrap")),
    lambda x, picks, bins: (np.take(x, picks * 9, mode="clip"), np.ravel_multi_index((bins, bins), (6, 7))),
    lambda x, a: (np.add.reduceat(x, [0, 2, 5]), np.subtract.reduce(x), np.logaddexp.reduce(a, axis=1)),
    lambda a, ints: (np.hypot.reduce(a), np.gcd.reduce(ints), np.bitwise_xor.reduce(ints)),
    lambda x, y: (np.subtract.accumulate(x), np.logaddexp.accumulate(x), np.histogram2d(x, y, 3)),
    lambda x, holes: (np.histogram_bin_edges(x, 3), np.nanmedian(holes, 1), np.nanpercentile(holes, 30)),
    lambda cube, a: (np.median(cube, (0, 2), keepdims=True), np.percentile(a, 30, axis=1, keepdims=True)),
    lambda x: (np.ediff1d(x), np.unwrap(x * 5), np.gradient(x, np.arange(7.0) ** 2), np.gradient(x, edge_order=2)),
    lambda x, square: (np.geomspace(1, 100, 5), np.bartlett(6), np.linalg.det(square)),
    lambda square: np.linalg.cholesky(square, upper=True),
    lambda square, x: scipy.linalg.solve_triangular(np.tril(square), x[:4], lower=True),
    lambda a: (scipy.special.softmax(a, axis=1), scipy.special.logsumexp(a, axis=1)),
    lambda x: (np.vectorize(lambda v: v if v > 0 else -2 * v)(x), copy.deepcopy(x) + copy.copy(x)),
    lambda x: np.heaviside(x, 0.5) + np.cbrt(x) + np.signbit(x) + np.spacing(x),
    lambda z: (np.isreal(z), np.iscomplex(z), np.sign(z), np.round(z, 1), z.max(), np.sort(z)),
    lambda a, c: (np.einsum("ij,jk->ik", a, c, dtype=np.float64, optimize="greedy"), np.linalg.vector_norm(a, axis=1)),
    lambda x: (np.trim_zeros(x * (x > 0)), np.trim_zeros(x * 0)),
    lambda x: (np.pad(x, (1, 2), "constant", constant_values=(3, 4)), max(range(len(x)), key=lambda i: x[i])),
    lambda x: (max(abs(v) for v in x), min((v for v in x if v > 0), default=0.0), max(x, key=abs)),
    lambda x: (next(i for i, v in enumerate(x) if v > 0), sum(1 for v in x if v > 0), np.array(list(map(abs, x)))),
    lambda x: sum(x[i] * x[j] for i, j in itertools.combinations(range(len(x)), 2)),
    lambda x: (sum(q - p for p, q in itertools.pairwise(x)), math.hypot(x[0], x[1], x[2]), math.dist(x[:3], x[3:6])),
    lambda x: (math.isclose(x[0], x[1]), math.modf(x[0]), math.ldexp(x[0], 2), math.frexp(x[1])),
    lambda x, bins: (math.isqrt(int(abs(x[0]) * 100)), math.factorial(bins[0]) + math.comb(bins[4], 2)),
    lambda n, x: ((n.bit_length(), pow(n, 5, 7), int(n).real), int(x[0] * 99).bit_length(), float(x[0]).is_integer()),
    lambda z: (cmath.phase(z[0]), cmath.log(z[0]), cmath.polar(z[1]), cmath.rect(1.0, z[0].real)),
    lambda x, n: (hasattr(x, "shape") and callable(abs), x[0] in {1, 2}, n in {1, 3}, (x[0], x[1]) < (x[1], x[2])),
    lambda x, a, mask: (max((x[0], 1), (x[1], 2)), x[np.int8(2)] + x[np.array(1)], a[mask[:4], 1:3]),
    lambda a, mask, x, n: (a[mask[:4], [0, 1, 2]], a[:, [True, False, True, False, True]], x[n - 1 :: -1] @ x[:n]),
    lambda x: (np.float32(x.sum()) / 3, np.array([[x[0], 1], [2, x[1]]]) @ x[:2]),
    lambda x: (np.ones(3, dtype=x.dtype.type) * np.inf, np.array([1, 2, 3]).tolist()),
    lambda x: np.nan_to_num(x, copy=False),
    lambda x: (np.where(x > 0)[0][0], np.all([x > 0, x < 1], axis=0), np.max([x[0], x[1], 0])),
    lambda x: (np.maximum.reduce([x, -x, x * 0]), np.mean([x, x], axis=0), np.dot([1, 2], [x[0], 3])),
    lambda x: (np.linalg.norm([x[0], x[1]]), np.arange(3, step=2), np.arange(stop=3)),
    lambda x, w: (np.linspace(0, 1, num=4, dtype=np.float32), np.linspace(w, 2 * w, 4, axis=1)),
    lambda x: x.clip(0, 1, out=x),
    lambda x: np.cumsum(x, out=x),
    lambda x: x.round(1, x),
    lambda x: (np.isin(x, [1, 2], invert=True), np.searchsorted(x, 0.1, sorter=np.argsort(x))),
    lambda x: (np.array_equal(x, x, equal_nan=True), np.broadcast_shapes(x.shape, (3, 1))),
    lambda x: (np.can_cast(x.dtype, np.float32), np.count_nonzero(x) + 1),
    lambda x: np.place(x, x > 0, [1, 2]),
    lambda x: np.log(x, where=x > 0, out=np.zeros_like(x)),
    lambda x: np.float32(3) + 3 * x[0].astype(np.float32),
    lambda z, a: (np.fft.fft(z), np.fft.irfft(np.fft.rfft(a)), np.fft.fft2(a), np.fft.fftshift(np.fft.fftfreq(5))),
    lambda x: (np.fft.ifft(x, 96, norm="ortho"), np.fft.fft(x, 257)),
    lambda square, a: (np.linalg.slogdet(square)[1], np.delete(a, 1, 0), np.insert(a, 2, 9, 1), np.r_[a[0], 1:3]),
]


@on_targets(CALLS, native_share=30)
def test_gives_what_numpy_gives(function, target):
    assert_same_as_numpy(function, target)
