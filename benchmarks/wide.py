"""A program for each family of features, small and large, beside JAX and NumPy or CuPy, with our results checked.

Several processes compile and check their shares of the rows at once. Then they take turns to time them.
A time is the least wall time of a call that is waited for.
"""

import argparse
import contextlib
import fnmatch
import multiprocessing
import os
import statistics
import time
import warnings
from functools import partial

import numpy as np

import sdflow
from benchmarks.wide_neighbours import NEIGHBOURS
from benchmarks.wide_programs import WIDE
from sdflow.runtime.tolerance import mismatch

PROGRAMS = WIDE | NEIGHBOURS
MILLIONS = {"cpu": {"small": 0.01, "large": 4}, "cuda": {"small": 0.01, "large": 32}}
ROUNDS, SECONDS_A_ROUND = 2, 0.01
HOPELESS = 3
"""A library that is this many times slower than the best peer is timed only once, unless it is quick."""


def respelled(function, module):
    """The function with another module in place of NumPy."""
    return type(function)(function.__code__, {**function.__globals__, "np": module})


def with_jax(function, inputs):
    """Compiled, unless sizes depend on data."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax
    import jax.numpy as jnp

    class Spelling:
        def __getattr__(self, name):
            return getattr(jnp, name)

        ascontiguousarray = staticmethod(jnp.asarray)
        argsort = staticmethod(lambda x, axis=-1, kind=None: jnp.argsort(x, axis, stable=True))

    jax.config.update("jax_enable_x64", True)
    eager, arrays = respelled(function, Spelling()), [jnp.asarray(x) for x in inputs]
    compiled = jax.jit(eager)
    try:
        compiled(*arrays)
    except (jax.errors.ConcretizationTypeError, jax.errors.NonConcreteBooleanIndexError):
        compiled = eager
    return lambda: jax.block_until_ready(compiled(*arrays))


def waited_for(function, arrays, device):
    function(*arrays)
    device.synchronize()


def is_right(actual, function, inputs):
    """Against NumPy in higher precision, on the scale of the largest expected value."""
    wide = np.longdouble if function.__name__.startswith("running") else np.float64  # NumPy adds these one by one
    expected = function(*(x.astype(np.result_type(x, wide)) if x.dtype.kind in "fc" else x for x in inputs))
    pairs = zip(actual, expected, strict=True) if isinstance(expected, tuple) else [(actual, expected)]
    length = max(x.size for x in inputs)
    return not any(
        mismatch(ours.get() if hasattr(ours, "get") else ours, right, length, np.max(np.abs(right), initial=0))
        for ours, right in pairs
    )


def prepare(name, size, options):
    """The calls to time, by library, and whether ours is right."""
    function, make = PROGRAMS[name]
    inputs = arrays = make(np.random.default_rng(0), MILLIONS[options.target][size])
    program = sdflow.program(function, target=options.target)
    calls = {"sdflow": partial(program, *inputs), "NumPy": partial(function, *inputs)}
    if options.target == "cuda":
        import cupy

        arrays = [cupy.asarray(x) for x in inputs]
        functions = {"sdflow": program, "CuPy": respelled(function, cupy)}
        calls = {library: partial(waited_for, each, arrays, cupy.cuda.Device()) for library, each in functions.items()}
    right = is_right(program(*arrays), function, inputs)
    if not options.no_jax:
        with contextlib.suppress(ImportError):
            calls["JAX"] = with_jax(function, inputs)
    for call in calls.values():
        call()
    return calls, right


def until_quiet():
    """A library's threads go on spinning for a while after a call, and would take the cores from the next one."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.003)
        if time.process_time() - before < 0.001:
            return


def least_seconds(call):
    until_quiet()
    least, end = np.inf, time.perf_counter() + SECONDS_A_ROUND
    while (start := time.perf_counter()) < end or least == np.inf:
        call()
        least = min(least, time.perf_counter() - start)
    return least


def least_times(calls):
    times = {library: least_seconds(call) for library, call in calls.items()}
    best = min(seconds for library, seconds in times.items() if library != "sdflow")
    worth_it = max(HOPELESS * best, 2 * SECONDS_A_ROUND)
    for library in [library for library in calls if times[library] < worth_it] * ROUNDS:
        times[library] = min(times[library], least_seconds(calls[library]))
    return times


def work(rows, options, all_ready, turn, ratios):
    warnings.simplefilter("ignore")
    ready = []
    for name, size in iter(rows.get, None):
        try:
            ready.append((name, size, *prepare(name, size, options)))
        except Exception as error:  # the other rows are still worth their time
            print(f"| {name} | {size} | FAILED: {error!r:.300} |", flush=True)
            ratios.put(None)
    all_ready.wait()
    with turn:
        for name, size, calls, right in ready:
            ours, *peers = least_times(calls).values()
            cells = [f"{1e6 * seconds:,.1f}" for seconds in (ours, *peers)] + [""] * (2 - len(peers))
            print(f"| {name}{'' if right else ' WRONG'} | {size} | {' | '.join(cells)} | {min(peers) / ours:.2f} |")
            ratios.put(min(peers) / ours if right else None)
        print(end="", flush=True)
    all_ready.wait()  # a process that ends disturbs the one that times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", default=["*"], help="names, or patterns such as 'sort*'")
    parser.add_argument("--target", choices=MILLIONS, default="cpu")
    parser.add_argument("--sizes", nargs="+", choices=MILLIONS["cpu"], default=list(MILLIONS["cpu"]))
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--no-jax", action="store_true")
    options = parser.parse_args()
    if options.target == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    names = [name for name in PROGRAMS if any(fnmatch.fnmatch(name, pattern) for pattern in options.programs)]
    wanted = [(name, size) for size in reversed(options.sizes) for name in names]
    if not wanted:
        parser.error(f"no program matches; there are {', '.join(PROGRAMS)}")
    count, context = min(options.processes, len(wanted)), multiprocessing.get_context("spawn")
    rows, ratios = context.Queue(), context.Queue()
    for row in [*wanted, *[None] * count]:
        rows.put(row)
    peer = "CuPy" if options.target == "cuda" else "NumPy"
    print(
        f"| Program | Size | sdflow, µs | {peer} | JAX | fastest peer / ours |\n|---|---|--:|--:|--:|--:|", flush=True
    )
    shared = rows, options, context.Barrier(count), context.Lock(), ratios
    workers = [context.Process(target=work, args=shared, daemon=True) for _ in range(count)]
    for worker in workers:
        worker.start()
    found = [ratios.get() for _ in wanted]
    for worker in workers:
        worker.join()
    if right := list(filter(None, found)):
        print(f"\nGeometric mean {statistics.geometric_mean(right):.2f}, least {min(right):.2f}.")
    raise SystemExit(None in found)


if __name__ == "__main__":
    main()
