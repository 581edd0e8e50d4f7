"""Factorisations: in registers, in shared memory, in batches and alone."""

import numpy as np
import pytest

import sdflow
from sdflow.ir.library import Cholesky, Inverse, Pivots, Solve
from tests.ir.library.running import RNG, chosen, random, run
from tests.support import CUDA, TARGETS, assert_matches, widen

CASES = [((3, 7), "d"), ((1, 80), "d"), ((3, 80), "d"), ((2, 20), "D"), ((300, 13), "d"), ((1, 1), "d"), ((0, 4), "d")]
CASES += [((members, size), dtype) for members, size in ((1, 333), (2, 200), (20, 130), (41, 10)) for dtype in "dDfF"]


def cases(target):
    for (members, size), dtype in chosen(target, CASES, 3 if target == "emulator" else 1):
        yield needing_pivots(members, size, dtype)


def needing_pivots(members, size, dtype):
    return (random(members, size, size, dtype=dtype) / (4 * size) + np.eye(size)[RNG.permutation(size)]).astype(dtype)


def definite(a):
    return a @ a.conj().swapaxes(-1, -2)


@pytest.mark.parametrize("target", TARGETS)
def test_factorisations(target):
    for a in cases(target):
        length = a.shape[-1] ** 4
        for b in (random(a.shape[-1], dtype=a.dtype), *(random(*a.shape[:2], n, dtype=a.dtype) for n in (1, 5))):
            expected = np.linalg.solve(widen(a), widen(b))
            assert_matches(run(Solve(), target, expected.astype(a.dtype), a=a, b=b), expected, length)
        assert_matches(run(Inverse(), target, a, a=a), np.linalg.inv(widen(a)), length, scale=1)
        assert_matches(run(Pivots(), target, a[..., 0], a=a).prod(-1), np.linalg.det(widen(a)), length**4)
        lower = np.tril(definite(a))
        assert_matches(run(Cholesky(), target, a, a=lower), np.linalg.cholesky(widen(lower)), length, scale=1)


@pytest.mark.parametrize("target", TARGETS)
def test_failures_raise_and_nans_spread(target):
    for a in (a for a in cases(target) if a.size > 1):
        a[-1, :, 1] = 0
        with pytest.raises(np.linalg.LinAlgError, match="Singular"):
            run(Inverse(), target, a, a=a)
        with pytest.raises(np.linalg.LinAlgError, match="positive definite"):
            run(Cholesky(), target, a, a=-definite(a))
        assert run(Pivots(), target, a[..., 0], a=a)[-1].prod() == 0
        a[-1] = np.nan
        assert np.isnan(run(Inverse(), target, a, a=a)[-1]).all()


def tiny(a, b, z):
    square = a @ a.swapaxes(1, 2)
    return np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.det(a), np.linalg.cholesky(square), np.linalg.inv(z)


@pytest.mark.parametrize("target", ["cpu", CUDA])
def test_tiny_matrices(target):
    arguments = np.concatenate([needing_pivots(5, 3, "d") for _ in range(8)]), random(3), needing_pivots(3, 2, "D")
    program = sdflow.program(tiny, target=target)
    assert_matches(program(*arguments), tiny(*arguments), 81, scale=1)
    arguments[0][7, 2] = arguments[0][7, 0]
    with pytest.raises(np.linalg.LinAlgError):
        program(*arguments)
