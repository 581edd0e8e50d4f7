"""Any expression, in any formats, under any schedule that is accepted, gives the dense answer."""

import numpy as np
import pytest

from sdflow.api.index_schedule import apply_schedule
from sdflow.transformations import optimize
from tests.frontend.index.generator import random_problem, random_schedule
from tests.frontend.index.packing import Problem


def check(seed, target, *, scheduled):
    rng = np.random.default_rng(seed)
    longest = [{}, {1: 1 << 20, 2: 1 << 20}, {1: 8, 2: 8}][seed % 3]
    problem = random_problem(rng, index_dtype=[np.int32, np.int64][seed % 2], longest=longest)
    print(problem)
    if scheduled:
        print(schedule := random_schedule(rng, problem, target))
        apply_schedule(problem.graph, problem.lowered, schedule, target)
    elif target != "interpreter":
        optimize(problem.graph, target)
    problem.check(target, seed=seed)


@pytest.mark.parametrize("seed", range(30))
def test_as_lowered(seed):
    check(seed, "interpreter", scheduled=False)


@pytest.mark.parametrize("seed", range(100, 120))
def test_under_a_schedule(seed):
    check(seed, "interpreter", scheduled=True)


@pytest.mark.parametrize("scheduled", [False, True], ids=["planned", "scheduled"])
@pytest.mark.parametrize("target", ["cpu", "emulator"])
@pytest.mark.parametrize("seed", range(200, 204))
def test_compiled(seed, target, scheduled):
    check(seed, target, scheduled=scheduled)


def test_many_searches_leave_the_rows_of_a_sparse_result_apart():
    Problem("C(k,j,i) = A(k,j) - A(i,i) * E(j,i)", "C:dsd A:ds").check("interpreter")
