"""Files that a release has written, from each front end and after each kind of rewriting, still give their results."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import sdflow
from tests.support import assert_like_numpy, assert_matches

FOLDER = Path(__file__).with_name("format1") / "programs"
WEIGHTS = np.linspace(1, 2, 6)


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def library_nodes(x, floor=0.5):
    return np.sort(x, axis=0) @ WEIGHTS, x.cumsum(axis=1), x[x > floor], np.linalg.inv(x.T @ x + np.eye(6))


def smooth(x):
    for _ in range(4):
        x[1:-1] = 0.5 * (x[2:] + x[:-2])
    return x.argmax()


@pytest.mark.parametrize(
    ("name", "function"),
    [("softmax_cuda", softmax), ("softmax_cpu", softmax), ("library_nodes", library_nodes), ("distributed", smooth)],
)
def test_a_numpy_program(name, function):
    compiled = sdflow.compile(sdflow.load(FOLDER / f"{name}.sdflow.gz"), "interpreter")
    assert_like_numpy(compiled, function, lambda rng: [rng.random((9, 6))])


def test_an_index_program():
    compiled = sdflow.compile(sdflow.load(FOLDER / "spmv_by_positions.sdflow.gz"), "interpreter")
    matrix = scipy.sparse.csr_array(np.triu(np.arange(54.0).reshape(9, 6)))
    assert_matches(compiled(A=matrix, x=WEIGHTS), matrix @ WEIGHTS, length=6)
