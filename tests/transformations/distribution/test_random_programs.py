"""Random programs, cut at random, give what NumPy gives or are refused.

For a long run: python -m tests.transformations.distribution.test_random_programs FIRST_SEED COUNT [TARGET]
"""

import collections
import sys
import traceback
import warnings

import numpy as np
import pytest

import sdflow
from tests.frontend.numpy.generator import function_of, random_program
from tests.runtime.mpi.checks import cut, gathered
from tests.runtime.mpi.threads import on_threads
from tests.support import assert_matches, signature


def check(seed, target="interpreter"):
    program, rng = random_program(seed), np.random.default_rng(seed)
    function, plain = function_of(program), program.arguments(program.sizes)
    arrays = [name for name, value in plain.items() if isinstance(value, np.ndarray) and value.ndim]
    if not arrays:
        return "has no array"
    chosen = [name for name in arrays if rng.random() < 0.5] or arrays[:1]
    axes = {name: int(rng.integers(plain[name].ndim)) * (rng.random() < 0.4) for name in chosen}
    shares = rng.permutation([1, *rng.integers(0, 4, 3 if target == "interpreter" else 1)])
    with warnings.catch_warnings(action="ignore"):
        expected = function(*plain.values())
    compiled = sdflow.program(function, target=target)

    def work(comm):
        own = program.arguments(program.sizes)
        if any(np.shares_memory(own[name], own[other]) for name in chosen for other in arrays if other != name):
            return "has arguments that overlap"
        own |= {name: cut(own[name], shares, comm, axis) for name, axis in axes.items()}
        try:
            actual = gathered(compiled(*own.values()))
        except (sdflow.Refused, sdflow.Unsupported):
            return "refused"
        assert signature(actual) == signature(expected)
        assert_matches(actual, expected, length=40_000)
        assert_matches(gathered(list(own.values())), list(plain.values()))
        return "agreed"

    try:
        return on_threads(len(shares), work)[0]
    except BaseException as error:
        error.add_note(f"{program.source}\n{program.parameters}\nsizes {program.sizes}, axes {axes}, shares {shares}")
        raise


@pytest.mark.parametrize("seed", range(4))
def test_random_program(seed):
    check(seed)


def main(first, count, *target):
    outcomes = collections.Counter()
    for seed in range(int(first), int(first) + int(count)):
        try:
            outcomes[check(seed, *target)] += 1
        except Exception as error:
            outcomes["FAILED"] += 1
            print(seed, *traceback.format_exception(error, limit=-4), flush=True)
    print(dict(outcomes))
    return "FAILED" in outcomes


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
