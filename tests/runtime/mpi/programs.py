"""Programs to distribute. The names of their parameters say what they take."""

import numpy as np

import sdflow

ROWS, COLUMNS = 13, 5


def arguments(function, rng, rows=ROWS):
    """a and b are matrices and u and v vectors, all of `rows` rows and distributed. The rest is replicated."""
    makers = {
        "a": lambda: rng.normal(size=(rows, COLUMNS)),
        "b": lambda: rng.normal(size=(rows, COLUMNS)),
        "u": lambda: rng.normal(size=rows),
        "v": lambda: rng.normal(size=rows),
        "labels": lambda: rng.integers(0, 3, rows),
        "cube": lambda: rng.normal(size=(rows, 4, 3)),
        "x": lambda: rng.normal(size=COLUMNS),
        "w": lambda: rng.normal(size=(3, COLUMNS)),
        "plain": lambda: rng.normal(size=rows),
        "steps": lambda: 5,
    }
    return {name: makers[name]() for name in function.__code__.co_varnames[: function.__code__.co_argcount]}


DISTRIBUTED = ("a", "b", "u", "v", "labels", "cube")


def jacobi(a, b, steps):
    for _ in range(steps):
        b[1:-1, 1:-1] = 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        a[1:-1, 1:-1] = 0.2 * (b[1:-1, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1])


def standardize(a):
    return (a - a.mean(axis=0)) / a.std(axis=0)


def atax(a, x):
    return (a @ x) @ a


def argmax(a):
    return a.argmax(), np.round(a).argmin(axis=0), np.where(a > 9, a, -np.inf).argmax()


def kmeans_step(a, w):
    nearest = ((a[:, None] - w) ** 2).sum(axis=2).argmin(axis=1)
    members = (nearest[:, None] == np.arange(len(w))).astype(a.dtype)
    return members.T @ a / np.maximum(members.sum(axis=0), 1)[:, None], nearest


MAIN = (jacobi, standardize, atax, argmax, kmeans_step)


def until_converged(a):
    change = 1.0
    while change > 0.3:
        b = a.copy()
        b[1:-1] = 0.25 * (a[2:] + a[:-2]) + 0.5 * a[1:-1]
        b[0] = 1
        b[-1] = b[-2]
        change = np.abs(b - a).max()
        a = b
    return a, change


def swapped(u, steps):
    u, v = u.copy(), np.zeros_like(u)
    for _ in range(steps):
        v[1:-1] = 0.5 * (u[2:] + u[:-2])
        u, v = v, u
    return u * 1


def in_place_heat(cube, steps):
    for _ in range(steps):
        cube[1:-1, 1:-1] += 0.1 * (cube[2:, 1:-1] + cube[:-2, 1:-1] + cube[1:-1, 2:] - 3 * cube[1:-1, 1:-1])


def wave(u, v, steps):
    for t in range(steps):
        u[0] = t
        u[1:] -= 0.5 * (v[1:] - v[:-1])
        v[:-1] -= 0.7 * (u[1:] - u[:-1])


def wide_stencil(u):
    return u[6:] - 2 * u[3:-3] + u[:-6]


def periodic(a):
    return np.roll(a, 1, 0) + np.roll(a, -2, 0) + np.roll(a, 1, 1) - a[0]


def rolled_far(u, steps):
    return np.roll(u, steps) - np.roll(u, -100)


def ring(u):
    out = np.empty_like(u)
    for i in range(len(u)):
        out[i] = u[(i + 1) % len(u)] - u[i - 1] + u[min(i + 2, len(u) - 1)]
    return out


def filtered(a, w):
    out = np.zeros((a.shape[0] - 2, a.shape[1] - 2))
    for i in range(3):
        for j in range(3):
            out += w[i, j] * a[i : i + out.shape[0], j : j + out.shape[1]]
    return out


def reflected(u):
    return np.pad(u, 2, mode="reflect")


def all_pairs(a):
    return a @ a.T


def padded(a):
    p = np.pad(a, 1)
    return p[2:, 1:-1] + p[:-2, 1:-1] - p[1:-1, 2:], p


def joined(a):
    return np.concatenate([a[:1], a, a[-1:]]), np.diff(a, axis=0)


def strided(u):
    return u[::2] * 2, u[::-1] + u, u[1::3].sum()


def reshaped(a):
    return a.ravel() * 2, a.T + 1


def running(a):
    return np.cumsum(a, axis=0), np.maximum.accumulate(a[:, 0]), np.sort(a, axis=1)


def moments(a):
    return a.var(), a.std(axis=0, ddof=1), a.max(axis=0), (a > 0).any(), (a > 0).sum(), a[a > 0].sum(), np.prod(a[:, 0])


def merge_moments(p, q):
    count, delta = p[0] + q[0], q[1] - p[1]
    share = q[0] / max(count, 1.0)
    return count, p[1] + delta * share, p[2] + q[2] + delta * delta * p[0] * share


WELFORD = sdflow.Combiner(merge_moments, (0.0, 0.0, 0.0), lambda x: (1.0, x, 0.0), lambda s: s[2] / s[0])


def welford(a):
    return sdflow.reduce(WELFORD, a, axis=0)


def softmax_down(a):
    e = np.exp(a - a.max(axis=0))
    return e / e.sum(axis=0)


def dense_layer(a, w):
    return np.maximum(a @ w.T, 0), a.T @ a, np.einsum("ij,ij->j", a, a)


def least_squares(a, u):
    return np.linalg.solve(a.T @ a + np.eye(a.shape[1]), a.T @ u)


def power_iteration(a, x, steps):
    for _ in range(steps):
        x = (a @ x) @ a
        x = x / np.linalg.norm(x)
    return x


def counts(labels, u):
    sums = np.zeros(3)
    np.add.at(sums, labels, u)
    return np.bincount(labels), sums, np.histogram(u, bins=4, range=(-2, 2))[0]


def lookup(labels, w):
    return w[labels] + np.arange(len(labels))[:, None]


def best_row(a):
    return a[a.sum(axis=1).argmax()] * 1


def loops(a, u):
    total = 0.0
    for i in range(1, len(u) - 1):
        for j in range(a.shape[1]):
            a[i, j] += u[i - 1] * u[i + 1] + i
    for i in sdflow.map[0 : len(u)]:
        total += u[i] ** 2
    return total


def into_plain(u, plain):
    plain[1:] += u[:-1]


def beside_plain(u, plain):
    return u * plain[::-1], u @ plain


def branches(u):
    if u.sum() > 0:
        u[:] = u - u.mean()
    else:
        u[1:] = u[:-1]
    return u


def masked_means(a, labels):
    return a[labels == 1].mean(axis=0), a.std(axis=0)


def unused_answer(u, steps):
    for _ in range(steps):
        u[:1] += u.sum()


def narrow_types(a):
    small = (a * 20).astype(np.int8)
    return small.sum(axis=0, dtype=np.int8), small.min(), a.astype(np.float16).max(), (a + 1j * a[::-1]).sum()


def with_nan(u):
    holes = np.where(u > 1, np.nan, u)
    return holes.max(), holes.argmin(), np.nansum(holes), np.nanmax(holes)


OTHERS = (
    *(until_converged, swapped, in_place_heat, wave, wide_stencil, filtered, periodic, rolled_far, ring, reflected),
    *(padded, joined, strided, reshaped, running, moments, welford, softmax_down, dense_layer, all_pairs),
    *(least_squares, power_iteration, counts, lookup, best_row, loops, into_plain, beside_plain, branches),
    *(unused_answer, narrow_types, with_nan),
)
