import numpy as np
import pytest
import scipy.sparse.linalg

import sdflow
from samples import conjugate_gradients as cg
from samples import pagerank, tensor_times_vector
from tests.support import GPU_TARGETS, NATIVE_TARGETS


@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_conjugate_gradients(target):
    A, b = cg.laplacian(9), np.arange(81.0)
    program = sdflow.program(cg.conjugate_gradients, target=target)
    x, steps = program(A, b, 1e-12)
    np.testing.assert_allclose(x, scipy.sparse.linalg.spsolve(A, b), rtol=1e-9)
    assert abs(steps - cg.conjugate_gradients(A, b, 1e-12)[1]) <= 1
    assert len(program.variants) == 1


@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_pagerank_is_the_leading_eigenvector(target):
    links = pagerank.random_web(60, links_a_page=2)
    rank = sdflow.program(pagerank.pagerank, target=target)(links)
    weights = np.where(links.sum(axis=1)[:, None] == 0, 1, links.toarray())
    assert (weights == 1).all(axis=1).any()
    steps = 0.85 * weights / weights.sum(axis=1, keepdims=True) + 0.15 / 60
    np.testing.assert_allclose(rank @ steps, rank, atol=1e-9)
    np.testing.assert_allclose(rank.sum(), 1)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_tensor_times_vector(target, capsys):
    tensor_times_vector.main(target)
    assert "gpu_warp" in capsys.readouterr().out
