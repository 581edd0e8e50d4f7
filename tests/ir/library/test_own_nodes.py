"""Library nodes that are defined outside the package."""

import ctypes
import importlib
from pathlib import Path

import numpy as np
import pytest

import sdflow
from samples import own_library_node
from sdflow.api.fingerprint import fingerprint
from sdflow.errors import Unsupported
from sdflow.ir import LIBRARY, CRoutine, Effect, GraphBuilder, LibraryNode
from sdflow.transformations import optimize
from tests.support import TARGETS

seen = []


class Note(Effect):
    """Keeps a copy of its operand, and negates it in place."""

    INPUTS = ("x", "turn")
    OUTPUTS = ("out", "next_turn")

    def shapes(self, operands):
        return {"out": operands["x"].shape}

    def run(self, x, out):
        seen.append(x.tolist())
        out[...] = -x


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.POINTER(ctypes.c_int64))
def declines(runtime, operands, context):
    seen.append(context[0])
    return -3


class Reverse(LibraryNode):
    INPUTS = ("x",)

    def shapes(self, operands):
        return {"out": operands["x"].shape}

    def run(self, x, out):
        out[...] = x[::-1]

    def c_routine(self, *dtypes):
        return CRoutine(ctypes.cast(declines, ctypes.c_void_p).value, context=(42,))


def reversal():
    build = GraphBuilder()
    x, y = build.argument("x", "float64", 3), build.tensor("y", "float64", 3)
    build.call(Reverse(), x=x, out=y)
    return build.finish(y)


@pytest.mark.parametrize("target", TARGETS)
def test_the_sample_saves_loads_and_runs(target):
    own_library_node.main(target)


@pytest.mark.parametrize("target", TARGETS)
def test_effects_run_each_time_and_in_order(target):
    build = GraphBuilder()
    x, y, turn = build.argument("x", "float64", 2), build.tensor("y", "float64", 2), build.tensor("turn", "int8")
    build.assign(turn[()], 0)
    with build.loop(step=2) as step:
        with build.map(i=2) as i:
            build.assign(y[i], x[i] + step)
        for _ in range(2):
            build.call(Note(), x=y, out=y, turn=turn, next_turn=turn)
    compiled = sdflow.compile(optimize(build.finish(), target), target=target)
    seen.clear()
    for _ in range(3):
        compiled(np.array([1.0, 2.0]))
    assert seen == [[1, 2], [-1, -2], [2, 3], [-2, -3]] * 3


def test_python_runs_when_a_c_function_declines():
    seen.clear()
    assert sdflow.compile(reversal(), target="cpu")(np.arange(3.0)).tolist() == [2, 1, 0]
    assert seen == [42]


def test_export_refuses_a_node_without_an_expansion(tmp_path):
    with pytest.raises(Unsupported, match="Reverse has no expansion"):
        sdflow.export(reversal(), tmp_path / "reversal.cpp")


def test_code_is_not_reused_after_a_node_was_edited(tmp_path, monkeypatch):
    source = Path(own_library_node.__file__).read_text()
    monkeypatch.setitem(LIBRARY, "Smooth", own_library_node.Smooth)
    digests = set()
    for at, text in enumerate([source, source, source.replace("level + x[i, k]", "level - x[i, k]")]):
        (tmp_path / f"edited_{at}.py").write_text(text)
        monkeypatch.syspath_prepend(tmp_path)
        digests.add(fingerprint(importlib.import_module(f"edited_{at}").smoothing(0.5)))
    assert len(digests) == 2
