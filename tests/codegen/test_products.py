"""Matrix products that go straight to BLAS, in tiles on our threads."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sdflow
from sdflow.runtime.cpu import blas
from tests.support import assert_like_numpy, assert_matches


def products(a, b, stack):
    return a @ b, b.T @ a.T, a @ a.T, a.T @ a, a[:, ::2] @ b[::2], a[1:, 3:] @ b[3:, :-2], stack @ b, (a @ b).T.copy()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
def test_products_of_any_layout_and_size(dtype):
    def maker(rows, depth, columns, members):
        def make(rng):
            shapes = (rows, depth), (depth, columns), (members, rows, depth)
            phase = 1 + 0.1j if np.dtype(dtype).kind == "c" else 1
            return [(rng.random(shape) * phase).astype(dtype) for shape in shapes]

        return make

    graph = sdflow.program(products).to_graph(*maker(70, 80, 90, 3)(np.random.default_rng(0)))
    compiled = sdflow.compile(graph, target="cpu")
    assert "// MatMul" in compiled.source
    for sizes in [(5, 6, 7, 2), (131, 67, 45, 3), (9, 200, 301, 4), (33, 40, 35, 17), (21, 1500, 12, 2)]:
        assert_like_numpy(compiled, products, maker(*sizes))


def test_scipy_gets_its_threads_back_after_calls_that_overlap():
    library = blas.threads()
    if not library.get:
        pytest.skip("needs OpenBLAS with threads of its own")
    threads = ctypes.CFUNCTYPE(ctypes.c_int)(library.get)
    before, program = threads(), sdflow.program(lambda a: a @ a)
    a = np.random.default_rng(0).random((96, 96))
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(program, [a] * 12):
            assert_matches(result, a @ a, 96)
    assert threads() == before
