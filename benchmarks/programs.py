"""The programs of samples/programs: vectorised ones beside NumPy and CuPy, and those with loops beside Numba.

    python -m benchmarks.programs [NAME ...] [--target cuda] [--json FILE]

A time is the least of several calls, each on fresh arguments that are already where the library wants them. A peer
that is not installed is left out. Our results are first compared with those of a peer on the CPU.
"""

import argparse
import importlib.util
import inspect
import json
import math
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np

import sdflow
from samples.programs import SAMPLES
from samples.programs.sample import Loops, Vectorised

MOST_CALLS, SECONDS_PER_TURN = 7, 0.2
PAUSE = 0.12  # Long enough for the threads of OpenBLAS to stop spinning.


def is_installed(name):
    return importlib.util.find_spec(name) is not None


def on_host(arguments):
    return [np.copy(value) if isinstance(value, np.ndarray) else value for value in arguments]


def on_device(arguments):
    import cupy

    placed = [cupy.asarray(value) if isinstance(value, np.ndarray) else value for value in arguments]
    cupy.cuda.runtime.deviceSynchronize()
    return placed


def waited_for(function):
    import cupy

    def call(*arguments):
        result = function(*arguments)
        cupy.cuda.runtime.deviceSynchronize()
        return result

    return call


def with_numba(function):
    import numba.extending

    for name in function.__code__.co_names:
        if inspect.isfunction(helper := function.__globals__.get(name)):
            numba.extending.register_jitable(helper)
    return numba.njit(function)


def with_cupy(function):
    """The same text, with `np` and the module's arrays standing for CuPy's."""
    import cupy

    names = function.__globals__
    swapped = {name: cupy.asarray(value) for name, value in names.items() if isinstance(value, np.ndarray)}

    def call(*arguments):
        with mock.patch.dict(names, swapped, np=cupy):
            return function(*arguments)

    return waited_for(call)


def contenders(sample, target):
    """For each library, what to call and how to place its arguments. The first runs on the CPU."""
    found, ours = {}, sdflow.program(sample.function, target=target)
    if isinstance(sample, Vectorised):
        found["NumPy"] = sample.function, on_host
        if target == "cuda":
            found["CuPy"] = with_cupy(sample.function), on_device
    elif is_installed("numba"):
        found["Numba"] = with_numba(sample.function), on_host
    else:
        found["sdflow, CPU"] = sdflow.program(sample.function, target="cpu"), on_host
    return found | {"sdflow": (waited_for(ours), on_device) if target == "cuda" else (ours, on_host)}


def outcome(function, arguments):
    """All that a call returns or may have changed, as NumPy arrays."""
    result = function(*arguments)
    values = [*(result if isinstance(result, tuple) else [result]), *arguments]
    return [np.asarray(value.get() if hasattr(value, "get") else value) for value in values if value is not None]


def agrees(actual, expected):
    """These programs iterate, which magnifies roundings. The tests hold them to the shared tolerance at small sizes."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape) or actual.dtype.kind not in "fc":
        return actual.dtype == expected.dtype and np.array_equal(actual, expected)
    return np.abs(actual - expected).max() <= np.finfo(actual.dtype).eps ** 0.6 * np.abs(expected).max()


def least_seconds(function, place, arguments):
    best, spent = math.inf, 0
    for _ in range(MOST_CALLS):
        placed = place(arguments)
        start = time.perf_counter()
        function(*placed)
        elapsed = time.perf_counter() - start
        best, spent = min(best, elapsed), spent + elapsed
        if spent > SECONDS_PER_TURN:
            break
    return best


def arguments_of(sample, small):
    return sample.inputs(np.random.default_rng(0), sample.small if small else sample.large)


def first_call(name, target, small):
    """Whether the results are right, and how long ours took to compile. This fills each library's cache on disk."""
    sample, outcomes, unable = SAMPLES[name], [], []
    arguments = arguments_of(sample, small)
    for library, (function, place) in contenders(sample, target).items():
        placed, start = place(arguments), time.perf_counter()
        try:
            outcomes.append(outcome(function, placed))
        except Exception:
            if library != "CuPy":  # which does not take all that NumPy does
                raise
            unable.append(library)
    seconds = time.perf_counter() - start
    right = all(agrees(*pair) for pair in zip(outcomes[-1], outcomes[0], strict=True))
    return {"right": right, "first_call_s": seconds, "unable": unable}


def timings(sample, target, small, unable):
    arguments, times = arguments_of(sample, small), {}
    for library, (function, place) in contenders(sample, target).items():
        if library in unable:
            times[library] = None
            continue
        if library != "NumPy":
            function(*place(arguments))
        time.sleep(PAUSE if target == "cpu" else 0)
        times[library] = 1e3 * least_seconds(function, place, arguments)
    *peers, ours = filter(None, times.values())
    return {"ms": times, "lead": min(peers) / ours}


def table(samples, first_calls, target, small):
    rows = {}
    for sample in samples:
        row = first_calls[sample.name]
        try:
            row |= timings(sample, target, small, row["unable"])
        except Exception as error:
            print(f"{sample.name} FAILED: {error!r}", file=sys.stderr)
            continue
        if not rows:
            print(f"| Program (ms) | {' | '.join(row['ms'])} | fastest peer / sdflow | first call (s) |")
            print("|---|" + "--:|" * (len(row["ms"]) + 2))
        name = sample.name if row["right"] else f"{sample.name} WRONG"
        times = " | ".join(f"{time:.3g}" if time else "fails" for time in row["ms"].values())
        print(f"| {name} | {times} | {row['lead']:.2f} | {row['first_call_s']:.1f} |", flush=True)
        rows[sample.name] = row
    if leads := [row["lead"] for row in rows.values()]:
        print(f"\nGeometric mean {statistics.geometric_mean(leads):.2f}, least {min(leads):.2f}.\n")
    return rows


def compile_all(names, target, small, jobs):
    """The first calls, in other processes. A program that fails is reported and left out."""
    with ProcessPoolExecutor(jobs, mp_context=multiprocessing.get_context("spawn")) as pool:
        futures = {name: pool.submit(first_call, name, target, small) for name in names}
    for name, future in futures.items():
        if error := future.exception():
            print(f"{name} FAILED: {error!r}", file=sys.stderr)
    return {name: future.result() for name, future in futures.items() if not future.exception()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(SAMPLES)}; all by default")
    parser.add_argument("--target", choices=("cpu", "cuda", "emulator"), default="cpu")
    parser.add_argument("--only", choices=("vectorised", "loops"), help="one kind of program")
    parser.add_argument("--small", action="store_true", help="use the sizes of the tests")
    parser.add_argument("--jobs", type=int, help="how many programs compile at once; one a core by default")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in SAMPLES]:
        parser.error(f"there is no program {unknown[0]}")
    kinds = [kind for kind in (Vectorised, Loops) if options.only in (None, kind.__name__.lower())]
    names = [name for name in options.names or SAMPLES if type(SAMPLES[name]) in kinds]
    first_calls, rows = compile_all(names, options.target, options.small, options.jobs), {}
    for kind in kinds:
        samples = [SAMPLES[name] for name in first_calls if isinstance(SAMPLES[name], kind)]
        rows |= table(samples, first_calls, options.target, options.small)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    sys.exit(not all(name in rows and rows[name]["right"] for name in names))


if __name__ == "__main__":
    main()
