"""Equal nests share their code, and a large program is compiled in pieces."""

import numpy as np
import pytest

import sdflow
from sdflow.ir import Aligned, Device, GraphBuilder
from tests.support import NATIVE_TARGETS, assert_matches


def distinct_nests(compiled):
    return compiled.source.count("__global__") or compiled.source.count("noinline")


@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_nests_that_differ_in_tensors_and_offsets_are_compiled_once(target):
    build, storage = GraphBuilder(), "host" if target == "cpu" else "gpu_global"
    outer, inner = ("cpu_thread", "vector") if target == "cpu" else ("gpu_thread", "vector")
    x, y = (build.argument(name, np.float32, 5, 40, storage=storage) for name in "xy")
    scales = [build.argument(name, np.float32) for name in "ab"]
    calls = [(x, 4, scales[0]), (y, 8, scales[1]), (x, 32, scales[1]), (y, 5, scales[0])]
    sums = [build.tensor("s", np.float32, 5, storage=storage) for _ in calls]
    for out, (source, start, scale) in zip(sums, calls, strict=True):
        with build.map(outer, i=5) as i:
            total = build.register("total", np.float32, 0)
            with build.map(inner, j=8) as j:
                build.assign(total, source[i, start + j] * scale[()], "add")
            build.assign(out[i], total)
    graph = build.finish(*sums)
    graph.assume(Aligned("x", 16), Aligned("y", 16))
    compiled = sdflow.compile(graph, target=target)
    assert distinct_nests(compiled) == (1 if target == "cpu" else 2)  # A kernel's wide loads cannot start at 5.
    assert len({update.steps for kernel in sdflow.explain(compiled).kernels for update in kernel.updates}) == 1
    values = dict(
        zip("xyab", [*np.random.default_rng(0).random((2, 5, 40), np.float32), *np.float32([2, 3])], strict=True)
    )
    expected = [values[t.name][:, at : at + 8].sum(axis=1, dtype=float) * values[s.name] for t, at, s in calls]
    assert_matches(compiled(**values), expected, 8)


def gathers(a, b, i, j):
    first = a[i] * 2
    second = b[j] * 2
    return first, second


@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_an_error_names_its_own_line(target):
    a, i = np.arange(5.0), np.arange(5)
    with pytest.raises(IndexError, match="second = "):
        sdflow.program(gathers, target=target)(a, a + 1, i, i + 1)


def test_what_is_known_at_one_nest_is_not_assumed_at_another():
    build = GraphBuilder()
    n = build.symbol("N", nonnegative=False)
    results = [build.argument(name, np.int64, 4) for name in "xy"]

    def divide(out):
        with build.map("sequential", i=4) as i:
            build.assign(out[i], (i + n) // 3)

    with build.if_(sdflow.ir.scalar(n) >= 0):
        divide(results[0])
    divide(results[1])
    x, y = np.zeros((2, 4), np.int64)
    sdflow.compile(build.finish(), target="cpu")(x, y, N=-5)
    assert y.tolist() == [(i - 5) // 3 for i in range(4)]


def test_a_large_program_is_compiled_in_pieces():
    build = GraphBuilder()
    x, total = build.argument("x", np.int64, 80), build.tensor("total", np.int64)
    build.assign(total[()], 0)
    for length in range(1, 76):
        with build.map("sequential", i=length) as i:
            build.assign(total[()], x[i], "add")
    compiled = sdflow.compile(build.finish(total, device=Device(cpu_threads=2)), target="cpu")
    assert compiled.module.pieces == 2
    assert compiled(np.arange(80)) == sum(sum(range(length)) for length in range(1, 76))
