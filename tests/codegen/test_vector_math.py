"""The vector functions against a wider evaluation: their error in ULP, their special values, and their scalar twins."""

import ctypes
import platform
import shutil

import numpy as np
import pytest
import scipy.special

from sdflow.runtime.build import toolchain

ULP_BOUND = 4
UNARY = ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf"]
UNARY += ["sin", "cos", "tan", "sinh", "cosh", "tanh", "arcsin", "arccos", "arctan"]
EXACT = ["sqrt", "floor", "ceil", "trunc", "rint"]
BINARY = ["power", "arctan2", "hypot"]
TYPES = {"float": np.float32, "double": np.float64}

# The second build has another compiler, if there is one, and neither wide registers nor fused multiply-add.
BUILDS = {
    "native": (None, ()),
    "baseline": ("clang++", ("-march=x86-64",) if platform.machine() == "x86_64" else ()),
}


def loop(name, ctype):
    """The first n results come from vectors, and the next n from scalars."""
    operands = "sd::load<N>(a + i)" + (", sd::load<N>(b + i)" if name in BINARY else "")
    return f"""
    extern "C" __attribute__((visibility("default"))) void {name}_{ctype}({ctype}* a, {ctype}* b, {ctype}* y, long n) {{
        constexpr int N = SD_WIDEST / sizeof({ctype});
        for (long i = 0; i < n; i += N) sd::store(y + i, sd::{name}({operands}));
        for (long i = 0; i < n; ++i) y[n + i] = sd::{name}(a[i]{", b[i]" * (name in BINARY)});
    }}"""


@pytest.fixture(scope="module", params=BUILDS)
def run(request):
    compiler, flags = BUILDS[request.param]
    loops = (loop(name, ctype) for name in UNARY + EXACT + BINARY for ctype in TYPES)
    with pytest.MonkeyPatch.context() as patch:
        if compiler and shutil.which(compiler):
            patch.setenv("CXX", compiler)
        library = toolchain.load('#include "vector_math.h"' + "".join(loops), flags)

    def call(name, ctype, *operands):
        a, b = (np.resize(operand, len(operand) + 16) for operand in (operands[0], operands[-1]))
        result, count = np.resize(a, 2 * len(a)), len(operands[0])
        getattr(library, f"{name}_{ctype}")(a.ctypes, b.ctypes, result.ctypes, ctypes.c_long(count))
        vectors, scalars = result[:count], result[count : 2 * count]
        assert vectors[~np.isnan(vectors)].tobytes() == scalars[~np.isnan(scalars)].tobytes()
        return vectors

    return call


def specials(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, limits.eps, 0.5, 1, 1.5, 2, 2.5, 3, limits.max, np.inf, np.nan]
    return np.array(sizes + [-size for size in sizes], dtype)


def samples(dtype, seed, count=8000):
    rng = np.random.default_rng(seed)
    anything = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    ranges = [rng.uniform(-size, size, count) for size in (1e-3, 1, 3, 20, 110, 760, 7000, 1e8)]
    quarter_turns = np.pi / 2 * rng.integers(-4000, 4000, count)
    values = np.concatenate([*ranges, 1 + ranges[0], quarter_turns, np.rint(ranges[3])]).astype(dtype)
    return np.concatenate([anything[~np.isnan(anything)], values])


def check(result, name, *operands):
    with np.errstate(all="ignore"):
        if name == "erf":
            exact = scipy.special.erf(operands[0].astype(np.float64))
        else:
            exact = getattr(np, name)(*(operand.astype(np.longdouble) for operand in operands))
        rounded = exact.astype(result.dtype)
        error = np.abs(result - exact) / np.spacing(np.abs(rounded) / 2) / 2
    ordinary = np.isfinite(rounded) & (np.abs(rounded) >= 2 * np.finfo(result.dtype).tiny)
    assert error[ordinary].max() <= ULP_BOUND
    step = np.finfo(result.dtype).smallest_subnormal
    np.testing.assert_allclose(result[~ordinary], rounded[~ordinary], rtol=0, atol=ULP_BOUND * step)
    assert (np.signbit(result) == np.signbit(rounded))[~np.isnan(rounded)].all()


@pytest.mark.parametrize("ctype", TYPES)
@pytest.mark.parametrize("name", UNARY)
def test_unary(run, name, ctype):
    x = np.concatenate([specials(TYPES[ctype]), samples(TYPES[ctype], 0)])
    check(run(name, ctype, x), name, x)


@pytest.mark.parametrize("ctype", TYPES)
@pytest.mark.parametrize("name", BINARY)
def test_binary(run, name, ctype):
    dtype = TYPES[ctype]
    x, y = (grid.ravel() for grid in np.meshgrid(specials(dtype), specials(dtype)))
    values = samples(dtype, 1)
    x = np.concatenate([x, values, values])
    y = np.concatenate([y, np.roll(values, 1), np.random.default_rng(2).permutation(values)])
    check(run(name, ctype, x, y), name, x, y)


@pytest.mark.parametrize("ctype", TYPES)
@pytest.mark.parametrize("name", EXACT)
def test_exact(run, name, ctype):
    x = np.concatenate([specials(TYPES[ctype]), samples(TYPES[ctype], 3)])
    with np.errstate(invalid="ignore"):
        expected = getattr(np, name)(x)
    result = run(name, ctype, x)
    np.testing.assert_array_equal(result, expected)
    assert (np.signbit(result) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("ctype", TYPES)
def test_whole_powers_are_exact(run, ctype):
    n = np.arange(11, dtype=TYPES[ctype])
    np.testing.assert_array_equal(run("log10", ctype, (10 ** np.arange(11)).astype(n.dtype)), n)
    np.testing.assert_array_equal(run("log2", ctype, 2**n), n)
    np.testing.assert_array_equal(run("power", ctype, n, np.full_like(n, 3)), n * n * n)
    limit = 2 ** (np.finfo(n.dtype).nmant + 1)
    whole = [(base, power, base**power) for base in range(2, 2000) for power in range(54) if base**power < limit]
    bases, powers, expected = np.array([*whole, (10, 10, 1e10), (9, 0.5, 3)], n.dtype).T.copy()
    np.testing.assert_array_equal(run("power", ctype, bases, powers), expected)
