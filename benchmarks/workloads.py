"""The dense programs that sdflow's speed is judged on, as a user would write them.

WORKLOADS maps a name to (function, dtype, GPU argument shapes, CPU argument shapes).
Inputs are uniform in [0, 1).
"""

import numpy as np


def half_cols(x):
    return x.astype(np.float32).sum(axis=0).astype(np.float16)


def total(x):
    return x.sum()


def rows(x):
    return x.sum(axis=1)


def cols(x):
    return x.sum(axis=0)


def channels(x):
    return x.sum(axis=(0, 2, 3))


def gapped(x):
    return x.sum(axis=(0, 2))


def row_max(x):
    return x.max(axis=1)


def max_t(x):
    return x.max(axis=1).T.copy()


def arg_rows(x):
    return x.argmax(axis=1)


def distance(a, b):
    return np.sqrt(((a - b) ** 2).sum())


def softmax(x):
    y = x.astype(np.float32)
    e = np.exp(y - y.max(axis=1, keepdims=True))
    return (e / e.sum(axis=1, keepdims=True)).astype(x.dtype)


def layernorm(x, w, b):
    y = x.astype(np.float32)
    d = y - y.mean(axis=1, keepdims=True)
    return (d / np.sqrt((d * d).mean(axis=1, keepdims=True) + 1e-5) * w + b).astype(x.dtype)


def batchnorm(x):
    d = x - x.mean(axis=(0, 2, 3), keepdims=True)
    return d / np.sqrt((d * d).mean(axis=(0, 2, 3), keepdims=True) + 1e-5)


def standardize(x):
    return (x - x.mean(axis=0)) / x.std(axis=0, ddof=0)


def nearest(p, c):
    return ((p[:, None, :] - c[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)


def atax(a, x):
    return (a @ x) @ a


def jacobi(a, b):
    for _ in range(10):
        b[1:-1, 1:-1] = 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        a[1:-1, 1:-1] = 0.2 * (b[1:-1, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1])
    return a


f16, f32, f64 = np.float16, np.float32, np.float64
M = 1 << 20

WORKLOADS = {
    "half_cols": (half_cols, f16, [(4096, 320)], [(4096, 320)]),
    "row_max_300": (row_max, f32, [(300, 300)], [(300, 300)]),
    "total": (total, f32, [(256 * M,)], [(32 * M,)]),
    "rows": (rows, f32, [(16384, 16384)], [(4096, 8192)]),
    "cols": (cols, f32, [(16384, 16384)], [(4096, 8192)]),
    "short_rows": (rows, f32, [(16 * M, 7)], [(2 * M, 7)]),
    "few_cols": (cols, f32, [(16 * M, 7)], [(2 * M, 7)]),
    "few_rows": (rows, f32, [(7, 16 * M)], [(7, 2 * M)]),
    "channels": (channels, f32, [(256, 64, 56, 56)], [(64, 64, 56, 56)]),
    "gapped": (gapped, f32, [(1024, 64, 512, 3)], [(128, 64, 512, 3)]),
    "max_t": (max_t, f32, [(39000, 180, 17)], [(3900, 180, 17)]),
    "arg_rows": (arg_rows, f16, [(4096, 50257)], [(256, 50257)]),
    "distance": (distance, f32, [(128 * M,)] * 2, [(16 * M,)] * 2),
    "softmax": (softmax, f32, [(16384, 4096)], [(2048, 4096)]),
    "softmax_vocab": (softmax, f16, [(4096, 50257)], [(128, 50257)]),
    "layernorm": (layernorm, f16, [(32768, 4096), (4096,), (4096,)], [(2048, 4096), (4096,), (4096,)]),
    "batchnorm": (batchnorm, f32, [(256, 64, 56, 56)], [(32, 64, 56, 56)]),
    "standardize": (standardize, f32, [(M, 100)], [(M // 8, 100)]),
    "nearest": (nearest, f32, [(M, 8), (64, 8)], [(M // 16, 8), (64, 8)]),
    "atax": (atax, f64, [(16384, 4096), (4096,)], [(4096, 4096), (4096,)]),
    "jacobi": (jacobi, f64, [(4096, 4096)] * 2, [(2048, 2048)] * 2),
}
