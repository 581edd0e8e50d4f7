"""Random sequences of accepted transformations. For a long run: python -m tests.transformations.sequences 0 5000"""

import argparse
import random
import traceback
from contextlib import suppress
from dataclasses import replace

import numpy as np

import sdflow
from sdflow.api.compile import uses_gpu
from sdflow.errors import Refused, SdflowError
from sdflow.ir import Map, Schedule, Storage, Symbol
from sdflow.transformations import (
    Differentiate,
    Distribute,
    GpuOffload,
    Recipe,
    SetSchedule,
    catalog,
    optimize,
    together,
)
from tests.support import assert_matches
from tests.transformations import kernels
from tests.transformations.programs import PROGRAMS

EXTENTS = (0, 1, 2, 3, 5, 5, 7, 8, 8, 9)
HINTS = (3, 40, 300, 1000)
STEPS, ATTEMPTS = 10, 100
HANDWRITTEN = (
    kernels.backwards,
    kernels.transpose,
    kernels.stencil,
    kernels.normalize,
    kernels.columns,
    kernels.atax,
    kernels.triangle,
    kernels.histogram,
    kernels.row_sums,
)


def names_in(graph):
    return [axis.name for node in graph.all(Map) for axis in node.params] or [""]


def tensors_in(graph):
    return sorted({name for node in (graph, *graph.all(Map)) for name in node.tensors})


PARAMETERS = {
    "index": lambda rng, graph: rng.choice(names_in(graph)),
    "tensor": lambda rng, graph: rng.choice(tensors_in(graph)),
    "align": lambda rng, graph: rng.choice([None, *tensors_in(graph)]),
    "size": lambda rng, graph: rng.choice([1, 2, 3, 4, *(f"max(1, {name} // 2)" for name in graph.symbols)]),
    "sizes": lambda rng, graph: [rng.randint(1, 4) for _ in range(rng.randint(1, 2))],
    "pieces": lambda rng, graph: rng.choice([None, 2, 3]),
    "interleaved": lambda rng, graph: rng.random() < 0.5,
    "width": lambda rng, graph: rng.choice([2, 4]),
    "factor": lambda rng, graph: rng.choice([2, 3]),
    "count": lambda rng, graph: rng.randint(0, 2),
    "pad": lambda rng, graph: rng.randint(0, 1),
    "schedule": lambda rng, graph: rng.choice([s for s in Schedule if s != Schedule.MPI_RANK]),
    "storage": lambda rng, graph: rng.choice(list(Storage)),
    "indexed_by": lambda rng, graph: rng.choice(["box", "sweep"]),
    "expansion": lambda rng, graph: rng.choice(["in_order", "update"]),
    "assumption": lambda rng, graph: f"{rng.choice(list(graph.symbols) or ['0'])} <= 16",
}
"""How to draw a parameter of each name. Others, and some of these each time, keep their defaults."""


def random_step(rng, graph):
    ours = [kind for kind in catalog().values() if kind.__module__.startswith("sdflow.")]
    kind = rng.choice(ours)
    if kind in (Differentiate, Distribute):  # The graph would then take and return other things.
        return
    drawn = [name for name in kind.__dataclass_fields__ if name in PARAMETERS and rng.random() < 0.7]
    try:
        step = kind(**{name: PARAMETERS[name](rng, graph) for name in drawn})
    except SdflowError:  # Parameters of one name differ in type from step to step.
        return
    if sites := list(step.sites(graph)):
        step.apply(graph, rng.choice(sites))


def spread_over_blocks(rng, graph):
    """Single steps seldom reach a kernel with threads that work together."""
    if nests := [node for node in graph.all(Map) if node.inner_maps() and not node.enclosing(Map)]:
        outer = rng.choice(nests)
        with together(graph):
            SetSchedule("gpu_block").apply(graph, outer)
            for inner in outer.inner_maps():
                SetSchedule("gpu_thread").apply(graph, inner)


def plan_for_other_sizes(rng, graph, target):
    """Plans leave tiles, lanes and remainders to go on from. They follow hints, and must be right for any size."""
    real = graph.symbols
    graph.symbols = {name: replace(symbol, hint=rng.choice(HINTS)) for name, symbol in real.items()}
    with suppress(Refused):
        optimize(graph, target)
    graph.symbols = {**graph.symbols, **real}  # Specialize goes by the hints.


def transform(rng, graph, offload):
    """Every accepted step must leave a valid graph, and every refused one the same graph."""
    enough = len(graph.history) + STEPS
    moves = [random_step] * 30 + [spread_over_blocks, lambda rng, graph: GpuOffload().apply(graph)] * offload
    for _ in range(ATTEMPTS):
        before, length = str(graph), len(graph.history)
        with suppress(Refused):
            rng.choice(moves)(rng, graph)
        if len(graph.history) == length:
            assert str(graph) == before
            continue
        sdflow.validate(graph)
        if len(graph.history) >= enough:
            return


def numpy_case(rng, function):
    m, n, seed = rng.choice(EXTENTS), rng.choice(EXTENTS), rng.randrange(1 << 32)

    def arguments():
        values = np.random.default_rng(seed)
        return [values.normal(size=shape) for shape in ((m, n), (m, n), (n,))]

    expected = arguments()
    return sdflow.program(function).to_graph(*arguments()), arguments, [function(*expected), expected]


def handwritten_case(rng, make):
    graph, sizes = make(), {"M": rng.choice(EXTENTS), "N": rng.choice(EXTENTS)}
    graph.symbols = {name: Symbol(size) for name, size in sizes.items()}
    return graph, lambda: list(kernels.arguments(graph, sizes).values()), [None, kernels.outcome(graph, sizes)]


def check_sequence(seed, native=True):
    """Returns the names of the steps. With `native`, the graph also runs on the CPU or the emulator."""
    rng = random.Random(seed)
    source = rng.choice([*PROGRAMS, *HANDWRITTEN])
    graph, arguments, expected = (numpy_case if source in PROGRAMS else handwritten_case)(rng, source)
    target = "interpreter"
    try:
        if seed % 5 == 3:
            plan_for_other_sizes(rng, graph, "cuda" if seed % 2 else "cpu")
        transform(rng, graph, offload=seed % 2)
        on_gpu = uses_gpu(graph) or (seed % 2 and not GpuOffload().check(graph, graph))
        for target in ["interpreter", *(["emulator" if on_gpu else "cpu"] * native)]:
            actual = arguments()
            assert_matches([sdflow.compile(graph, target)(*actual), actual], expected, length=100)
    except Exception as error:
        error.add_note(f"Seed {seed}, {source.__name__} {graph.hints} on {target}:\n{Recipe.of(graph)}\n{graph}")
        raise
    return [record.transformation for record in graph.history]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=int)
    parser.add_argument("stop", type=int)
    parser.add_argument("--interpreter-only", action="store_true")
    options, failures = parser.parse_args(), 0
    for seed in range(options.start, options.stop):
        try:
            check_sequence(seed, native=not options.interpreter_only)
        except Exception as error:
            failures += 1
            print(f"=== {seed}", "".join(traceback.format_exception(error, limit=-6)), sep="\n", flush=True)
        if (seed + 1) % 100 == 0 or seed + 1 == options.stop:
            print(f"{failures} of {seed + 1 - options.start} sequences failed.", flush=True)
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
