"""Each kind of statement and of library node, in both modes."""

import numpy as np
import pytest
import scipy.linalg

import sdflow
from tests.transformations.differentiation.differences import check_derivatives

RNG = np.random.default_rng(1)
X, Y, M = RNG.uniform(0.1, 1, 6), RNG.uniform(0.1, 1, 6), RNG.uniform(0.1, 1, (4, 4))
Z, STACK = X + 1j * Y, RNG.uniform(0.1, 1, (2, 4, 4)) + 2 * np.eye(4)
REPEATS = np.array([0, 1, 1, 4, -1, 1])
CASES = {}


def case(*args):
    return lambda function: CASES.setdefault(function.__name__, (function, args))[0]


@case(X, M)
def broadcasts_and_views(x, m):
    return np.sin(m * x[1:5]) / x[0] + m.T[::-1] * np.roll(m, 1, 0), m.reshape(2, 8)[:, ::2] ** 2, np.diag(m) * m[2]


@case(M[:3, :2].copy(), M[:2].copy(), M[:1].copy())
def reshapes(a, b, row):
    return np.kron(a, b), a.ravel(), b.reshape(4, 2), a.reshape(1, 3, 2, 1), np.repeat(row, 2, 0), np.tile(row, (3, 2))


@case(X, Y)
def overwrites(x, y):
    x[1:] += x[:-1]
    x *= y
    y[::2] = x[1::2] * x[::2]
    x[2] = y[3] * x[2]
    return x * y


@case(X, REPEATS)
def gathers_and_scatters(x, at):
    y = x[at] * x
    np.add.at(y, at, x * x)
    y[at] = np.sin(y)
    np.maximum.at(y, at, x)
    np.multiply.at(y, at, x)
    return y * np.bincount(at % 6, x, 6)[0]


@case(M, np.array([1, 0, 3, 3]))
def one_of_each_row(m, labels):
    return np.log(np.exp(m).sum(axis=1)) - m[np.arange(4), labels]


@case(X)
def masks(x):
    y = x * x
    y[x > 0.5] = np.sqrt(x[x > 0.5])
    kept = y[y > 0.3]
    return (kept * kept[::-1]).sum() * y


@case(X)
def recurrence(x):
    for i in range(1, len(x)):
        x[i] = np.sin(x[i - 1]) * x[i]
    return x


@case(M)
def triangular_nest(a):
    a = a @ a.T + np.eye(4)
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - (a[i, :i] ** 2).sum())
    return a


@case(M, M.T.copy(), 5)
def time_steps(u, speed, steps):
    before = u.copy()
    for _ in range(steps):
        new = u.copy()
        new[1:-1, 1:-1] += 0.1 * speed[1:-1, 1:-1] * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] - before[1:-1, 1:-1])
        before, u = u, new * np.cos(np.roll(before, 1, 1))
    return u


@case(M, STACK, X[:4])
def shared_weights(w, inputs, v):
    h = inputs[0]
    for k in range(1, 6, 2):
        h = np.tanh(h @ w + inputs[k // 4] @ w.T) * w
        v = np.sin(w @ v) + v @ w
    return h, v


@case(X)
def jumps(x):
    s = 1.0
    for i in range(len(x) - 1, -1, -1):
        if x[i] == x.max():
            continue
        s = s * x[i] + 1
        if i < 2:
            break
    while s < 100:
        s = s * (1.5 + x[0])
        for k in range(3):
            if s > 20 and k == 1:
                return s * x[k]
            s += x[k] * x[k]
    return s


@case(X)
def iterations_in_a_map(x):
    y = np.empty_like(x)
    for i in sdflow.map[0 : len(x)]:
        root = 1.0 + x[i]
        while abs(root * root - x[i]) > 1e-3:
            root = 0.5 * (root + x[i] / root)
        y[i] = root
        if x[i] > 0.5:
            y[i] *= y[i]
    return y


@case(X, np.array([0, 2, 2, 6]))
def ranges_from_data(x, offsets):
    y = np.ones(3)
    for i in range(3):
        for k in range(offsets[i], offsets[i + 1]):
            y[i] = y[i] * x[k] + y[i - 1]
        y[i] += (x[offsets[i] : offsets[i + 1]] ** 2).sum()
    return y


@case(X, 7)
def growing_list(x, count):
    rows = []
    while len(rows) < count:
        x = np.sin(x) * x[0] + 1
        rows.append(x)
    return (np.array(rows) ** 2).sum(axis=0)


@case(X)
def shrinking_array(x):
    while len(x) > 2:
        x = np.sin(x[x > x.min()]) * 2
    return (x * x).sum()


@case(M * (M > 0.3))
def reductions(m):
    return m.prod(0), m[1:, 1:].prod(), m.max(1), m.var(0), np.logaddexp.reduce(m), m.cumsum(1), m.cumprod(0)


@case(M)
def orders(m):
    return np.sort(m, 0), np.partition(m.ravel(), 2), np.median(m, 1), np.maximum.accumulate(m), m[m.argmax(0)]


@case(M)
def own_combiner(m):
    return sdflow.reduce(lambda a, b: a * b + a + b, m, axis=0)


@case(STACK, M, X[:4])
def products(stack, m, x):
    return stack @ m, x @ stack, stack @ x, m @ x, x @ m, x @ x, np.einsum("bij,jk->ik", stack, m)


@case(STACK, M, X[:4])
def factorisations(stack, m, x):
    solutions = np.linalg.solve(stack, x), np.linalg.solve(stack, m), np.linalg.inv(stack)
    return solutions, np.linalg.cholesky(stack), np.linalg.det(stack), np.linalg.slogdet(m)[1]


@case(STACK + 0.2j * STACK.transpose(0, 2, 1), Z[:4])
def complex_factorisations(stack, z):
    return (
        np.linalg.solve(stack, z),
        stack @ z,
        np.linalg.cholesky(stack @ stack.conj().swapaxes(1, 2)),
        np.linalg.det(stack),
    )


@case(STACK, M[:, :3], X[:4])
def decompositions(stack, tall, x):
    spectra = np.linalg.eigh(stack)[:], np.linalg.eigvalsh(stack + 1j * tall[0, 0], "U"), np.linalg.svdvals(tall)
    thin = np.linalg.svd(tall, full_matrices=False)[:], np.linalg.qr(tall)[:]
    return spectra, thin, np.linalg.pinv(tall), np.linalg.lstsq(tall, x)[0]


@case(M @ M.T + np.eye(4), X[:4], np.array(True))
def solvers_of_scipy(a, x, is_lower):
    factor = scipy.linalg.cho_factor(a)
    solutions = scipy.linalg.cho_solve(factor, x), scipy.linalg.cho_solve((a, is_lower), x)
    solutions += scipy.linalg.solve(a, x), scipy.linalg.inv(a)
    return factor[0], solutions, scipy.linalg.cholesky(a, lower=True), scipy.linalg.solve_triangular(a, x)


@case(M, Z, X[:5])
def fourier(m, z, x):
    return np.fft.fft(z), np.fft.rfft2(m), np.fft.irfft(z), np.fft.irfft(z, 9), np.fft.rfft(x), np.fft.ifft(x)


@case(Z, X)
def complex_numbers(z, x):
    return np.abs(z) * z.conj(), (z * x).real * z.imag, np.exp(1j * x) / z, np.sign(z), np.angle(z), z**z, z.prod()


@pytest.mark.parametrize("name", CASES)
def test_both_modes_agree_with_central_differences(name):
    function, args = CASES[name]
    check_derivatives(function, *args)
