"""Functions that NumPy and SciPy themselves compute, in the middle of a compiled program."""

import numpy as np
import pytest
import scipy.linalg

import sdflow
from sdflow.errors import SdflowError
from sdflow.ir.library import Lapack
from tests.support import TARGETS, assert_matches


def subspace_iteration(a, steps):
    basis = a[:, :3].copy()
    factors = scipy.linalg.lu_factor(a @ a.T + 50 * np.eye(len(a)))
    for _ in range(steps):
        basis = np.linalg.qr(scipy.linalg.lu_solve(factors, basis) * 2).Q
    u, s, vt = np.linalg.svd(a, full_matrices=False)
    return basis, (u * s) @ vt, np.linalg.eigvalsh(a @ a.T)[-2:], np.linalg.lstsq(a, np.cos(a[:, 0]))[:2]


@pytest.mark.parametrize("target", TARGETS)
def test_shapes_follow_the_arguments(target):
    program, rng = sdflow.program(subspace_iteration, target=target), np.random.default_rng(0)
    for shape in [(9, 5), (12, 7), (4, 6), (5, 5)][: 4 if target == "interpreter" else 1]:
        a = rng.standard_normal(shape)
        assert_matches(program(a, 3), subspace_iteration(a, 3), 4096)


def test_the_type_of_eigenvalues_is_numpys():
    program = sdflow.program(lambda a: np.linalg.eigvals(a) * 2, target="interpreter")
    for a in np.array([[2.0, 1], [1, 3]]), np.array([[0.0, 1], [-1, 0]]):
        assert program(a).dtype == np.linalg.eigvals(a).dtype
        assert_matches(program(a), np.linalg.eigvals(a) * 2)


def test_the_librarys_errors_come_through():
    program = sdflow.program(lambda a: scipy.linalg.cholesky(a))
    with pytest.raises(np.linalg.LinAlgError, match=r"test_decompositions\.py"):
        program(-np.eye(3))
    with pytest.raises(ValueError, match="infs or NaNs"):
        program(np.full((3, 3), np.nan))


def test_a_saved_graph_can_name_nothing_else(tmp_path):
    sdflow.save(sdflow.program(lambda a: np.linalg.pinv(a)).to_graph(np.ones((3, 4))), tmp_path / "pinv.sdflow")
    graph, a = sdflow.load(tmp_path / "pinv.sdflow"), np.arange(10.0).reshape(2, 5) ** 2
    assert_matches(sdflow.compile(graph, "interpreter")(a), np.linalg.pinv(a))
    graph.all(Lapack)[0].function = "numpy.save"
    with pytest.raises(SdflowError, match="must be one of"):
        sdflow.validate(graph)
