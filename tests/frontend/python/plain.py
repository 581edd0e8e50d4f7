"""Compare a program with its plain function, exactly."""

import copy
import linecache
import math
import warnings

import numpy as np
import pytest

import sdflow


def defined(*lines):
    """The function `f` that some lines of source define."""
    source, names = "\n".join(lines) + "\n", {"np": np, "math": math}
    file = f"<generated {hash(source)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), names)  # noqa: S102
    return names["f"]


def outcome(function, arguments):
    """What a call returns or the class of what it raises, and what it leaves in its arguments."""
    arguments = copy.deepcopy(arguments)
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*arguments), arguments
    except (ArithmeticError, LookupError, ValueError, TypeError, NameError, AssertionError) as error:
        return type(error), None


def exact(value):
    """A form in which equal values are equal. A number's type shows in what is computed from it."""
    if isinstance(value, tuple | list):
        return [exact(member) for member in value]
    if isinstance(value, np.ndarray):
        return value.dtype, repr(value.tolist())
    number = value.item() if isinstance(value, np.generic) else value
    return "nan" if number != number else number


def assert_as_python(function, *calls, target="interpreter"):
    """One program serves all the calls, each of which is a tuple of arguments."""
    program = sdflow.program(function, target=target)
    for arguments in calls:
        assert exact(outcome(program, arguments)) == exact(outcome(function, arguments)), arguments


class Calls(dict):
    """A decorator that collects functions, each with the calls to try."""

    def __call__(self, *calls):
        def collect(function):
            self[function] = [call if isinstance(call, tuple) else (call,) for call in calls]
            return function

        return collect

    def each(self):
        return pytest.mark.parametrize(("function", "calls"), self.items(), ids=[f.__name__ for f in self])
