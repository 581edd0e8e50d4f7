"""Products are split where that saves work, and mean the same."""

import numpy as np
import pytest
import scipy.sparse as sp

from sdflow import index_program
from sdflow.frontend.index import TensorType, lower, splitting
from tests.frontend.index.packing import Problem

CHAIN = "Y(i,l) = A(i,j) * X(j,k) * W(k,l)"


def steps_of(problem):
    result = problem.lowered.result
    kind = TensorType(result.format, shape=problem.shape(problem.assignment.result))
    return splitting.split(problem.assignment, problem.types, kind)


@pytest.mark.parametrize(
    ("text", "formats", "sizes", "temporaries"),
    [
        (CHAIN, "A:ds", {"k": 64, "l": 16}, ["sum(k, X(j,k) * W(k,l))"]),
        (CHAIN, "A:ds", {"k": 16, "l": 64}, ["sum(j, A(i,j) * X(j,k))"]),
        (CHAIN, "A:ds", {"i": 100, "j": 10**6, "k": 64, "l": 16}, ["sum(j, A(i,j) * X(j,k))"]),
        ("y(i) = A(i,j) * B(j,k) * x(k)", "A:ds B:ds", {}, ["sum(k, B(j,k) * x(k))"]),
        ("y(i) = A(i,j) * (B(j,k) * x(k) + z(j))", "A:ds B:ds", {}, ["sum(k, B(j,k) * x(k))"]),
        ("S(i,j) = B(i,j) * C(i,k) * D(k,j)", "B:ds", {"k": 32}, []),
        ("S(i,j) = B(i,j) * C(i,k) * W(k,l) * D(l,j)", "B:ds S:ds", {"k": 64, "l": 16}, ["sum(k, C(i,k) * W(k,l))"]),
        ("A(i,l) = B(i,j,k) * C(j,l) * D(k,l)", "B:sss", {"l": 32}, []),
        ("y(i) = A(i,j) * B(j,k) * x(k)", "A:ds B:ds y:s", {}, []),
        ("y(i) = A(i,j) * B(j,k) * x(k)", "A:ss B:ss", dict.fromkeys("jk", 10**12), []),
    ],
)
def test_what_is_stored(text, formats, sizes, temporaries):
    stored = {1: 1000} if max(sizes.values(), default=0) > 10**4 else {1: 10**5, 2: 10**5}
    problem = Problem(text, formats, dict.fromkeys("ijkl", 10**4) | sizes, stored=stored)
    assert [str(step.value) for step in steps_of(problem)[:-1]] == temporaries


@pytest.mark.parametrize(
    ("text", "formats"),
    [
        ("Y(i,l) = Y(i,l) - 2 * A(i,j) * X(j,k) * W(k,l)", "A:ss"),
        ("y(i) = -(A(i,j) * A(k,j) * A(k,l) * x(l)) / d(i)", "A:ds"),
        ("s = x(i) * A(i,j) * partial(j,k) * B(k,l) * x(l)", "A:uq B:ds:1,0"),
        ("y(i) = A(i,j) * (B(j,k) * x(k) + z(j))", "A:ds"),
        ("S(i,j) = B(i,j) * C(i,k) * W(k,l) * D(l,j)", "B:ds S:ds"),
        ("S(i,l) = A(i,j) * X(j,k) * W(k,l) + B(i,l)", "A:ds B:ds S:ss"),
    ],
)
def test_split_products_agree_with_numpy(text, formats):
    problem = Problem(text, formats)
    steps = steps_of(Problem(text, formats, dict.fromkeys("ijkl", 300)))
    result = TensorType(problem.lowered.result.format)
    problem.lowered = lower(problem.assignment, problem.types, result, steps)
    problem.graph = problem.lowered.graph
    assert len(steps) > 1
    problem.check("interpreter", ["empty rows"])


@pytest.mark.parametrize("target", ["cpu", "emulator"])
def test_an_empty_row_times_an_infinity_is_still_zero(target):
    rng = np.random.default_rng(0)
    A, X, W = rng.random((30, 40)) * (rng.random((30, 40)) < 0.3), rng.random((40, 6)), rng.random((6, 20))
    A[3], scales = 0, rng.random(30)
    program = index_program("Y(i,l) = A(i,j) * X(j,k) * W(k,l) / d(i)", target=target)
    expected = A @ X @ W / scales[:, None]
    assert "partial_present" in str(program.to_graph(sp.csr_array(A), X, W, scales))
    for scales[3] in (1, 0):
        np.testing.assert_allclose(program(sp.csr_array(A), X, W, scales), expected)


def test_each_shape_gets_its_order_and_a_schedule_keeps_its_loops():
    A, program = sp.csr_array(np.ones((50, 50))), index_program(CHAIN)
    for k, columns, stored in [(40, 4, "(j_size, l_size)"), (4, 40, "(i_size, k_size)")]:
        operands = A, np.ones((50, k)), np.ones((k, columns))
        assert str(program.to_graph(*operands).tensors["partial"].shape) == stored
    assert "partial" not in index_program(CHAIN, schedule="reorder(i,j,l,k)").to_graph(*operands).tensors
