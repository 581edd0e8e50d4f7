import numpy as np
import pytest
import scipy.sparse as sp

import sdflow
from tests.support import NATIVE_TARGETS, assert_matches, signature

RNG = np.random.default_rng(0)
DENSE = RNG.normal(size=(6, 8)) * (RNG.random((6, 8)) < 0.4) * (np.arange(6) % 3 > 0)[:, None]
X, Y, B = RNG.normal(size=8), RNG.normal(size=6), RNG.normal(size=(8, 3))
GLOBAL = sp.csr_array(DENSE)

FUNCTIONS = [
    lambda A, x, y, b: (A @ x, A.T @ y, y @ A, x @ A.transpose(), A.dot(x), A @ b, b.T @ A.T),
    lambda A, x, y, b: (A @ (2 * x[::-1]) + y, A @ b[:, 1], A @ b[:, :1], A @ x.astype(np.float32), A @ (1j * x)),
    lambda A, x, y, b: (0.5 * A @ x, -A @ x, (A / 4).T @ y, A.dot(2) @ x),
    lambda A, x, y, b: (A.shape, A.T.shape, A.ndim, A.nnz, np.ones(2, A.dtype), A.data.max(), A.toarray()),
    lambda A, x, y, b: (A.sum(), A.sum(axis=0), A.sum(axis=1), A.T.sum(-1), A.diagonal(), A.T.diagonal()),
    lambda A, x, y, b: GLOBAL @ x - A @ x + GLOBAL.T.T @ x,
]


@pytest.mark.parametrize("make", [sp.csr_array, sp.csc_array, sp.coo_array])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_like_scipy(function, make):
    arguments = make(DENSE), X, Y, B
    actual, expected = sdflow.program(function, target="interpreter")(*arguments), function(*arguments)
    assert signature(actual) == signature(expected)
    assert_matches(actual, expected, 48, scale=1.0)


def test_the_diagonal_of_repeated_entries():
    matrix = sp.csr_array(([1.0, 2.0, 4.0, 8.0], [1, 0, 0, 2], [0, 3, 3, 4]), (3, 3))
    assert sdflow.program(lambda A: A.diagonal(), target="interpreter")(matrix).tolist() == [6, 0, 8]


def test_a_star_is_what_the_class_says():
    program = sdflow.program(lambda A, x: A * x, target="interpreter")
    assert_matches(program(sp.csr_matrix(DENSE), X), DENSE @ X, 8)
    with pytest.raises(sdflow.Unsupported, match="sparse matrix cannot be compiled"):
        program(sp.csr_array(DENSE), X)


@pytest.mark.parametrize(
    "function",
    [lambda A: A @ A.T, lambda A: A + 1, lambda A: np.exp(A), lambda A: A.tolil(), lambda A: A[0], lambda A: A],
)
def test_the_rest_is_refused(function):
    with pytest.raises(sdflow.Unsupported, match="sparse matrix"):
        sdflow.program(function, target="interpreter")(sp.csr_array(DENSE))


@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_calls_follow_the_matrix(target):
    program, matrix = sdflow.program(lambda x, A: np.tanh(A @ x), target=target), sp.csr_array(DENSE)
    for _ in range(4):
        matrix.data *= 0.5
        assert_matches(program(X, A=matrix), np.tanh(matrix @ X), 8)
    with pytest.raises(ValueError, match="dimension mismatch"):
        program(X, A=sp.csr_array(DENSE[:, :7]))
    matrix.indices[3] = 8
    with pytest.raises(sdflow.SdflowError, match="A has the column 8"):
        program(X, A=matrix)


def test_a_global_matrix_is_checked_too():
    matrix = sp.csr_array(DENSE)
    program = sdflow.program(lambda x: matrix @ x, target="interpreter")
    assert_matches(program(X), DENSE @ X, 8)
    matrix.indices[3] = 8
    with pytest.raises(IndexError, match="index 8"):
        program(X)
