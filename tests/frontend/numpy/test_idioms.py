"""Small algorithms, written as people write them."""

import math

import numpy as np

from tests.frontend.numpy.operands import Cases, assert_same_as_numpy, on_targets

case = Cases()


@case
def im2col(cube):
    C, H, W = cube.shape
    k = 2
    oh, ow = (H - k + 1, W - k + 1)
    cols = np.zeros((C * k * k, oh * ow))
    for c in range(C):
        for i in range(k):
            for j in range(k):
                cols[c * k * k + i * k + j] = cube[c, i : i + oh, j : j + ow].reshape(-1)
    return (np.ones((2, C * k * k)) @ cols).reshape(2, oh, ow)


@case
def flattened_patches(a):
    out = np.zeros((3, 4))
    for i in range(3):
        for j in range(4):
            out[i, j] = a[i : i + 2, j : j + 2].flatten() @ np.arange(4)
    return out


@case
def clipped_window(a):
    out = np.empty_like(a)
    H, W = a.shape
    for i in range(H):
        for j in range(W):
            w = a[max(i - 1, 0) : min(i + 2, H), max(j - 1, 0) : j + 2]
            out[i, j] = np.median(w) + w.mean()
    return out


@case
def blocked(a, c):
    r = np.zeros((4, 3))
    B = 3
    for i in range(0, 4, B):
        for k in range(0, 5, B):
            r[i : i + B] += a[i : i + B, k : k + B] @ c[k : k + B]
    return r


def _restrict(r):
    return 0.25 * (r[:-2:2] + 2 * r[1:-1:2] + r[2::2])


def _vcycle(f):
    if len(f) <= 1:
        return f / 2
    e = _vcycle(_restrict(f))
    u = np.zeros_like(f)
    u[1::2] = e
    u[2:-1:2] = 0.5 * (e[1:] + e[:-1])
    return u


@case
def multigrid(x):
    return _vcycle(x)


@case
def haar(x):
    v = np.append(x, 0.0)
    n = len(v)
    while n > 1:
        h = n // 2
        t = v[:n].copy()
        v[:h] = (t[0::2] + t[1::2]) / 2
        v[h:n] = (t[0::2] - t[1::2]) / 2
        n = h
    return v


@case
def householder(c):
    R = c.copy()
    m, n = R.shape
    Q = np.eye(m)
    for k in range(n):
        v = R[k:, k].copy()
        v[0] += np.sign(v[0]) * np.linalg.norm(v)
        v /= np.linalg.norm(v)
        R[k:, k:] -= 2 * np.outer(v, v @ R[k:, k:])
        Q[:, k:] -= 2 * (Q[:, k:] @ v[:, None]) @ v[None, :]
    return Q


@case
def jacobi_eig(square):
    A = square.copy()
    for _ in range(3):
        p, q = np.unravel_index(np.argmax(np.abs(np.triu(A, 1))), A.shape)
        th = 0.5 * math.atan2(2 * A[p, q], A[q, q] - A[p, p])
        J = np.eye(4)
        J[[p, q], [p, q]] = math.cos(th)
        J[p, q], J[q, p] = (math.sin(th), -math.sin(th))
        A = J.T @ A @ J
    return np.diag(A)


@case
def viterbi(square, bins):
    T = len(bins)
    V = np.zeros((T, 4))
    bp = np.zeros((T, 4), int)
    for t in range(1, T):
        s = V[t - 1][:, None] + square
        bp[t] = s.argmax(0)
        V[t] = s.max(0) + square[:, bins[t] % 4]
    path = [int(V[-1].argmax())]
    for t in range(T - 1, 0, -1):
        path.insert(0, bp[t, path[0]])
    return np.array(path)


@case
def minibatch(a, c):
    W = c.copy()
    losses = []
    for ep in range(2):
        for s in range(0, len(a), 3):
            X = a[s : s + 3]
            Y = X @ W
            W -= 0.01 * X.T @ Y / len(X)
            losses.append((Y**2).mean())
    return (W, np.array(losses))


@case
def state_in_a_tuple(x, y):

    def f(s):
        return (s[1], -s[0])

    s = (x, y)
    while s[0][0] < 0.5:
        k = f(s)
        s = tuple((p + 0.3 * q for p, q in zip(s, k, strict=True)))
    return s


@case
def quicksort(x):
    st = [(0, len(x) - 1)]
    while st:
        lo, hi = st.pop()
        if lo >= hi:
            continue
        p, i = (x[hi], lo)
        for j in range(lo, hi):
            if x[j] < p:
                x[i], x[j] = (x[j], x[i])
                i += 1
        x[i], x[hi] = (x[hi], x[i])
        st.append((lo, i - 1))
        st.append((i + 1, hi))


