"""For each kind of update on each target, `explain` says what the code does, and the code gives NumPy's values."""

import re

import numpy as np
import pytest

import sdflow
from sdflow.ir import GraphBuilder, IndexFacts
from sdflow.lowering import lower
from sdflow.symbolic import Range
from tests.support import CUDA, assert_matches

ON_CPU = {
    "register": r"s_total\w* =",
    "compensated": r"sd::isfinite",
    "lanes": r"sd::exchange",
    "partials": r"sd::Partials",
    "runs": r"s_run",
    "atomic": r"sd::atomically",
}
ON_GPU = {
    "register": r"float s_of_thread",
    "compensated": r"sd::Carried",
    "shuffles": r"sd::all_reduce",
    "shared": r"sd::shared_at<float>",
    "cluster": r"cluster\.all_reduce",
    "last_block": r"sd::gather_to",
    "runs": r"sd::Run<",
    "atomic": r"::atomic\(&|sd::Run<",
}
ROWS = 4

# The schedules of i and j, the columns, the size of s and the subscript that x[i, j] is added at; then the steps.
KINDS = [
    ("cpu", "sequential", "sequential", 8, 32, "own", ""),
    ("cpu", "cpu_thread", "sequential", 8, 4, "i", "register"),
    ("cpu", "cpu_thread", "sequential", 5000, 4, "i", "register compensated"),
    ("cpu", "cpu_thread", "vector", 8, 4, "i", "register lanes"),
    ("cpu", "cpu_thread", "vector", 8, 8, "j", "register partials"),
    ("cpu", "sequential", "cpu_thread", 5000, 1, "0", "register compensated partials"),
    ("cpu", "cpu_thread", "sequential", 64, 10, "data", "partials"),
    ("cpu", "cpu_thread", "sequential", 64, 1 << 17, "data", "atomic"),
    ("cpu", "cpu_thread", "sequential", 64, 1 << 17, "sorted", "runs atomic"),
    ("gpu", "gpu_block", "gpu_thread", 8, 32, "own", ""),
    ("gpu", "gpu_thread", "sequential", 8, 4, "i", "register"),
    ("gpu", "gpu_thread", "sequential", 5000, 4, "i", "register compensated"),
    ("gpu", "gpu_block", "gpu_thread", 32, 4, "i", "register shuffles"),
    ("gpu", "gpu_block", "gpu_thread", 64, 4, "i", "register shuffles shared"),
    ("gpu", "gpu_block", "gpu_thread", 64, 1, "0", "register shuffles shared last_block"),
    ("gpu", "gpu_cluster", "gpu_block", 4, 4, "i", "cluster"),
    ("gpu", "gpu_block", "gpu_thread", 64, 1 << 17, "data", "atomic"),
    ("gpu", "gpu_block", "gpu_thread", 64, 1 << 17, "sorted", "runs atomic"),
]
CASES = [kind for kind in KINDS if kind[0] == "cpu"]
CASES += [("emulator", *kind[1:]) for kind in KINDS if kind[0] == "gpu"]
CASES += [pytest.param("cuda", *kind[1:], marks=CUDA.marks) for kind in KINDS if kind[0] == "gpu"]


def scatter(target, outer, inner, columns, size, subscript):
    build, storage = GraphBuilder(), "host" if target == "cpu" else "gpu_global"
    x = build.argument("x", np.float32, ROWS, columns, storage=storage)
    facts = IndexFacts(within=Range.of(size), sorted=subscript == "sorted")
    at = build.argument("at", np.int64, ROWS * columns, storage=storage, facts=facts)
    s = build.argument("s", np.float32, size, storage=storage)
    with build.map(outer, i=ROWS) as i, build.map(inner, j=columns) as j:
        index = {"own": i * columns + j, "i": i, "j": j, "0": 0}.get(subscript)
        build.assign(s[build.bind("k", at[i * columns + j]) if index is None else index], x[i, j], "add")
    return build.finish()


@pytest.mark.parametrize(("target", "outer", "inner", "columns", "size", "subscript", "steps"), CASES)
def test_explain_and_the_code_agree(target, outer, inner, columns, size, subscript, steps):
    compiled = sdflow.compile(scatter(target, outer, inner, columns, size, subscript), target=target)
    (update,) = sdflow.explain(compiled).kernels[0].updates
    assert update.steps == tuple(steps.split())
    signs = ON_CPU if target == "cpu" else ON_GPU
    in_code = {step for step, sign in signs.items() if re.search(sign, compiled.source)}
    assert in_code - {"shared" * ("cluster" in steps)} == set(update.steps)
    assert update.reproducible == ("atomic" not in in_code)

    rng, (i, j) = np.random.default_rng(0), np.indices((ROWS, columns))
    x, at = rng.random((ROWS, columns), np.float32), np.sort(rng.integers(0, min(size, 50), ROWS * columns))
    actual, expected = np.zeros(size, np.float32), np.zeros(size)
    np.add.at(expected, {"own": i * columns + j, "i": i, "j": j, "0": 0 * i}.get(subscript, at.reshape(x.shape)), x)
    compiled(x, at, actual)
    assert_matches(actual, expected, x.size)


def test_two_combiners_on_different_elements_both_keep_a_fixed_order():
    build = GraphBuilder()
    x, s = build.argument("x", np.float32, 100_000), build.argument("s", np.float32, 2)
    with build.map("cpu_thread", i=100_000) as i:
        build.assign(s[0], x[i], "add")
        build.assign(s[1], x[i], "maximum")
    compiled = sdflow.compile(build.finish(), target="cpu")
    assert all("fixed order" in update.method for update in sdflow.explain(compiled).kernels[0].updates)
    assert "atomic" not in compiled.source
    values, results = np.random.default_rng(0).random(100_000, np.float32), np.zeros((8, 2), np.float32)
    for result in results:
        compiled(values, result)
    assert (results == results[0]).all()
    assert_matches(results[0], np.array([values.sum(dtype=float), values.max()]), values.size)


def test_the_lowered_graph_is_a_copy_that_shows_its_decisions():
    graph = scatter("emulator", "gpu_block", "gpu_thread", 64, 1, "0")
    before = str(graph)
    assert str(lower(graph)).splitlines()[4:] == [
        "    @ each block has partial results for s in registers (1 each)",
        "    @ a kernel of 4 blocks of 64 threads, with 48 bytes of shared memory",
        "    map i in 0:4 [gpu_block]:",
        "        @ each thread has partial results for s in registers (1 each)",
        "        map j in 0:64 [gpu_thread]:",
        "            @ an accumulator in a register, then shuffles, then shared memory, then partials in scratch, "
        "which the last block combines in a fixed order",
        "            s[0] (add)= x[i, j]",
    ]
    assert str(graph) == before == str(lower(graph).copy())
