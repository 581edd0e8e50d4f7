import os

import ml_dtypes
import numpy as np
import pytest

import sdflow
from benchmarks.models import attention
from sdflow.ir import MatMul
from sdflow.transformations import RecomputeProducts, Specialize, optimize

A = np.random.default_rng(0).random((5, 3))


def test_each_reader_gets_its_own_copy():
    def function(a, b):
        p = np.exp(a @ b.T)
        return p @ b, a.T @ p, p.sum(axis=1)

    graph = sdflow.program(function).to_graph(A, A[1:])
    RecomputeProducts().apply(graph, graph.all(MatMul)[0])
    assert len(graph.all(MatMul)) == 5
    for found, expected in zip(sdflow.compile(graph, "interpreter")(A, A[1:]), function(A, A[1:]), strict=True):
        np.testing.assert_allclose(found, expected)


def test_a_factor_that_changes_is_refused():
    def function(a, b):
        p = a @ b.T
        a[0] = p.sum()
        return p @ b

    graph = sdflow.program(function).to_graph(A, A[1:].copy())
    assert "changes before its last use" in RecomputeProducts().check(graph, graph.all(MatMul)[0]).reason


@pytest.mark.skipif(not os.environ.get("SDFLOW_TEST_ALL"), reason="planning its five kernels takes seconds")
def test_the_gradient_of_attention_needs_no_square_array():
    x = np.empty((2, 16, 2048, 64), ml_dtypes.bfloat16)
    graph = sdflow.grad(lambda *qkv: (attention(*qkv).astype(np.float32) ** 2).sum(), (0, 1, 2)).to_graph(x, x, x)
    Specialize().apply(graph)
    assert all(tensor.size.offset <= x.size for tensor in optimize(graph, "cuda").tensors.values())
