"""Kinds of whole program that are hard to run or to compile quickly. CASES maps a name to (function, make(rng))."""

import numpy as np


def settle(u, force):
    """A convergence test round sweeps with periodic edges."""
    change, steps = 1.0, 0
    while change > 1e-3 and steps < 200:
        old = u.copy()
        for _ in range(20):
            p = u.copy()
            u[1:-1, 1:-1] = 0.25 * (p[1:-1, 2:] + p[1:-1, :-2] + p[2:, 1:-1] + p[:-2, 1:-1]) + force[1:-1, 1:-1]
            u[1:-1, -1] = 0.25 * (p[1:-1, 0] + p[1:-1, -2] + p[2:, -1] + p[:-2, -1]) + force[1:-1, -1]
            u[1:-1, 0] = 0.25 * (p[1:-1, 1] + p[1:-1, -1] + p[2:, 0] + p[:-2, 0]) + force[1:-1, 0]
            u[0, :] = u[1, :]
        change = (u.sum() - old.sum()) / u.sum()
        steps += 1
    return steps


def survivors(x, rate):
    """An active set that shrinks at each step."""
    left_at, alive = np.zeros(len(x), np.int64), np.arange(len(x))
    for step in range(100):
        x = x * rate
        gone = x > 1
        left_at[alive[gone]] = step + 1
        x, rate, alive = x[~gone], rate[~gone], alive[~gone]
    return left_at


def resolvents(h, b, points):
    """A complex solve in a loop, between elementwise steps."""
    total = np.zeros(b.shape, np.complex128)
    for z in points:
        total += z * np.linalg.solve(h[0] + z * h[1] + z * z * h[2], b)
    return total


def small_inverses(p):
    """A tiny factorisation in a loop."""
    out = np.empty_like(p)
    for i in range(len(p)):
        out[i] = np.linalg.inv(p[i])
    return out


def many_layers(x, layers):
    """Eighty arrays in a tuple, and forty equal layers."""
    for w, b in layers:
        x = np.tanh(x @ w + b)
    return x


def many_heads(x, weights):
    """Equal heads in equal layers."""
    for w in weights:
        parts = []
        for q in np.split(x @ w, 12, axis=1):
            s = q @ q.T
            e = np.exp(s - s.max(axis=1, keepdims=True))
            parts.append(e / e.sum(axis=1, keepdims=True) @ q)
        x = x + np.hstack(parts) / 4
    return x


def spectral_steps(u, k):
    """A dozen equal transforms."""
    for scale in (1.0, 0.9, 0.8, 0.7, 0.6, 0.5):
        u = np.fft.ifft2(np.fft.fft2(u) * k * scale).real
    return u


def edit_distance_lists(a, b):
    """Lists as long as the data."""
    previous = list(range(len(b) + 1))
    for i in range(len(a)):
        row = [i + 1]
        for j in range(len(b)):
            row.append(min(previous[j + 1] + 1, row[j] + 1, previous[j] + (a[i] != b[j])))
        previous = row
    return previous[-1]


CASES = {
    "settle": (settle, lambda g: (np.zeros((201, 201)), np.full((201, 201), 1e-3))),
    "survivors": (survivors, lambda g: (g.random(500_000), 1 + g.random(500_000) / 20)),
    "resolvents": (
        resolvents,
        lambda g: (g.random((3, 300, 300)) + 0j, g.random((300, 400)) + 0j, np.exp(1j * g.random(16))),
    ),
    "small_inverses": (small_inverses, lambda g: (g.random((2000, 4, 4)) + 4 * np.eye(4),)),
    "many_layers": (
        many_layers,
        lambda g: (g.random((4, 6)), tuple((g.normal(size=(6, 6)) / 3, g.random(6)) for _ in range(40))),
    ),
    "many_heads": (many_heads, lambda g: (g.random((16, 96)), [g.random((96, 96)) / 96 for _ in range(6)])),
    "spectral_steps": (spectral_steps, lambda g: (g.random((128, 128)), g.random((128, 128)))),
    "edit_distance_lists": (edit_distance_lists, lambda g: (g.integers(0, 4, 30), g.integers(0, 4, 30))),
}
