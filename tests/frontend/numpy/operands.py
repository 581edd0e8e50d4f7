"""Arguments that a test function asks for by the names of its parameters."""

import inspect
import os

import ml_dtypes
import numpy as np
import pytest

import sdflow
from tests.support import assert_matches, signature


def _positive_definite(rng):
    root = rng.standard_normal((4, 4))
    return root @ root.T + 4 * np.eye(4)


def _with_nans(rng):
    values = rng.standard_normal((4, 5))
    values[[0, 2, 2], [1, 0, 4]] = np.nan
    return values


OPERANDS = {
    "x": lambda rng: rng.standard_normal(7),
    "y": lambda rng: rng.standard_normal(7),
    "w": lambda rng: rng.random(3) + 0.5,
    "a": lambda rng: rng.standard_normal((4, 5)),
    "b": lambda rng: rng.standard_normal((4, 5)),
    "c": lambda rng: rng.standard_normal((5, 3)),
    "cube": lambda rng: rng.standard_normal((3, 4, 5)),
    "square": _positive_definite,
    "holes": _with_nans,
    "single": lambda rng: rng.standard_normal(7).astype(np.float32),
    "half": lambda rng: rng.random(7).astype(np.float16),
    "brain": lambda rng: rng.random(7).astype(ml_dtypes.bfloat16),
    "z": lambda rng: rng.standard_normal(7) + 1j * rng.standard_normal(7),
    "ints": lambda rng: rng.integers(-9, 10, 7),
    "grid": lambda rng: rng.integers(-9, 10, (4, 5), dtype=np.int32),
    "octets": lambda rng: rng.integers(0, 256, 7, dtype=np.uint8),
    "picks": lambda rng: np.array([2, 0, -1, 2, 1]),
    "bins": lambda rng: np.array([3, 0, 1, 3, 5, 1, 3]),
    "order": lambda rng: rng.permutation(7),
    "mask": lambda rng: np.array([True, False, True, True, False, False, True]),
    "empty": lambda rng: np.zeros((0, 3)),
    "point": lambda rng: np.array(1.5),
    "fortran": lambda rng: np.asfortranarray(rng.standard_normal((4, 5))),
    "strided": lambda rng: rng.standard_normal((9, 11))[7::-2, 1::2],
    "n": lambda rng: 3,
    "s": lambda rng: 0.75,
}


def operands_for(function):
    names = [name for name, p in inspect.signature(function).parameters.items() if p.default is p.empty]
    return [OPERANDS[name](np.random.default_rng(list(name.encode()))) for name in names]


PLANS_ONLY = ["cpu plan", "cuda plan"]


def compiled_for(function, target):
    """The function as a program. For one of PLANS_ONLY it is optimised and then interpreted, which is quick."""
    if target not in PLANS_ONLY:
        return sdflow.program(function, target=target)
    program = sdflow.program(function, target="cpu" if target == "cpu plan" else "emulator")

    def interpreted(*arguments):
        resolved = program.resolve(arguments, {})
        variants = program.variants_for(resolved)
        recipe = variants.recipe(resolved.binding)
        compiled = sdflow.compile(recipe.optimize(recipe.specialized(variants.graph)), target="interpreter")
        return compiled(**resolved.binding.arrays, **resolved.binding.symbols)

    return interpreted


def assert_same_as_numpy(function, target="interpreter", make_arguments=None):
    """The program returns what the function does, with the same types, and leaves the same in its arguments."""
    ours, plain = (make_arguments() if make_arguments else operands_for(function) for _ in range(2))
    with np.errstate(all="ignore"):
        expected = function(*plain)
    actual = compiled_for(function, target)(*ours)
    assert signature(actual) == signature(expected)
    assert_matches(actual, expected, length=64)
    assert_matches(ours, plain, length=64)


def source_of(function):
    """A test's id."""
    text = inspect.getsource(function).strip()
    return text.partition(": ")[2].rstrip(",")[:70] if function.__name__ == "<lambda>" else function.__name__


class Cases(list):
    """A decorator that collects functions."""

    def __call__(self, function):
        self.append(function)
        return function


def on_targets(functions, native_share=12):
    """Runs a test for each function on the interpreter, and for one in `native_share` on each other target.

    With SDFLOW_TEST_ALL=1, all run on all targets.
    """
    share = 1 if os.environ.get("SDFLOW_TEST_ALL") else native_share
    rows = [(function, "interpreter") for function in functions]
    for offset, target in enumerate(("cpu", "emulator", "cuda")):
        rows += [(function, target) for function in functions[offset * share // 3 :: share]]
    return pytest.mark.parametrize(
        ("function", "target"),
        [pytest.param(f, t, id=f"{source_of(f)}-{t}", marks=[pytest.mark.gpu] * (t == "cuda")) for f, t in rows],
    )
