"""Other programs of the kinds in `miscompiles`, in the same form."""

import numpy as np

CASES = {}


def case(make_arguments):
    def enter(function):
        CASES[function.__name__] = function, make_arguments
        return function

    return enter


def with_nans(rng, *shape, dtype=np.float64):
    return np.where(rng.random(shape) < 0.004, np.nan, rng.standard_normal(shape)).astype(dtype)


@case(lambda rng: (with_nans(rng, 37, 261, dtype=np.float16), with_nans(rng, 5, 33, 67)))
def nans_in_other_extremes(half, x):
    clipped = np.clip(x[0], -1, 1), np.fmin(x[0], x[1]), np.maximum.accumulate(x[2], 1)
    return half.max(1), half.argmin(1), x.argmax(2), np.ptp(x, (0, 2)), np.nanmax(x, 1), clipped


@case(lambda rng: (with_nans(rng, 1031),))
def python_extremes_pass_over_nans(x):
    best, place, low = -np.inf, -1, x[0]
    for i in range(len(x)):
        if x[i] >= best:
            best, place = np.floor(x[i]), i
        low = min(low, x[i])
    return best, place, low


@case(lambda rng: (np.tile([np.inf, -np.inf, -0.0, 0.0, np.nan, 2.0], 7),))
def infinities_and_signed_zeros(x):
    weights = np.exp(x[1:4] - x[1:4].max())
    return x / x, x * 0, 1 / (x + 0.0), 1 / (0.0 - x), np.signbit(-x[2:4]), x == x, weights / weights.sum()


@case(lambda rng: (rng.integers(0, 3, (9, 70001), dtype=np.int8), np.zeros((67, 35), bool)))
def ties_of_integers_and_flags(x, flags):
    return x.argmax(1), x[:, ::-1].argmin(1), x.T.argmax(), flags.argmax(0), flags.argmin(1)


@case(lambda rng: (np.zeros((0, 5)), rng.random((5, 3))))
def empty_operands(e, m):
    none = m[m > 2]
    return e @ m, e.T @ e, e.cumsum(0), e.max(0, initial=-1), none.sum(), none * 2, np.sort(e), m[3:1].prod(0)


@case(lambda rng: (np.full((2**19 + 5, 3), 0.1, np.float32), np.full(70001, 0.25, np.float16)))
def long_sums_down_columns(x, half):
    return x.sum(0), (x * x).mean(), half.mean(), (x[:, 0] + np.arange(len(x)) % 2).var()


@case(lambda rng: (rng.integers(100, 256, (33, 129), dtype=np.uint8), rng.integers(-128, 128, 1025, dtype=np.int8)))
def narrow_arithmetic_wraps_before_it_widens(u, i):
    return (
        (u + u).sum(1),
        (i * i).sum(),
        u.sum(0, dtype=np.uint8),
        np.cumsum(i),
        abs(i).min(),
        (u - 200 > 100).sum(),
        u @ u[0],
    )


@case(lambda rng: (rng.integers(1, 9, (7, 35), dtype=np.int16), rng.random((7, 3)) - 2))
def identities_of_other_reductions(k, x):
    return (k > 0).all(1), np.bitwise_and.reduce(k | 16, 1), k[:, :9].prod(1), x.max(1), np.logaddexp.reduce(x, 1)


@case(lambda rng: (rng.random((2, 150001)) + 1, rng.random(2)))
def consumers_of_long_reductions(x, total):
    total += x.sum(1)
    x -= x.mean(1, keepdims=True) - 3
    return x / np.linalg.norm(x), total * x.max()


