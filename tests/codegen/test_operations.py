"""Every scalar operation and cast, as scalar and as vector code, against NumPy on awkward values."""

import numpy as np
import pytest

import sdflow
from sdflow.ir import Cast, Device, GraphBuilder, Op, const
from sdflow.ir.dtypes import NAMES, dtype_named, kind_of
from sdflow.ir.operations import OPERATIONS
from sdflow.runtime.build import toolchain
from sdflow.runtime.tolerance import mismatch

VECTOR_NAMES = ("bool", "int8", "int64", "uint32", "float16", "float32", "complex64")
VECTOR_COMPLEX = ("add", "subtract", "multiply", "negative", "conjugate", "real", "imag", "absolute", "exp", "where")


def values_of(dtype):
    kind = kind_of(dtype)
    if kind == "b":
        return np.array([False, True, True])
    if kind in "iu":
        limits = np.iinfo(dtype)
        wanted = (limits.min, limits.min + 1, -7, -2, -1, 0, 1, 2, 3, 7, 12, 8 * dtype.itemsize, 100, limits.max)
        return np.array([value for value in wanted if value >= limits.min], dtype)
    if kind == "c":
        return np.array([complex(re, im) for re in (-2, -0.5, 0, 0.25, 3) for im in (-1.5, 0, 0.75)], dtype)
    return np.array([-np.inf, -7.5, -2, -1, -0.3, -0.0, 0, 0.1, 0.5, 1, 2, 2.5, 9, np.inf, np.nan]).astype(dtype)


def run_all(trees_of, arrays, schedule):
    """The values of some trees, from one map over the arrays."""
    build = GraphBuilder()
    tensors = [build.argument("x", array.dtype, len(array)) for array in arrays]
    results = [build.tensor("y", tree.dtype, len(arrays[0])) for tree in trees_of(*(tensor[0] for tensor in tensors))]
    with build.map(schedule, i=len(arrays[0])) as i:
        trees = trees_of(*(tensor[i] for tensor in tensors))
        for result, tree in zip(results, trees, strict=True):
            build.assign(result[i], tree)
    compiled = sdflow.compile(build.finish(*results, device=Device(vector_bytes=32, cpu_threads=1)), target="cpu")
    assert ("sd::store" in compiled.source) == (schedule == "vector")
    return compiled(*arrays)


def operands_of(name, a, b, flag, small):
    if name == "where":
        return flag, a, b
    if name == "ldexp" or (name == "power" and kind_of(a.dtype) == "i"):
        return a, small.astype(a.dtype) if name == "power" else small
    return (a, b, a)[: OPERATIONS[name].arity]


def reference(name, operands):
    operation = OPERATIONS[name]
    dtype = operation.result_dtype(tuple(operand.dtype for operand in operands))
    if name == "spacing" and dtype.name == "bfloat16":
        return np.nextafter(operands[0], np.where(operands[0] < 0, -np.inf, np.inf).astype(dtype)) - operands[0]
    if name == "lgamma":  # At minus infinity, SciPy's differs from C's and Python's.
        operands = [np.where(np.isinf(operands[0]), np.inf, operands[0].astype(float))]
    if isinstance(operation.function, np.ufunc):
        return operation.function(*operands).astype(dtype)
    return np.array([operation.function(*each) for each in zip(*operands, strict=True)]).astype(dtype)


@pytest.mark.parametrize(
    ("type_name", "schedule"), [*((name, "sequential") for name in NAMES), *((name, "vector") for name in VECTOR_NAMES)]
)
def test_operations(type_name, schedule):
    dtype = dtype_named(type_name)
    a, b = (grid.ravel() for grid in np.meshgrid(values_of(dtype), values_of(dtype)))
    arrays = a, b, np.arange(len(a)) % 3 == 0, np.arange(len(a), dtype=np.int32) % 5
    names = [name for name, operation in OPERATIONS.items() if kind_of(dtype) in operation.kinds]
    names = [name for name in names if name != "complex" or dtype.itemsize > 2]
    names = VECTOR_COMPLEX if dtype.kind == "c" and schedule == "vector" else names
    results = run_all(lambda *loads: [Op(name, operands_of(name, *loads)) for name in names], arrays, schedule)
    for name, result in zip(names, results, strict=True):
        with np.errstate(all="ignore"):
            expected = reference(name, operands_of(name, *arrays))
        finite = np.isfinite(expected) if dtype.kind == "c" else slice(None)
        assert mismatch(result[finite], expected[finite]) is None, name
        assert dtype.kind != "c" or not np.isfinite(result[~finite]).any()


@pytest.mark.parametrize("schedule", ["sequential", "vector"])
def test_casts(schedule):
    dtypes = [dtype_named(name) for name in NAMES]
    sources = [dtype for dtype in dtypes if dtype.name not in ("int16", "uint16", "uint32", "complex128")]
    arrays = [np.array([0, 1, 2.5, 3.75, 100, 127, 0.1, 17.5]).astype(dtype) for dtype in sources]
    results = iter(run_all(lambda *loads: [Cast(load, to) for load in loads for to in dtypes], arrays, schedule))
    for array in arrays:
        for dtype in dtypes:
            np.testing.assert_array_equal(next(results), (array if dtype.kind == "c" else array.real).astype(dtype))


@pytest.mark.parametrize("flags", ["", "-mno-f16c"])
def test_halves_round_once_and_to_even(flags, monkeypatch):
    if flags and "f16c" not in toolchain.processor():
        pytest.skip("the software conversion is the only one here")
    monkeypatch.setenv("SDFLOW_CXXFLAGS", flags)
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        ties = (halves.astype(np.float64) + np.roll(halves, 1)) / 2
        arrays = halves, ties.astype(np.float32), ties * (1 + 1e-12), ties * (1 - 1e-12)
        dtypes = [np.dtype(np.float32), *[halves.dtype] * 3]
        results = run_all(lambda *loads: list(map(Cast, loads, dtypes)), arrays, "vector")
        for result, array, dtype in zip(results, arrays, dtypes, strict=True):
            np.testing.assert_array_equal(result, array.astype(dtype))


def test_constants_are_exact():
    values = [np.int64(-(2**63)), np.uint64(2**64 - 1), np.int8(-128), np.float32(0.1), np.float32(1e-45), 5e-324]
    values += [-0.0, -np.inf, np.nan, np.float16(0.1), np.complex64(complex(-0.0, 1e30)), np.float32(3e38), True]
    results = run_all(lambda _: [const(value) for value in values], [np.zeros(1)], "sequential")
    assert [result.tobytes() for result in results] == [np.array(value).tobytes() for value in values]
