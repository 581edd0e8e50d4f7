"""The programs on the start screen. The first line of each docstring is its caption."""

# mypy: ignore-errors

import numpy as np

import sdflow

M, N, K = sdflow.symbol("M"), sdflow.symbol("N"), sdflow.symbol("K")


def row_max(x: sdflow.float32[M, N]):
    """A reduction inside a map."""
    y = np.empty(x.shape[0], x.dtype)
    for i in sdflow.map[0 : x.shape[0]]:
        y[i] = x[i].max()
    return y


def softmax(x: sdflow.float32[M, N]):
    """Two reductions that fuse into one kernel."""
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def layer_norm(x: sdflow.float32[M, N], scale: sdflow.float32[N], shift: sdflow.float32[N]):
    """Mean and variance of each row."""
    mean = x.mean(axis=1, keepdims=True)
    return (x - mean) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5) * scale + shift


def dense_layer(x: sdflow.float32[M, K], weights: sdflow.float32[K, N], bias: sdflow.float32[N]):
    """A matrix product with its epilogue."""
    return np.maximum(x @ weights + bias, 0)


def jacobi(a: sdflow.float32[N, N], b: sdflow.float32[N, N]):
    """Two stencils in a loop."""
    for _ in range(20):
        b[1:-1, 1:-1] = 0.25 * (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:])
        a[1:-1, 1:-1] = 0.25 * (b[:-2, 1:-1] + b[2:, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:])


def histogram(values: sdflow.uint8[N]):
    """Writes that collide, resolved by addition."""
    counts = np.zeros(256, np.int32)
    for i in sdflow.map[0 : values.shape[0]]:
        counts[values[i]] += 1
    return counts


spmv = sdflow.index_program("y(i) = A(i,j) * x(j)", {"A": "csr"}, sizes={"i": 1000, "j": 1000})
"""A sparse matrix times a vector, from index notation."""

sparse_sum = sdflow.index_program(
    "C(i,j) = A(i,j) + B(i,j)", {"A": "csr", "B": "csr", "C": "csr"}, sizes={"i": 500, "j": 500}
)
"""Rows merged into a sparse result."""

mttkrp = sdflow.index_program("A(i,l) = B(i,j,k) * C(j,l) * D(k,l)", {"B": "sss"})
"""A sparse tensor of three modes, contracted with two matrices."""
