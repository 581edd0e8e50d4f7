"""How long a user waits for a first result, and how that grows with the program.

    python -m benchmarks.compile_time [NAME ...] [--target emulator]

Each row is a new process with an empty cache. Times are by the wall clock, and leave out importing. "All" also
holds validating, generating code and compiling it. Memory is by how much the process grew, without the C++ compiler.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from unittest import mock

import numpy as np

import sdflow
from benchmarks.large_programs import FAMILIES, FIRST_RESULTS
from sdflow.transformations.auto import pipeline


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def first_call(function, arguments, target):
    """Seconds to trace, to optimise and in all, and the megabytes by which the process grew."""
    expected, program = function(*deepcopy(arguments)), sdflow.program(function, target=target)
    optimising, run_stages = [], pipeline.run_stages

    def timed_stages(table, job):
        optimising.extend(run_stages(table, job).values())

    memory, start = peak_megabytes(), time.perf_counter()
    program.resolve(arguments, {})
    tracing = time.perf_counter() - start
    with mock.patch.object(pipeline, "run_stages", timed_stages):
        result = program(*arguments)
    seconds = time.perf_counter() - start
    if expected is not None:
        np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-3)
    return tracing, sum(optimising), seconds, peak_megabytes() - memory


def measure(name, size, target):
    with tempfile.TemporaryDirectory() as folder:
        if size is not None:
            return first_call(*FAMILIES[name][0](folder, size), target)
        function, make = FIRST_RESULTS[name]
        return first_call(function, make(np.random.default_rng(0)), target)


def in_new_process(name, size, target):
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, SDFLOW_CACHE=cache),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return pool.submit(measure, name, size, target).result()


def show(label, figures, unit=""):
    print(f"{label:28}" + "".join(f"{figure:>{11 - len(unit)}.2f}{unit}" for figure in figures), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=[*FIRST_RESULTS, *FAMILIES])
    parser.add_argument("--target", default="cpu")
    options = parser.parse_args()
    print(f"{'':28}" + "".join(f"{heading:>11}" for heading in ("trace s", "optimise s", "all s", "memory MB")))
    for name in options.names:
        if name in FIRST_RESULTS:
            show(name, in_new_process(name, None, options.target))
            continue
        rows = []
        for size in FAMILIES[name][1]:
            rows.append(in_new_process(name, size, options.target))
            show(f"{name}, {size}", rows[-1])
        show("    growth", [large / max(small, 1e-3) for small, large in zip(*rows, strict=True)], "x")


if __name__ == "__main__":
    main()
