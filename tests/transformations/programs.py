"""NumPy programs for random sequences of transformations. Each takes x and y of shape (m, n), and v of shape (n,)."""

import numpy as np

import sdflow


def elementwise(x, y, v):
    return np.abs(x * v) + y * y - 1


def overlapping(x, y, v):
    x[1:] += x[:-1]
    y[:, ::-1] = y + x


def strided(x, y, v):
    x[::2, 1::3] *= 2
    return x[::-1, ::2] + y[:, ::2]


def transposed(x, y, v):
    return (x + y).T.copy()


def reductions(x, y, v):
    return x.sum(axis=0) + v, (x * y).sum(), x.max(axis=1, initial=0)


def centred(x, y, v):
    top = x.max(axis=1, keepdims=True, initial=-1)
    weights = np.exp(x - top)
    return weights / (1 + weights.sum(axis=1, keepdims=True))


def both_products(x, y, v):
    return ((x * v).sum(axis=1)[:, None] * x).sum(axis=0)


def matrix_product(x, y, v):
    return x @ y.T


def smoothing(x, y, v):
    for _ in range(2):
        y[1:-1, 1:-1] = (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]) / 4
        x[1:-1, 1:-1] = y[1:-1, 1:-1]


def descending(x, y, v):
    for i in range(x.shape[0] - 1, 0, -1):
        for j in range(x.shape[1] - 1, -1, -2):
            x[i, j] = x[i - 1, j] + y[i, j]


def recurrence(x, y, v):
    for i in range(x.shape[0]):
        for j in range(1, x.shape[1]):
            x[i, j] += x[i, j - 1] / 2


def triple_loop(x, y, v):
    z = np.zeros((x.shape[0], x.shape[0]), x.dtype)
    for i in range(x.shape[0]):
        for j in range(x.shape[0]):
            for k in range(x.shape[1]):
                z[i, j] += x[i, k] * y[j, k]
    return z


def private_temporary(x, y, v):
    total = np.zeros(1, x.dtype)
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            square = x[i, j] * x[i, j]
            y[i, j] = square + v[j]
            total[0] += square
    return total


def triangular(x, y, v):
    for i in sdflow.map[0 : x.shape[0]]:
        for j in range(min(i, x.shape[1])):
            if x[i, j] > 0:
                y[i, j] = x[i, j]
            else:
                y[i, j] += v[j]


def rows_in_a_map(x, y, v):
    for i in sdflow.map[0 : x.shape[0]]:
        y[i] = x[i] * (x[i] * v).sum()


def converging(x, y, v):
    while np.abs(x).sum() > 3:
        x *= 0.25
        y += x


PROGRAMS = [value for value in list(globals().values()) if getattr(value, "__module__", None) == __name__]
