"""The kernel forms that the planner makes, against NumPy, and their machine code."""

import re

import numpy as np
import pytest

import sdflow
from sdflow.codegen import emit
from tests.codegen.cuda import forms
from tests.support import GPU_TARGETS, assert_matches

on_gpu = pytest.mark.parametrize("target", GPU_TARGETS)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


@on_gpu
@pytest.mark.parametrize(
    ("shape", "dtype", "symbolic"),
    [((37, 52), "float32", False), ((9, 131), "float16", True), ((3, 6), "float64", False)],
)
def test_elementwise(target, shape, dtype, symbolic):
    x, w = normal(*shape, dtype=dtype), normal(shape[1], dtype=dtype)
    compiled = sdflow.compile(forms.elementwise(shape, dtype, symbolic=symbolic), target=target)
    assert_matches(compiled(x, w), x.astype(np.float64) * w + 1)


ROWS = {
    "lanes": ((21, 37), "float32", {"threads": 4, "rows": 8}),
    "one thread": ((70, 7), "float32", {"threads": 1, "rows": 64, "unroll": 1}),
    "warps": ((5, 1203), "float16", {"threads": 64, "rows": 4, "symbolic": True}),
    "odd team": ((7, 150), "float32", {"threads": 12, "rows": 3}),
    "block": ((2, 9001), "float32", {"threads": 512}),
    "last block": ((3, 5003), "float16", {"threads": 64, "pieces": 5, "symbolic": True}),
    "cluster": ((3, 5003), "float32", {"threads": 64, "pieces": 4, "outer": "gpu_cluster"}),
}


@on_gpu
@pytest.mark.parametrize("case", ROWS)
def test_rows(target, case):
    shape, dtype, plan = ROWS[case]
    x = np.round(normal(*shape) * 2).astype(dtype)  # many ties
    x[0, :] = -np.inf
    x[1, [5, 6, -1]] = np.nan
    compiled = sdflow.compile(forms.row_reduction(shape, dtype, **plan), target=target)
    for _ in range(2):
        assert_matches(compiled(x), (x.sum(axis=1, dtype=np.float64), x.argmax(axis=1)))


KEPT = {
    "registers": ((9, 100), "float32", {"threads": 8, "rows": 4}),
    "shared": ((5, 1001), "float16", {"threads": 64, "rows": 2, "storage": "gpu_shared"}),
    "cluster": ((3, 3001), "float16", {"threads": 64, "cluster": 4}),
    "shared in a cluster": ((2, 1500), "float32", {"threads": 96, "cluster": 2, "storage": "gpu_shared"}),
}


@on_gpu
@pytest.mark.parametrize("case", KEPT)
def test_rows_kept_on_chip(target, case):
    shape, dtype, plan = KEPT[case]
    x = normal(*shape, dtype=dtype)
    e = np.exp(x.astype(np.float64))
    compiled = sdflow.compile(forms.softmax(shape, dtype, **plan), target=target)
    assert_matches(compiled(x), e / e.sum(axis=1, keepdims=True), shape[1])


COLUMNS = {
    "36 by 7": ((500, 28), "float32", {"rows": 36, "columns": 7}),
    "ragged": ((77, 50), "float32", {"rows": 4, "columns": 8, "symbolic": True}),
    "last block": ((1000, 320), "float16", {"rows": 16, "columns": 8, "width": 8, "pieces": 6}),
    "one row of threads": ((30, 200), "float64", {"rows": 1, "columns": 32, "width": 2, "pieces": 3}),
}


@on_gpu
@pytest.mark.parametrize("case", COLUMNS)
def test_columns(target, case):
    shape, dtype, plan = COLUMNS[case]
    x = np.round(normal(*shape) * 4).astype(dtype)
    compiled = sdflow.compile(forms.column_sums(shape, dtype, **plan), target=target)
    assert_matches(compiled(x), x.sum(axis=0, dtype=np.float64), shape[0])


@on_gpu
def test_tiles_in_shared_memory(target):
    a, b = normal(37, 22), normal(22, 45)
    assert_matches(sdflow.compile(forms.matmul(37, 45, 22), target=target)(a, b), a.astype(np.float64) @ b, 22)


FAST = {
    "elementwise": lambda: forms.elementwise((4096, 4096)),
    "odd rows": lambda: forms.row_reduction((4096, 50257), "float16", threads=256, unroll=4),
    "split row": lambda: forms.row_reduction((1, 1 << 28), threads=256, pieces=528, unroll=4),
    "softmax": lambda: forms.softmax((16384, 4096), threads=256),
    "softmax in a cluster": lambda: forms.softmax((4096, 50257), "float16", threads=256, cluster=4),
    "columns": lambda: forms.column_sums((16384, 16384), rows=8, columns=32, pieces=4, unroll=4),
}


@pytest.mark.parametrize("case", FAST)
def test_loads_are_wide_and_nothing_leaves_the_registers(case):
    pytest.importorskip("cuda.bindings", reason="NVRTC is not installed")
    from sdflow.runtime.build.nvrtc import compile_cuda

    cubin = compile_cuda(emit(FAST[case]()).device_source, 90)
    (usage,) = cubin.usage.values()
    assert (usage.stack_bytes, usage.spill_bytes) == (0, 0)
    assert len(re.findall(r"ld\.global\.nc\.v4", cubin.ptx)) >= 4
    assert not re.search(r"\b(div|rem)\.[su]|atom\.\S*add", cubin.ptx)
