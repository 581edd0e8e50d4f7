"""Trials with damaged input. Each takes a seed, and raises if sdflow does anything but work or refuse.

`python -m tests.fuzzing.trials NAME SECONDS [FIRST_SEED]` runs one for a while, under a memory cap.
"""

import contextlib
import functools
import gzip
import os
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import sdflow
from sdflow import ir
from sdflow.analysis import problems
from sdflow.analysis.validation.stages import UNCHECKABLE
from sdflow.api.compile import uses_gpu
from sdflow.api.inputs import random_inputs, random_sizes
from sdflow.files import dumps, loads, read_text
from sdflow.files.pictures import picture
from sdflow.ir.parsing import parse_scalar
from sdflow.symbolic import parse
from sdflow.transformations import optimize
from tests.files.graphs import GRAPHS
from tests.frontend.dace import recorded
from tests.fuzzing.mutations import expression, mutated, reworded, scrambled

BAD_DATA = (sdflow.SdflowError, IndexError, ValueError, MemoryError, OverflowError, ZeroDivisionError)
LARGEST_SIZE = 10_000
PATIENCE = 2


@functools.cache
def dace_text(name):
    return read_text(recorded.FOLDER / name)


@functools.cache
def own_text(name, target):
    graph = GRAPHS[name]() if name in GRAPHS else recorded.load(name)
    if target and not problems(graph):
        graph.symbols = {name: ir.Symbol(300, symbol.nonnegative) for name, symbol in graph.symbols.items()}
        optimize(graph, target)
    return dumps(graph)


def some_own_text(rng, variety):
    return own_text(rng.choice([*GRAPHS, *recorded.FILES[::5]][:variety]), rng.choice([None, "cpu", "cuda"]))


def opened(data):
    """The graph in a file with these bytes, or None if it is refused."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore", category=UserWarning):
        path = Path(folder, "graph")
        path.write_bytes(data)
        try:
            return sdflow.load(path)
        except sdflow.SdflowError:
            return None


def damaged(text, rng):
    if rng.random() < 0.9:
        return mutated(text, rng).encode()
    return scrambled(rng.choice([bytes, gzip.compress])(text.encode()), rng)


def use(graph, rng):
    """Whatever loads can be checked, shown and saved."""
    if graph is None:
        return "refused"
    found = problems(graph)
    assert not any(UNCHECKABLE in problem.reason for problem in found), found
    str(graph)
    if rng.random() < 0.1:
        picture(graph, rng.choice(["svg", "dot"]))
    text = dumps(graph)
    assert dumps(loads(text)) == text
    return "invalid" if found else "valid"


def sdflow_files(seed, variety=None):
    rng = random.Random(seed)
    return use(opened(damaged(some_own_text(rng, variety), rng)), rng)


def sdfg_files(seed):
    rng = random.Random(seed)
    return use(opened(damaged(dace_text(rng.choice(recorded.FILES)), rng)), rng)


def expressions(seed):
    """What is read prints as a text that is read as the same."""
    rng = random.Random(seed)
    text = expression(rng, depth=rng.randrange(5))
    text = rng.choice([text, reworded(text, rng), scrambled(text.encode(), rng).decode(errors="surrogateescape")])
    outcome, floats = "refused", np.dtype("float32")
    for read in (parse.parse_expr, parse.parse_range, parse.parse_subset, parse.parse_condition):
        try:
            value = read(text)
        except sdflow.SdflowError:
            continue
        assert str(read(str(value))) == str(value)
        outcome = "read"
    with contextlib.suppress(sdflow.SdflowError):
        str(parse_scalar(text, {"a": floats}, {"x": ir.Tensor("x", floats, (parse.parse_expr("N"),))}))
        outcome = "read"
    return outcome


def interpreted_graphs(seed, variety=None):
    return _run(seed, variety, lambda graph: "interpreter")


def compiled_graphs(seed, variety=None):
    return _run(seed, variety, lambda graph: "emulator" if uses_gpu(graph) else "cpu")


def _run(seed, variety, target_for):
    """Mutate until a valid graph does something new, and run that in a process of its own."""
    rng = random.Random(seed)
    text = some_own_text(rng, variety)
    before = str(loads(text))
    graphs = (opened(mutated(text, rng).encode()) for _ in range(60))
    graph = next((graph for graph in graphs if graph and str(graph) != before and not problems(graph)), None)
    try:
        if graph is None or max(map(abs, random_sizes(graph).values()), default=0) > LARGEST_SIZE:
            return "skipped"
        compiled = sdflow.compile(graph, target_for(graph))
    except sdflow.SdflowError as error:
        assert "error:" not in str(error), "The generated code does not build."
        return "refused"
    if not (child := os.fork()):
        os._exit(_call(compiled, graph))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 2, -signal.SIGPROF), f"The run ended with {status}:\n{graph}"
    return {0: "ran", 2: "raised"}.get(status, "endless")


def _call(compiled, graph):
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, PATIENCE)
    try:
        with np.errstate(all="ignore"):
            compiled(**random_inputs(graph))
    except BAD_DATA as error:
        # The interpreter checks every access. One that only it catches is a crash elsewhere.
        if "is outside the shape" not in str(error):
            return 2
        traceback.print_exc()
    except BaseException:
        traceback.print_exc()
    else:
        return 0
    return 1


TRIALS = {
    trial.__name__: trial for trial in (sdflow_files, sdfg_files, expressions, interpreted_graphs, compiled_graphs)
}


class TooSlow(BaseException):
    pass


def main(name, seconds, seed=0):
    def give_up(*_):
        raise TooSlow

    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    signal.signal(signal.SIGPROF, give_up)
    outcomes, seed, end = Counter(), int(seed), time.monotonic() + float(seconds)
    while time.monotonic() < end:
        signal.setitimer(signal.ITIMER_PROF, 5 * PATIENCE)
        try:
            outcome = TRIALS[name](seed)
        except (Exception, TooSlow) as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            outcome = f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
            if outcomes[outcome] < 3:
                print(f"seed {seed}: {outcome}: {str(error)[:1500]}", flush=True)
        outcomes[outcome] += 1
        seed += 1
    print(dict(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
