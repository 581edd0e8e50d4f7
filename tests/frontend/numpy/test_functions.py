"""Each function of the table gives what NumPy gives."""

import cmath
import math

import numpy as np
import pytest
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

import sdflow
from sdflow.frontend.arrays.elementwise import is_supported
from sdflow.frontend.arrays.values import leaves
from tests.frontend.numpy.operands import assert_same_as_numpy, on_targets, operands_for, source_of
from tests.support import assert_matches

ARITHMETIC = [
    lambda x, y: (x + y * 2 - x / y, x // y, x % y, -x, +x, x**2, abs(x) ** 0.5, x**-1, abs(x) ** y, 2**x),
    lambda ints, octets: (ints // 3, ints % -4, ints / 2, ints**2, octets + 200, octets << 1, ~octets, ints ^ octets),
    lambda single, s, n: (single * s, single + n, single * np.float64(2), single * 1j, single > s),
    lambda half, single, ints, octets: (half + 1.0, half * single, half * ints, half * octets, np.sqrt(octets)),
    lambda brain, single: (brain + brain, brain * single, brain.astype(np.float32).sum(), -brain, np.exp(brain)),
    lambda octets, ints: (octets > -1, octets == 300, ints.astype(np.uint64) > ints, ints <= octets.astype(np.uint64)),
    lambda mask, x: (mask + mask, mask * 2, mask & (x > 0), ~mask, mask * x, np.logical_xor(mask, x), mask.sum()),
    lambda z: (z * z.conj(), z.real, z.imag, abs(z), np.exp(z), z / (z + 1j), z**2, np.angle(z), np.sqrt(z), z.sum()),
    lambda a, x, point: (a[:, :, None] * x, a + a[0], a - a[:, :1], point + 1, a * point, np.add(1, point)),
    lambda x, y: (np.where(x > 0, x, 0), np.where(x > y, 1, 2.5), np.clip(x, -0.5, y), x.clip(min=0), x.clip(max=0)),
    lambda octets: (np.clip(octets, -5, 300), np.floor(octets), np.isnan(octets), np.add(octets, octets, dtype=int)),
    lambda x, ints: (np.round(x), np.round(x, 2), x.round(-1), np.round(ints), np.round(ints * 7, -1), np.fix(x)),
    lambda x, y: (np.divmod(x, y), np.modf(x * 3), np.frexp(x * 9), np.sinc(x), np.ldexp(x, 3), np.real(x), x.imag),
    lambda holes: (np.nan_to_num(holes / (holes > 0)), np.isposinf(holes / 0), np.isneginf(holes / 0)),
    lambda x, y: (np.isclose(x, x + 1e-9), np.allclose(x, y), np.array_equal(x, x), np.array_equal(x, y[1:])),
    lambda x: (scipy.special.erf(x), scipy.special.expit(x), scipy.special.gammaln(abs(x))),
    lambda x, y, mask: (np.add(x, 1, out=y), np.multiply(x, 2, x), np.sqrt(abs(x), out=y.copy(), where=mask)),
    lambda x, w: (np.add.outer(x, w), np.subtract.outer(w, x), np.maximum.reduce(x), np.minimum.accumulate(x)),
    lambda x, y: (np.select([x > 1, y > 0], [x, y], -1), np.polyval([1, 2, 3], x), np.interp(x, [-1, 0, 2], [5, 3, 4])),
]
INDEXING = [
    lambda cube: (cube[1], cube[-1, 2], cube[..., 0], cube[:, None, 1:-1], cube[1, 2, 3], cube[::-1, ::2, 3:0:-2]),
    lambda x, n: (x[n:], x[:-n], x[n:n], x[5:2], x[-100:100], x[::n], x[n], x[-n], x[100:], x[n::-1], x[:n:-1]),
    lambda x, ints: (x[ints[0] :], x[: ints[1]], x[ints[2] : ints[3]], x[ints[4] :: -1], x[ints[0] % 7]),
    lambda a, picks: (a[picks], a[:, picks], a[picks, picks], a[picks[:, None], picks], a[1, picks], a[[0, 1], 2:]),
    lambda cube, picks: (cube[picks, :, picks], cube[:, picks, picks], cube[0, :, picks], cube[None, ..., picks]),
    lambda x, mask: (x[mask], x[x > 0] * 2, x[mask].sum(), x[mask].mean(), x[x > 9], x[mask][1:], x[mask].max()),
    lambda a, cube: (a[a > 0], a[a[:, 0] > 0], a[:, a[0] > 0], cube[:, a > 0], len(a[a > 0]), a[a > 0].std()),
    lambda x, y, mask: (x[mask] + y[mask], x[mask] @ y[mask], np.where(mask), np.flatnonzero(x > 0)),
    lambda a: (np.nonzero(a > 0), np.argwhere(a > 0), a[np.where(a > 0)], np.count_nonzero(a > 0, axis=0)),
    lambda a, picks: (np.take(a, picks), a.take(picks, 1), np.take_along_axis(a, a.argsort(1), 1)),
    lambda a: (np.unravel_index(a.argmax(), a.shape), a[np.triu_indices(4, 1)], a[np.tril_indices(3)]),
    lambda a, point: (a[np.diag_indices(4)], point[()], point[...], point[None], a[1, 2, ...], a[()]),
    lambda a, picks: a[np.ix_([1], picks)],
]
CREATION = [
    lambda n: (np.zeros(n), np.ones((n, 2), np.int8), np.full([2, n], 1.5), np.zeros(()), np.ones((2, n), order="F")),
    lambda grid: (np.zeros_like(grid), np.ones_like(grid, float), np.full_like(grid, 2.7), np.empty_like(grid).shape),
    lambda x, s, n: (np.array([s, n, 1]), np.array([[1, 2], [3, n]]), np.array([x, x]), np.array(s), np.array([])),
    lambda x, n: (np.array(x, np.float32), np.asarray(x), np.array(range(n)), np.array(x, ndmin=2), np.copy(x)),
    lambda n, s: (np.arange(n), np.arange(9, n, -2), np.arange(0, 2, s), np.arange(0.5, 3), np.arange(n, dtype=float)),
    lambda n, s: (np.linspace(0, s, n), np.linspace(1, 2, 4, endpoint=False, retstep=True), np.linspace(0, 1, 1)),
    lambda w: (np.linspace(w, 2, 4), np.linspace(0, 9, 5, dtype=int), np.logspace(0, 2, 3), np.hanning(5)),
    lambda n: (np.eye(n), np.eye(n, 4, 1, int), np.identity(2), np.tri(n), np.hamming(n), np.blackman(n)),
    lambda n: (np.mgrid[0:n, 1:5], np.mgrid[0:1:4j], np.ogrid[:n, :2], np.mgrid[0:1:3j, 0:n], np.indices((2, n))),
    lambda x, w: (np.meshgrid(x, w), np.meshgrid(x, w, w, indexing="ij"), np.meshgrid(x, w, sparse=True)),
    lambda n: np.fromfunction(lambda i, j: i * (j + 2) / n, (n, 4), dtype=np.float32),
]
SHAPING = [
    lambda cube: (cube.shape, cube.size, cube.ndim, len(cube), np.size(cube, 1), cube.itemsize, np.shape(cube)),
    lambda cube: (cube.reshape(12, 5), cube.reshape(-1), cube.reshape((2, -1, 3)), np.reshape(cube, (5, 12), "F")),
    lambda cube, n: (cube.T.reshape(n, -1), cube[:, 1:3].ravel(), cube.flatten(), cube.ravel().reshape(6, 10)[1:, ::3]),
    lambda cube: (cube.T, cube.transpose(1, 0, 2), cube.swapaxes(0, -1), np.moveaxis(cube, 0, 2), cube.mT),
    lambda a: (np.expand_dims(a, (0, 2)), a[:1].squeeze(), a[None].squeeze(0), np.broadcast_to(a, (2, 4, 5))),
    lambda a, x: (np.atleast_1d(x[0]), np.atleast_2d(x), np.broadcast_arrays(a, a[0]), np.ascontiguousarray(a.T)),
    lambda a: (np.flip(a), np.flip(a, 1), np.flipud(a), np.fliplr(a), np.rot90(a), np.rot90(a, -1)),
    lambda a, n, ints: (np.roll(a, 1, 0), np.roll(a, -n), np.roll(a, (1, -7), (0, 1)), np.roll(a, ints[0], 1)),
    lambda a, n, bins, x: (np.repeat(a, n), a.repeat(2, 0), np.tile(a, 2), np.tile(a, (2, 1, n)), np.repeat(x, bins)),
    lambda a: (np.pad(a, 1), np.pad(a, ((1, 0), (2, 3)), constant_values=7), np.pad(a, (1, 2), "edge")),
    lambda a: (np.pad(a, 6, mode="wrap"), np.pad(a, 5, mode="reflect"), np.pad(a, (5, 1), mode="symmetric")),
    lambda a, grid: (np.concatenate([a, grid]), np.concatenate((a, a[:, :2]), -1), np.stack([a, grid], 1)),
    lambda a, x: (np.vstack([a, a[0]]), np.hstack([x, 1, x]), np.column_stack([x, x]), np.dstack([a, a])),
    lambda a, x: (np.append(x, 1), np.split(a, 2), np.array_split(x, 3), np.split(x, [2, 5]), np.concatenate(a)),
    lambda a, w: (np.triu(a), np.tril(a, -1), np.triu(a, 2), np.diag(a), np.diag(a, 2), np.diag(w, -1), np.trace(a)),
    lambda x, a: (sliding_window_view(x, 3), sliding_window_view(a, (2, 3)).sum((2, 3))),
]
REDUCTIONS = [
    lambda cube: (cube.sum(), cube.sum((0, 2), keepdims=True), cube.prod(-1), cube.max(1), np.min(cube, initial=-9)),
    lambda cube: (cube.mean(0), cube.var((1, 2), ddof=1), cube.std(), cube.argmax(1), cube.argmin(keepdims=True)),
    lambda grid, octets, half: (grid.sum(), grid.mean(1), grid.std(0), octets.sum(dtype=np.uint8), half.mean()),
    lambda a, s: ((a > 0).any(0), (a > -9).all(), a.sum(1, where=a > 0), a.max(0, initial=s), a.mean(where=a > 0)),
    lambda empty, point, z: (empty.sum(0), empty.prod(), empty.max(1), point.sum(), z.mean(), z.var()),
    lambda holes: (np.nansum(holes, 0), np.nanmean(holes, 1), np.nanmax(holes), np.nanmin(holes, 0), np.nanprod(holes)),
    lambda holes: (np.nanvar(holes), np.nanstd(holes, 1, ddof=1), np.nanargmax(holes, 1), np.nanargmin(holes)),
    lambda a, octets, holes: (a.cumsum(), a.cumprod(0), np.cumsum(octets), np.nancumsum(holes), np.nancumprod(holes)),
    lambda a, x, y: (np.ptp(a, 0), np.average(x, weights=y), np.average(a, 0, x[:4]), a.sum(1, out=x[:4])),
    lambda a, x, y: (np.cov(a), np.cov(x, y), np.cov(a, rowvar=False, bias=True), np.cov(x), np.corrcoef(a)),
    lambda a, x: (np.median(a), np.median(a, 1), np.quantile(x, 0.3), np.percentile(a, [10, 50], axis=0)),
    lambda a, mask: (np.diff(a), np.diff(a, 2, 0), np.diff(mask), np.diff(a, prepend=0), np.gradient(a, 0.5)),
    lambda x, w, y: (np.trapezoid(x), np.trapezoid(x, y), np.convolve(x, w), np.convolve(w, x[1:], "same")),
    lambda x, w, z: (np.correlate(x, w), np.correlate(w, z, "full"), np.correlate(x[:2], x, "same")),
    lambda x, y: (np.histogram(x, 4), np.histogram(x, 3, (-1, 1), weights=y), np.histogram(x, [-2, 0, 0.5, 3])),
    lambda single, ints: (np.histogram(single, 5), np.histogram(ints, 4, density=True), np.histogram(ints * 0, 2)),
    lambda bins, x: (np.bincount(bins), np.bincount(bins, x, minlength=9), np.digitize(x, [-1, 0, 1])),
    lambda a, holes: (np.sort(a), np.sort(holes, 0), np.argsort(holes, None, kind="stable"), np.sort(a > 0)),
    lambda bins, ints, x: (np.unique(bins, return_counts=True), np.isin(ints, bins), np.sort(x).searchsorted(0.1)),
]
PRODUCTS = [
    lambda a, c, x, cube: (a @ c, a @ c[:, 0], x[:4] @ a, x @ x, cube @ c, cube.mT @ cube, x[:4] @ cube),
    lambda grid, c, z, cube: (grid @ c, grid @ grid.T, np.dot(2, c), np.dot(c.T, cube.mT), np.vdot(z, z), z.dot(z)),
    lambda a, b, w, x: (np.outer(w, x), np.inner(a, b), np.kron(a, w), np.cross(a[:, :3], w), np.vecdot(a, b)),
    lambda cube, a, c: (np.tensordot(cube, a), np.tensordot(cube, c, ([2, 0], [0, 1])), np.tensordot(cube, c, 1)),
    lambda a, c, square: (np.einsum("ij,jk", a, c), np.einsum("ii", square), np.einsum("ii->i", square)),
    lambda cube, a, c: (np.einsum("bij,bkj->bki", cube, cube), np.einsum("...j,jk,ij->...ik", cube, c, a)),
    lambda a, b: (np.einsum("ij,ij->i", a, b), np.einsum("ji", a), np.einsum("ij,kl->", a + 1, b + 1)),
    lambda a, z: (np.linalg.norm(a), np.linalg.norm(a, axis=1, keepdims=True), np.linalg.norm(z), np.linalg.norm(a, 1)),
    lambda x, a: ([np.linalg.norm(x, order) for order in (0, 1, 2, 3, np.inf, -np.inf)], np.linalg.norm(a, np.inf)),
    lambda square, a: (np.linalg.cholesky(square), np.linalg.inv(square), np.linalg.solve(square, a)),
    lambda square, x, n: (np.linalg.solve(np.stack([square, square[::-1]]), x[:4]), np.linalg.matrix_power(square, n)),
    lambda holes: np.linalg.matrix_power(holes[:4, :4], 1),
]
PYTHON = [
    lambda n, s: (n + 1, n / 2, n // -2, n % 2, n**2, n**-1, 2**n, n << 2, s * n, s // 0.2, -n, n > 2, not n, n & 1),
    lambda n, s, x: (min(n, 2), max(s, x[0]), min(x), max(x), abs(-n), abs(x[0]), sum(x * x), max(x[0], x[1], x[2])),
    lambda s, x: (int(x[0] * 9), float(x[1]), bool(x[2]), complex(s, x[3]), round(x[4] * 9), round(s, 1), x[:1].item()),
    lambda s, n: (math.sqrt(s), math.floor(s), math.ceil(s), math.atan2(s, n), math.log(n, 2), math.pi, math.erf(s)),
    lambda s, n: (math.isnan(s), math.gcd(n, 6), math.pow(n, s), cmath.exp(1j * s), divmod(n, 2), math.factorial(n)),
    lambda x, n: (any(x > 1), all(v < 9 for v in x), sum(x[i] for i in range(n)), n in (1, 3), x.shape == (7,)),
    lambda x, n: (np.float32(n), np.int8(x[0]), np.float32(x), x.dtype.type(2), np.finfo(x.dtype).eps, [1, 2][n - 2]),
    lambda x: (isinstance(x, np.ndarray), isinstance(x[0], float), np.zeros(2, np.result_type(x, 1j)), np.isscalar(x)),
]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.cumsum(x.reshape(x.shape[0], 4, -1), axis=2).reshape(x.shape),
        lambda x: x.reshape(x.shape[0], x.shape[1] // 2, 2, x.shape[2] // 2, 2, -1).max(axis=(2, 4)),
        lambda x: x.reshape(-1, x.shape[2] // 2, 2, x.shape[3]).sum(axis=2),
    ],
    ids=source_of,
)
def test_a_reshape_with_an_unknown_extent_is_valid_at_symbolic_sizes(function):
    x = np.random.default_rng(0).random((5, 12, 6, 8))[..., :3]
    compiled = sdflow.compile(sdflow.program(function).to_graph(x), "interpreter")
    assert_matches(compiled(x[:3]), function(x[:3]), x.size)


@on_targets([*ARITHMETIC, *INDEXING, *CREATION, *SHAPING, *REDUCTIONS, *PRODUCTS, *PYTHON], native_share=24)
def test_gives_what_numpy_gives(function, target):
    assert_same_as_numpy(function, target)


UFUNCS = sorted({f for f in vars(np).values() if isinstance(f, np.ufunc) and is_supported(f)}, key=str)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_every_ufunc_has_numpys_types(ufunc):
    program = sdflow.program(lambda operands: ufunc(*operands), target="interpreter")
    for dtype in (np.bool_, np.uint8, np.int32, np.float16, np.float64, np.complex64):
        operands = [np.array([1, 2, 3], dtype), np.array([3, 1, 2], dtype)][: ufunc.nin]
        try:
            with np.errstate(all="ignore"):
                ufunc(*operands)
        except TypeError:
            with pytest.raises(TypeError):
                program(operands)
        else:
            assert_same_as_numpy(lambda operands: ufunc(*operands), make_arguments=lambda o=operands: [o])


def _after_a_name(fortran):
    scaled = fortran * 2
    return np.sqrt(scaled * scaled + fortran[:, :1] ** 2)


@on_targets(
    [
        _after_a_name,
        lambda fortran, a: (fortran + a, fortran.copy(), np.copy(fortran), np.ones_like(fortran), np.tile(fortran, 2)),
        lambda fortran, cube: (fortran.astype(np.float32), np.roll(fortran, 1, 0), -cube.transpose(1, 2, 0)),
        lambda fortran: (np.ascontiguousarray(fortran), fortran + np.zeros((4, 5)), np.zeros((4, 5), order="F")),
    ],
    native_share=4,
)
def test_results_have_numpys_order_of_axes(function, target):
    actual, expected = (f(*operands_for(function)) for f in (sdflow.program(function, target=target), function))
    assert_matches(actual, expected)
    assert [np.argsort(x.strides).tolist() for x in leaves(actual)] == [
        np.argsort(x.strides).tolist() for x in leaves(expected)
    ]
