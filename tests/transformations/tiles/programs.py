"""Programs round products, in shapes that no tile divides, and how to compare their results."""

import ml_dtypes
import numpy as np

import sdflow
from benchmarks import models
from sdflow.transformations import Specialize

f16, f32, bf16 = np.float16, np.float32, ml_dtypes.bfloat16


def biased_relu(x, w, bias):
    return np.maximum((x @ w).astype(f32) + bias, 0).astype(x.dtype)


def both_transposed(x, w):
    return np.tanh((x.T @ w.T).astype(f32))


def nearest_column(x, w):
    s = (x @ w).astype(f32)
    return s.argmax(axis=1), s.sum(axis=1)


def normalised(x, w):
    h = (x @ w).astype(f32)
    h = h - h.mean(axis=1, keepdims=True)
    return h / np.sqrt((h * h).mean(axis=1, keepdims=True))


def wide_hidden_layer(x, a, b):
    return (np.tanh((x @ a).astype(f32)).astype(x.dtype) @ b).astype(x.dtype)


def wide_hidden_layer_as_it_is(x, a, b):
    return np.tanh(x @ a) @ b


def shared_keys(q, k, v):
    return models.attention(q, k[:, None], v[:, None])


def all_in_halves(q, k, v):
    s = q @ k.T * 0.25
    e = np.exp(s - s.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True) @ v


def padded_attention(q, k, v, keep):
    s = np.where(keep, (q @ k.T).astype(f32) * 0.25, -np.inf)
    e = np.exp(s - s.max(axis=1, keepdims=True))
    return ((e / e.sum(axis=1, keepdims=True)).astype(v.dtype) @ v).astype(f32)


PROGRAMS = {
    "attention": (models.attention, bf16, [(2, 70, 32), (2, 300, 32), (2, 300, 80)]),
    "causal": (models.causal_attention, f16, [(1, 270, 16)] * 3),
    "window": (models.capped_window_attention, bf16, [(1, 800, 16)] * 3),
    "differential": (models.differential_attention, bf16, [(1, 70, 24)] * 5),
    "gated": (models.gated_layer, bf16, [(70, 264), (264, 152), (264, 152)]),
    "narrow": (models.narrow_network, f16, [(600, 24), (24, 48), (48, 32), (32, 8)]),
    "log_partition": (models.log_partition, bf16, [(70, 264), (264, 280)]),
    "biased": (biased_relu, f16, [(2, 70, 40), (40, 296), (296,)]),
    "transposed": (both_transposed, bf16, [(40, 136), (50, 40)]),
    "nearest": (nearest_column, bf16, [(70, 24), (24, 296)]),
    "normalised": (normalised, bf16, [(70, 24), (24, 72)]),
    "hidden": (wide_hidden_layer, bf16, [(70, 24), (24, 296), (296, 40)]),
    "shared_keys": (shared_keys, bf16, [(2, 3, 20, 16), (2, 40, 16), (2, 40, 16)]),
    "single": (models.attention, f32, [(1, 70, 24), (1, 300, 24), (1, 300, 40)]),
    "double": (wide_hidden_layer_as_it_is, np.float64, [(70, 264), (264, 24), (24, 20)]),
    "kernel_sum": (models.kernel_sum, f32, [(70, 16), (16, 300), (300,)]),
    "halves": (all_in_halves, f16, [(70, 16), (90, 16), (90, 16)]),
}


def inputs(name):
    _, dtype, shapes = PROGRAMS[name]
    return models.random_inputs(dtype, shapes)


def traced(function, arguments):
    graph = sdflow.program(function).to_graph(*arguments)
    Specialize().apply(graph)
    return graph


def assert_as_precise_as_numpy(actual, function, arguments):
    """Against float64, the error is at most twice that of the function as it is written. NaN is where NumPy has it."""
    with np.errstate(all="ignore"):
        plain = function(*arguments)
        exact = function(*(x if x.dtype == bool else x.astype(np.float64) for x in arguments))
    for ours, theirs, truth in zip(*(r if isinstance(r, tuple) else (r,) for r in (actual, plain, exact)), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        ours, theirs, truth = (np.asarray(x, np.float64) for x in (ours, theirs, truth))
        finite = np.isfinite(theirs)
        np.testing.assert_array_equal(ours[~finite], theirs[~finite])
        errors = [np.linalg.norm(x[finite] - truth[finite]) for x in (ours, theirs)]
        assert errors[0] <= 2 * errors[1] + 8 * np.finfo(
            np.result_type(f32, *(x.dtype for x in arguments if x.itemsize > 2))
        ).eps * np.linalg.norm(truth[finite])
