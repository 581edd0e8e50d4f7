"""Vector maps: widths, tails, and that nothing outside an array is touched."""

import ctypes
import itertools
import mmap
import platform
import shutil
import subprocess

import numpy as np
import pytest

import sdflow
from sdflow.codegen import emit
from sdflow.codegen.includes import self_contained
from sdflow.ir import Device, GraphBuilder, Raise
from sdflow.transformations import Vectorize
from tests.support import assert_matches

GUARD = 12345.0


def max_transposed(width):
    """`x.max(axis=1).T.copy()` at any size, with the lanes along the last axis."""
    build = GraphBuilder()
    a, b, c = (build.symbol(name) for name in "abc")
    x, out = build.argument("x", "float32", a, b, c), build.argument("out", "float32", c, a)
    with build.map("sequential", x0=a, x1=c) as (x0, x1):
        top = build.register("top", "float32", -np.inf)
        with build.map("sequential", k=b) as k:
            build.assign(top, x[x0, k, x1], "maximum")
        build.assign(out[x1, x0], top)
    graph = build.finish(device=Device(vector_bytes=4 * width, cpu_threads=1))
    Vectorize(width, "x1").apply(graph)
    return graph


def before_a_wall(array):
    """A copy whose last byte is the last one that may be touched."""
    size = -(-max(array.nbytes, 1) // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("width", [4, 8, 16])
def test_max_transposed_at_all_small_extents(width):
    compiled, rng = sdflow.compile(max_transposed(width), target="cpu"), np.random.default_rng(0)
    assert f"sd::load<{width}>" in compiled.source
    for a, b, c in [(39, 18, 17), *itertools.product((1, 3), (1, 2, 5), range(2 * width + 3))]:
        x = rng.standard_normal((a, b, c), np.float32)
        for lane in range(-1, c):
            poisoned = x.copy()
            poisoned[-1, lane % b, max(lane, 0) : lane + 1] = np.nan
            padded = np.full(a * c + 64, GUARD, np.float32)
            compiled(before_a_wall(poisoned), padded[32:-32].reshape(c, a))
            np.testing.assert_array_equal(padded, np.pad(poisoned.max(axis=1).T.ravel(), 32, constant_values=GUARD))


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_max_transposed_under_address_sanitizer(tmp_path):
    """Without the masked instructions, which the sanitizer cannot see into."""
    main = """
    int main() {
        for (int64_t c = 0; c < 36; ++c) {
            int64_t sizes[] = {39, 18, c};
            float *x = new float[39 * 18 * c](), *out = new float[39 * c];
            void* tensors[] = {x, out};
            sdflow_runtime rt{};
            if (sdflow_entry(tensors, sizes, &rt)) return 1;
            delete[] x, delete[] out;
        }
    }"""
    (tmp_path / "main.cpp").write_text(self_contained(emit(max_transposed(16)).host_source) + main)
    command = ["g++", "-std=c++17", "-O1", "-w", "-fsanitize=address", "main.cpp", "-o", "main"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert subprocess.run([tmp_path / "main"], env={"ASAN_OPTIONS": "detect_leaks=0"}).returncode == 0


def test_a_large_output_goes_past_the_caches_whatever_its_alignment():
    x = np.random.default_rng(0).random((3100, 1027), np.float32)
    program = sdflow.program(lambda x: x * x[0])
    assert "sd::stream" in program.variant(x).source
    np.testing.assert_array_equal(program(x), x * x[0])
    padded = np.full(x.size + 2, GUARD, np.float32)
    program(x, out=padded[1:-1].reshape(x.shape))
    np.testing.assert_array_equal(padded, np.pad((x * x[0]).ravel(), 1, constant_values=GUARD))


@pytest.mark.parametrize(("source", "target"), [("int64", "float64"), ("float64", "int64"), ("float32", "int64")])
def test_long_integers_convert_exactly(source, target):
    rng = np.random.default_rng(0)
    sizes = np.sort(rng.integers(-(2**62), 2**62, 4000) >> rng.integers(0, 62, 4000))
    edges = [0, -1, 2**31 - 1, 2**31, -(2**31), 2**32, 2**53 + 1, -(2**63)] + [2**63 - 1] * (source == "int64")
    x = np.concatenate([sizes, edges]).astype(source)
    x += np.array(-0.5).astype(source)
    np.testing.assert_array_equal(sdflow.program(lambda x: x.astype(target))(x), x.astype(target))


X86 = platform.machine() == "x86_64"
BUILDS = {
    "native": ("", "", 64),
    "clang": ("clang++", "", 32),
    "avx2": ("", "-mno-avx512f" * X86, 32),
    "sse": ("", "-march=x86-64" * X86, 16),
}


@pytest.mark.parametrize("build_name", BUILDS)
def test_every_kind_of_access_up_to_a_wall(build_name, monkeypatch):
    compiler, flags, vector_bytes = BUILDS[build_name]
    if compiler and not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setenv("SDFLOW_CXXFLAGS", flags)
    build = GraphBuilder()
    n = build.symbol("n")
    shapes = {"float32": (n,), "float16": (n,), "bool": (n,), "int32": (n, 3), "complex64": (n,), "uint8": (n, 40)}
    x, half, flag, rows, z, wide = (build.argument("x", dtype, *shape) for dtype, shape in shapes.items())
    low = build.tensor("low", "float32")
    build.assign(low[()], np.inf)
    with build.map("vector", i=n) as i:
        build.assign(low[()], x[n - 1 - i] + rows[i, 2] + wide[i, 39] + x[0], "minimum")
        build.assign(half[i], half[i] + x[build.bind("j", rows[i, 0], n)])
        build.assign(flag[i], flag[i] & (x[i] > 1.5))
        build.assign(z[i], z[i] * z[i])
        build.assign(rows[i, 1], i * i)
    graph = build.finish(low, device=Device(vector_bytes=vector_bytes, cpu_threads=1))
    compiled, reference = (sdflow.compile(graph, target=target) for target in ("cpu", "interpreter"))
    assert "sd::load_member" in compiled.source
    for size in (0, 1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33):
        rng = np.random.default_rng(size)
        expected = [(1 + rng.random((size, *shape[1:]))).astype(t) for t, shape in shapes.items()]
        expected[3] -= 2
        arrays = [before_a_wall(array) for array in expected]
        assert_matches(compiled(*arrays), reference(*expected))
        assert_matches(arrays, expected)


def test_lanes_keep_a_check_and_ignore_those_past_the_end():
    build = GraphBuilder()
    n = build.symbol("N")
    x, y = build.argument("x", np.float32, n), build.tensor("y", np.float32, n)
    with build.map("vector", i=n) as i:
        with build.if_(x[i] <= 0):
            build.add(Raise("ValueError", "not positive"))
        build.assign(y[i], 1 / x[i])
    compiled, values = sdflow.compile(build.finish(y), target="cpu"), np.arange(1, 38, dtype=np.float32)
    assert "sd::any" in compiled.source
    np.testing.assert_array_equal(compiled(values), 1 / values)
    for position in (3, 36):
        with pytest.raises(ValueError, match="not positive"):
            compiled(np.where(np.arange(37) == position, 0, values))