@case
def neighbours(a):
    r = np.zeros_like(a)
    for i in range(4):
        for j in range(5):
            for di, dj in [(-1, 0), (1, 0), (0, -1), (0, 1)]:
                if 0 <= i + di < 4 and 0 <= j + dj < 5:
                    r[i, j] += a[i + di, j + dj]
    return r


@case
def directions_from_data(a, bins):
    D = [(0, 1), (1, 0), (0, -1), (-1, 0)]
    i = j = 0
    for b in bins:
        di, dj = D[b % 4]
        i, j = ((i + di) % 4, (j + dj) % 5)
        a[i, j] += 1


@case
def tableau(x):
    A = [[], [0.5], [0, 0.5], [0, 0, 1]]
    ks = []
    for row in A:
        ks.append(-(x + sum((c * k for c, k in zip(row, ks, strict=True)))))
    return sum(ks)


@case
def suppress_neighbours(a):
    order = a[:, 0].argsort()[::-1]
    keep = []
    while order.size > 0:
        i = order[0]
        keep.append(i)
        d = np.abs(a[order[1:], 1] - a[i, 1])
        order = order[np.where(d > 0.5)[0] + 1]
    return np.array(keep)


@case
def group_mean(a, picks):
    lab = picks[:4] % 3
    return np.array([a[lab == k].mean(axis=0) if np.any(lab == k) else np.zeros(5) for k in range(3)])


@case
def centre_each_group(x, bins):
    out = np.zeros_like(x)
    for k in np.unique(bins):
        out[bins == k] = x[bins == k] - x[bins == k].mean()
    return out


@case
def reshapes_that_follow_a_loop(x):
    t = 0.0
    for i in range(1, 4):
        t += (
            np.outer(x[:i], x[:i]).reshape(-1).sum()
            + x[: 2 * i].reshape(i, 2).sum(0)[1]
            + x[:i].reshape(-1, 1, 1)[0, 0, 0]
        )
    return t


@case
def butterfly(x):
    v = np.append(x, 1.0)
    h = 1
    while h < len(v):
        w = v.reshape(-1, 2, h)
        v = np.concatenate([w[:, :1] + w[:, 1:], w[:, :1] - w[:, 1:]], 1).ravel()
        h *= 2
    return v


@case
def rows_kept_as_matrices(a):
    for i in range(4):
        a[i:, :] += a[i : i + 1, :]
        a[: i + 1, :2] *= a[: i + 1, -1:]


@case
def sizes_from_an_array(x):
    shape = np.array([2, 3])
    return np.zeros(shape).sum() + np.ones((shape[0], shape[1] + 1)).reshape(-1)[0]


@case
def sizes_through_floats(x):
    n = int(np.ceil(len(x) / 2))
    m = int(np.log2(8))
    k = int(np.sqrt(len(x) + 2))
    return (np.zeros((n, m)).reshape(m, n) + x[:n], np.resize(x, 9).reshape(k, k), x[: round(len(x) * 0.8)])


@case
def pooling_with_a_float_size(cube):
    h = int((cube.shape[1] - 2) / 2 + 1)
    return cube[:, : 2 * h, :4].reshape(3, h, 2, 2, 2).max(axis=(2, 4))


@case
def until_converged(x):
    err = float("inf")
    it = 0
    done = False
    while not done:
        new = x * 0.5
        err = np.abs(new - x).max()
        x = new
        it += 1
        done = err < 0.01 or it > 50
    return (it, done)


@case
def table_of_lists(bins):
    dp = [[0] * 8 for _ in range(8)]
    for i in range(1, 8):
        for j in range(1, 8):
            dp[i][j] = dp[i - 1][j - 1] + 1 if bins[i - 1] == bins[7 - j] else max(dp[i - 1][j], dp[i][j - 1])
    return dp[-1][-1]


@case
def edit_distance(bins):
    prev = list(range(8))
    for i in range(1, 8):
        cur = [i] + [0] * 7
        for j in range(1, 8):
            cur[j] = min(prev[j] + 1, cur[j - 1] + 1, prev[j - 1] + (bins[i - 1] != bins[7 - j]))
        prev = cur
    return prev[-1]


@case
def slices_built(cube):
    r = 0
    for ax in range(3):
        s = [slice(None)] * 3
        s[ax] = slice(1, None)
        r = r + cube[tuple(s)].sum()
    return r + cube[np.s_[1:, ::2]].sum()


@case
def masked_stores(a, b):
    m = a > 0
    a[m] = b[m] * a[m]
    a[~m] = np.arange((~m).sum())
    a[m.any(1), 0] = 3


@case
def fill_holes(holes):
    i = np.where(np.isnan(holes))
    holes[i] = np.take(np.nanmean(holes, 0), i[1])


@on_targets(case, native_share=30)
def test_gives_what_numpy_gives(function, target):
    assert_same_as_numpy(function, target)