@case(lambda rng: (rng.random((67, 67)) + 1, rng.random(4099) + 1))
def updates_by_their_own_parts(a, x):
    a /= a[0]
    a -= a[:, :1] - 2
    a += a.T
    x /= x[len(x) // 2]
    x[:] = x[::-1] + x.min()


@case(lambda rng: (rng.integers(0, 99, (41, 131)), rng.integers(0, 99, 20011)))
def overlapping_shifts(a, x):
    a[:, 1:] = a[:, :-1]
    a[:-1] -= a[1:]
    x[::2] += x[: len(x) // 2 + 1]
    np.add(x[:-3], x[3:], out=x[1:-2])
    x[:] = np.roll(x, 5)


@case(lambda rng: (rng.random((35, 67)), rng.random((35, 67)), 5))
def snapshots_and_swaps(u, v, steps):
    for _ in range(steps):
        edge = u[0].copy()
        v[1:-1] = 0.5 * (u[:-2] + u[2:])
        u[0] = v[1]
        v[-1] = edge
        u, v = v, u
    u[0, 0] = -1


@case(lambda rng: (rng.random((19, 19)) + 1,))
def scalars_outlive_their_elements(a):
    for k in range(len(a)):
        pivot = a[k, k]
        for j in range(len(a)):
            a[k, j] /= pivot
        a[k, 0], a[0, k] = a[0, k] + pivot, a[k, 0]


@case(lambda rng: (rng.integers(1, 9, (13, 37, 5), dtype=np.int8), rng.integers(1, 9, 131)))
def updates_of_strided_parts(c, x):
    c[1::3, 2:-1, ::2] += 5
    c[::-2, 3] *= 2
    for i in range(129, 2, -7):
        x[i] += x[i - 2]
    for i in range(len(c)):
        c[i, : 3 * i, 1] -= 1


@case(lambda rng: (rng.integers(-99, 99, 203, dtype=np.int8), rng.integers(-40, 40, 203) / 4, -7))
def divisions_of_other_types(i, x, n):
    wrapped = np.zeros(9, np.int64)
    for k in range(n, 9):
        wrapped[k % 9] += k // 2 + k % -4
    traps = (
        i // (i % 3 - 1),
        np.int8(-128) // (i | -1),
        np.fmod(i, i % 5),
        i.astype(np.uint8) % (i > 0).astype(np.uint8),
    )
    return x // 1.5, x % -2, x % (x * 0), i >> 2, wrapped, traps


@case(lambda rng: (rng.integers(0, 9, 3001), rng.integers(-7, 7, 3001), np.zeros(3003, np.int64)))
def other_collisions(x, bins, acc):
    counts, last = np.zeros(7, np.int64), np.zeros(7, np.int64)
    for i in range(len(x)):
        acc[i + 1] += x[i]
        acc[i // 2] += 1
        counts[bins[i]] += x[i]
        last[bins[i]] = i
    return counts, last


@case(lambda rng: (rng.integers(0, 9, 2003), np.zeros((2, 2003), np.int64)))
def other_carried_values(x, out):
    seen, running, last = 0, 0, -1
    for i in range(len(x)):
        if x[i] > 6:
            seen = x[i]
        out[0, i] = seen
    for i in range(len(x)):
        running += x[i]
        out[1, i] = running
    for i in range(len(x)):
        last = x[i] * 2
    return running, last


@case(lambda rng: (rng.integers(0, 9, (23, 41)),))
def neighbouring_loops_that_must_stay_apart(m):
    row = np.zeros(m.shape[1], np.int64)
    for i in range(len(m)):
        for j in range(i, m.shape[1]):
            row[j] = m[i, j] + 1
        for j in range(m.shape[1] - 1):
            m[i, j] = row[j + 1]
        for j in range(m.shape[1]):
            m[i, j] += row[-1 - j]


@case(lambda rng: (rng.random(9), rng.random(9), 2, 0.5))
def more_reserved_names(blockIdx, exp, int64_t, __restrict__):
    größe, main, i0, x_1 = np.exp(exp), blockIdx * int64_t, exp.sum(), __restrict__
    for warpSize in range(int64_t):
        main[warpSize] += größe[warpSize] * x_1
    return main, größe + i0


@case(lambda rng: (np.array([0, 0, 3, 3, 3, 140, 141, 141]), rng.integers(-9, 9, 141), rng.random(141), rng.random(9)))
def ragged_rows_by_slices(pos, crd, val, x):
    y, top, back = np.empty(7), np.empty(7), np.zeros(9)
    for i in range(7):
        part = slice(pos[i], pos[i + 1])
        y[i], top[i] = val[part] @ x[crd[part]], val[part].max(initial=-1)
        for p in range(pos[i], pos[i + 1]):
            back[crd[p]] += val[p] * i
    return y, top, back
