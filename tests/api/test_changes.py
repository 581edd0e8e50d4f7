"""A program never runs code for something that has changed since, nor for text that Python has not read."""

import collections
import importlib
import sys

import numpy as np
import pytest

import sdflow
from tests.support import assert_matches

X = np.arange(3.0)


def follows(program, function):
    for _ in range(4):  # a full call, the one that learns, and shortcuts
        assert_matches(program(X), function(X))


@pytest.fixture
def helper(tmp_path, monkeypatch):
    """A module that multiplies by 2, with `edit(factor)` to change its file."""

    def edit(factor):
        (tmp_path / "edited.py").write_text(f"def scaled(x):\n    return x * {factor}\n")

    edit(2)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    module = importlib.import_module("edited")
    module.edit = edit
    yield module
    del sys.modules["edited"]


def test_a_helper_changes_when_it_is_reloaded(helper):
    def outer(x):
        return helper.scaled(x)

    program = sdflow.program(outer, target="interpreter")
    follows(program, lambda x: 2 * x)
    helper.edit(30)
    follows(program, lambda x: 2 * x)
    importlib.reload(helper)
    follows(program, lambda x: 30 * x)


def test_a_file_that_was_edited_after_its_import_is_refused(helper):
    helper.edit(30)
    with pytest.raises(sdflow.Unsupported, match="has changed since it was imported"):
        sdflow.program(helper.scaled, target="interpreter")(X)


def test_a_file_may_be_edited_between_the_decorator_and_the_first_call(helper):
    program = sdflow.program(helper.scaled, target="interpreter")
    helper.edit(30)
    follows(program, lambda x: 2 * x)


def test_new_defaults():
    def affine(x, a=2.0, *, b=1.0):
        return a * x + b

    program = sdflow.program(affine)
    follows(program, affine)
    affine.__defaults__ = (3.0,)
    follows(program, affine)
    affine.__kwdefaults__ = {"b": 5.0}
    follows(program, affine)


def test_containers_that_change_in_place():
    chosen, weights, nested, queue = {1}, {"a": 1, "b": 2}, ([1],), collections.deque([1])

    def mixed(x):
        for weight in (*weights.values(), *nested[0]):
            x = 2 * x + weight
        return x + (3 in chosen) + 2 * (3 in queue)

    program = sdflow.program(mixed, target="interpreter")
    for change in (
        lambda: None,
        lambda: chosen.add(3),
        lambda: weights.update(a=weights.pop("a")),
        lambda: nested[0].append(7),
        lambda: queue.append(3),
    ):
        change()
        follows(program, mixed)
