"""Conjugate gradients on a SciPy or CuPy sparse matrix. The whole solve, with its stopping test, is one graph."""

import numpy as np
import scipy.sparse

import sdflow


def conjugate_gradients(A, b, tolerance=1e-8, most_steps=10_000):
    """Solves A x = b for a symmetric positive definite A. Returns x, and the number of steps."""
    x = np.zeros_like(b)
    r = b.copy()
    p = b.copy()
    rr = r @ r
    goal = tolerance**2 * rr
    steps = 0
    while rr > goal and steps < most_steps:
        q = A @ p
        alpha = rr / (p @ q)
        x += alpha * p
        r -= alpha * q
        previous, rr = rr, r @ r
        p[:] = r + rr / previous * p
        steps += 1
    return x, steps


def laplacian(n):
    """Of an n by n grid."""
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    return scipy.sparse.csr_array(scipy.sparse.kronsum(line, line))


def main(target="cpu", n=100):
    A, b = laplacian(n), np.ones(n * n)
    x, steps = sdflow.program(conjugate_gradients, target=target)(A, b)
    residual = np.linalg.norm(A @ x - b) / np.linalg.norm(b)
    print(f"{n * n} unknowns, {steps} steps, relative residual {residual:.1e}")
    assert residual < 1e-7


if __name__ == "__main__":
    main()
