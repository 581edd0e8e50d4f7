"""Random programs give what NumPy gives after the whole optimiser.

For a long run: python -m tests.frontend.numpy.test_random_programs FIRST_SEED COUNT [TARGET ...]
"""

import collections
import itertools
import sys
import warnings

import pytest

from sdflow.errors import Unsupported
from tests.frontend.numpy.generator import REJECTED, function_of, random_program, run_checked
from tests.frontend.numpy.operands import PLANS_ONLY, compiled_for
from tests.support import CUDA, assert_matches, signature


def compare(program, function, compiled, sizes):
    ours, plain = (list(program.arguments(sizes).values()) for _ in range(2))
    with warnings.catch_warnings(action="ignore"):
        expected = function(*plain)
    actual = compiled(*ours)
    assert signature(actual) == signature(expected)
    assert_matches(actual, expected, length=40_000)
    assert_matches(ours, plain)


def check(seed, target):
    """Compares one program, every third one at a second set of sizes too, and says how that went."""
    program = random_program(seed)
    function = function_of(program)
    compiled = compiled_for(function, target)
    try:
        compare(program, function, compiled, program.sizes)
        if seed % 3:
            return "agreed"
        try:
            run_checked(program.body, program.arguments(program.other_sizes))
        except IndexError:
            with pytest.raises((IndexError, ValueError)):  # one statement may have cause for both
                compiled(*program.arguments(program.other_sizes).values())
            return "agreed, and raised at other sizes"
        except REJECTED:
            return "agreed"
        compare(program, function, compiled, program.other_sizes)
        return "agreed at two sizes"
    except Unsupported as refusal:
        assert "may share with another name" in refusal.cause or "as a view or as a copy" in refusal.cause
        return "refused"
    except BaseException as error:
        if "is not stretched even if it is 1" in str(error):
            return "refused at run time"
        error.add_note(f"{program.source}\n{program.parameters}\nsizes {program.sizes}, then {program.other_sizes}")
        raise


TURNS = [*PLANS_ONLY * 3, "cpu", "emulator"]


@pytest.mark.parametrize(("seed", "target"), list(zip(range(24), itertools.cycle(TURNS))))
def test_random_program(seed, target):
    check(seed, target)


@pytest.mark.parametrize("target", [CUDA])
@pytest.mark.parametrize("seed", range(100, 120))
def test_random_program_on_a_gpu(seed, target):
    check(seed, target)


def main(first, count, *targets):
    """The seeds take the targets in turn."""
    outcomes = collections.Counter()
    for seed, target in zip(range(int(first), int(first) + int(count)), itertools.cycle(targets or PLANS_ONLY)):
        try:
            outcome = check(seed, target)
        except (Exception, pytest.fail.Exception) as error:
            outcome = "FAILED"
            print(seed, target, type(error).__name__, str(error).partition("\n")[0], file=sys.stderr)
        outcomes[outcome] += 1
        print(seed, target, outcome, flush=True)
    print(dict(outcomes))
    return "FAILED" in outcomes


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
