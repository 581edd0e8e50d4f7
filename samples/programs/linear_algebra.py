"""Dense linear algebra."""

import numpy as np

import sdflow
from samples.programs.sample import Loops, Vectorised


@sdflow.program
def ridge_regression(x, y, penalty, iterations):
    """Conjugate gradients on the normal equations, which are never formed."""
    w = np.zeros(x.shape[1])
    residual = y @ x
    direction, size = residual.copy(), residual @ residual
    for _ in range(iterations):
        image = x.T @ (x @ direction) + penalty * direction
        step = size / (direction @ image)
        w += step * direction
        residual -= step * image
        size, previous = residual @ residual, size
        direction = residual + size / previous * direction
    return w


@sdflow.program
def k_means(points, centres, iterations):
    """Lloyd's algorithm. Returns the centres, and the nearest one to each point."""
    labels = np.zeros(len(points), np.int64)
    for _ in range(iterations):
        labels = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
        members = (labels[:, None] == np.arange(len(centres))).astype(points.dtype)
        centres = members.T @ points / np.maximum(members.sum(axis=0), 1)[:, None]
    return centres, labels


@sdflow.program
def gaussian_elimination(a, b):
    """Solves a system in place, with partial pivoting and one outer product for each column."""
    n = len(b)
    for k in range(n - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        a[k], a[pivot] = a[pivot].copy(), a[k].copy()
        b[k], b[pivot] = b[pivot], b[k]
        factors = a[k + 1 :, k] / a[k, k]
        a[k + 1 :, k:] -= np.outer(factors, a[k, k:])
        b[k + 1 :] -= factors * b[k]
    for k in range(n - 1, -1, -1):
        b[k] = (b[k] - a[k, k + 1 :] @ b[k + 1 :]) / a[k, k]


@sdflow.program
def cholesky(a):
    """The lower factor of a positive definite matrix, as the textbooks write it."""
    n = len(a)
    lower = np.zeros_like(a)
    for j in range(n):
        lower[j, j] = a[j, j]
        for k in range(j):
            lower[j, j] -= lower[j, k] ** 2
        lower[j, j] = np.sqrt(lower[j, j])
        for i in range(j + 1, n):
            lower[i, j] = a[i, j]
            for k in range(j):
                lower[i, j] -= lower[i, k] * lower[j, k]
            lower[i, j] /= lower[j, j]
    return lower


@sdflow.program
def householder(a):
    """Reflects a tall matrix in place until it is upper triangular."""
    for k in range(a.shape[1]):
        v = a[k:, k].copy()
        v[0] += np.copysign(np.sqrt(np.sum(v * v)), v[0])
        v /= np.sqrt(np.sum(v * v))
        for j in range(k, a.shape[1]):
            a[k:, j] -= 2 * np.sum(v * a[k:, j]) * v


@sdflow.program
def tridiagonal_systems(below, diagonal, above, x):
    """Thomas's algorithm for one system in each row. The right-hand sides become the solutions."""
    systems, n = x.shape
    for s in range(systems):
        scaled = np.empty(n)
        scaled[0] = above[s, 0] / diagonal[s, 0]
        x[s, 0] /= diagonal[s, 0]
        for i in range(1, n):
            pivot = diagonal[s, i] - below[s, i] * scaled[i - 1]
            scaled[i] = above[s, i] / pivot
            x[s, i] = (x[s, i] - below[s, i] * x[s, i - 1]) / pivot
        for i in range(n - 2, -1, -1):
            x[s, i] -= scaled[i] * x[s, i + 1]


@sdflow.program
def matrix_product(a, b):
    """Three loops, in the order that walks along rows."""
    c = np.zeros((a.shape[0], b.shape[1]))
    for i in range(a.shape[0]):
        for k in range(a.shape[1]):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]
    return c


def well_conditioned(rng, n):
    noise = rng.random((n, n))
    return noise + noise.T + n * np.eye(n)


def bands(rng, n):
    shape = n, n // 4 + 3
    return rng.random(shape), 3 + rng.random(shape), rng.random(shape), rng.random(shape)


SAMPLES = [
    Vectorised(ridge_regression, lambda rng, n: (rng.normal(size=(4 * n, n)), rng.random(4 * n), 0.1, 8), 19, 1200),
    Vectorised(k_means, lambda rng, n: (rng.random((n, 6)), rng.random((12, 6)), 4), 150, 30_000),
    Vectorised(
        gaussian_elimination, lambda rng, n: (rng.permutation(well_conditioned(rng, n)), rng.random(n)), 13, 500
    ),
    Loops(cholesky, lambda rng, n: (well_conditioned(rng, n),), 13, 500),
    Loops(householder, lambda rng, n: (rng.normal(size=(2 * n, n)),), 11, 200),
    Loops(tridiagonal_systems, bands, 70, 2000),
    Loops(matrix_product, lambda rng, n: (rng.random((n, n + 2)), rng.random((n + 2, n + 1))), 13, 400),
]
