"""Graphs for the tests of files, pictures and the editor. `python -m tests.files.graphs` writes them as fixtures."""

from pathlib import Path

import numpy as np

from sdflow import ir
from sdflow.errors import Location
from sdflow.files import write_graph
from sdflow.ir.combiner import argmax, plain
from sdflow.symbolic import Range, at_least, expr, sym

FIXTURES = Path(__file__).parent / "format1"
FLOAT32 = np.dtype("float32")
SOURCE = "def row_max(x):\n    for i in sdflow.map[0:M]:\n        y[i] = x[i].max()\n    return y\n"


def nested_row_max():
    build = ir.GraphBuilder("row_max", Location("rows.py", 2, 4, 28, SOURCE.split("\n")[1]))
    m, n = build.symbol("M", 6), build.symbol("N", 9)
    x, y = build.argument("x", "float32", m, n), build.tensor("y", "float32", m)
    with build.map(i=m) as i:
        build.location = Location("rows.py", 3, 15, 25, SOURCE.split("\n")[2])
        build.call(ir.Reduce(plain("maximum", FLOAT32), (0,)), x=x.part(i, Range.of(n)), out=y.part(i))
    return build.finish(y, sources={"rows.py": SOURCE})


def extreme_numbers():
    build = ir.GraphBuilder("extremes")
    values = {
        "float64": [np.inf, -np.inf, np.nan, -0.0, 5e-324, 0.1],
        "float16": [65504, -0.0],
        "int64": [-(2**63), 2**63 - 1],
        "uint64": [2**64 - 1],
        "complex128": [complex(-0.0, np.inf), complex(np.nan, -0.0)],
        "bool": [True, False],
    }
    results = [build.tensor(f"as_{name}", name, len(numbers)) for name, numbers in values.items()]
    for result, numbers in zip(results, values.values(), strict=True):
        for position, number in enumerate(numbers):
            build.assign(result[position], number)
    return build.finish(*results)


def control_flow():
    """Counts the positive entries before the first one above 2, and gathers."""
    build = ir.GraphBuilder("control")
    n = build.symbol("N", 9)
    x = build.argument("x", "float32", n)
    order = build.argument("order", "int64", n, facts=ir.IndexFacts(Range.of(n)))
    count, picked = build.tensor("count", "int64"), build.tensor("picked", "float32", n)
    build.assign(count[()], 0)
    with build.region("search"), build.loop(k=n) as k:
        with build.if_(x[k] > 2):
            build.add(ir.Exit("search"))
        with build.if_(x[k] <= 0):
            build.add(ir.Continue())
        with build.else_():
            build.assign(count[()], count[()] + 1)
    with build.if_(count[()] < 0):
        build.add(ir.Raise("ValueError", 'a "negative" <count>'))
    with build.map(i=n) as i:
        build.assign(picked[i], x[build.bind("j", order[i], n)] * 2)
    return build.finish(ir.Result("count", "scalar"), picked, assumptions=(at_least(n, 1),))


def scheduled_argmax():
    build = ir.GraphBuilder("row_argmax")
    m, n = build.symbol("M", 6), build.symbol("N", 9)
    x = build.argument("x", "float32", m, n, storage="gpu_global")
    y = build.tensor("y", "int64", m, storage="gpu_global")
    best = argmax(FLOAT32)
    with build.map("gpu_block", i=m) as i:
        state = build.register("best", best.dtype, best.identity)
        split = ir.Split(ir.Axis("j", Range.of(n)), "k", "t", expr(32))
        with (
            build.map("gpu_thread", t=32),
            build.inside(ir.Map((ir.Axis("k", Range.of((n + 31) // 32)),), (split,), (), ir.Schedule.SEQUENTIAL)),
        ):
            build.assign(state, best.lifted(x[i, sym("j")], ir.scalar(sym("j"))), best)
        build.assign(y[i], best.finished(state))
    step = ir.Record("SplitMap", {"size": 32, "index": "j"}, 7, "map j in 0:N", (8, 9))
    return build.finish(y, assumptions=(ir.Aligned("x", 16),), history=(step,), notes={"about": "one\ntwo"})


def free_cycle():
    """Halves a number until it is below one, with bare transitions."""
    build = ir.GraphBuilder("halve")
    x = build.argument("x", "float64", 1)
    graph = build.finish()
    start, halve, end = ir.State(), ir.State.of([ir.Assign(x.part(0), x[0] / 2)]), ir.State()
    jumps = (ir.Transition(start, halve, x[0] >= 1), ir.Transition(start, end), ir.Transition(halve, start))
    graph.body = ir.StateGraph((start, halve, end), jumps)
    return graph


def mid_edit():
    """Undeclared names, loose ports and a cycle."""
    graph = ir.Graph("unfinished")
    ghost, tasklet = ir.Access("no such tensor"), ir.Tasklet(ir.Port("in0", FLOAT32) + ir.Port("in1", FLOAT32))
    edges = ir.Edge(ghost, tasklet, ir.Memlet("other"), "in7"), ir.Edge(tasklet, ghost), ir.Edge(ghost, ghost)
    graph.body.blocks[0].add(ghost, tasklet, ir.MatMul(), ir.Map(), *edges)
    return graph


GRAPHS = {
    make.__name__: make
    for make in (nested_row_max, extreme_numbers, control_flow, scheduled_argmax, free_cycle, mid_edit)
}

if __name__ == "__main__":
    for name, make in GRAPHS.items():
        write_graph(make(), FIXTURES / f"{name}.sdflow")
    write_graph(nested_row_max(), FIXTURES / "nested_row_max.sdflow.gz")
