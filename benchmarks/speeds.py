"""Measure the speeds in `Device` that the optimiser estimates from, and print them beside the values that it uses.

    python -m benchmarks.speeds [--target cuda]

Each is the growth in a small program's time between two sizes, so the cost of a call drops out. A GPU needs CuPy.
"""

import argparse
import timeit
from contextlib import nullcontext
from functools import partial

import numpy as np

import sdflow
from sdflow.ir import GraphBuilder
from sdflow.runtime.cpu.host import host_device

MEGA = 1 << 20
ARITHMETIC, INSTRUCTIONS, OPERATIONS = 16, 18, 19
"""What `polynomial` counts as: alone, with its load and store, and as `analysis.cost.loops` counts it."""


def seconds_for_each(call, small, large, wait=bool):
    def least(size):
        run = call(size)
        return min(timeit.repeat(lambda: (run(), wait()), number=1, repeat=7))

    return (least(large) - least(small)) / (large - small)


def repeated(body, size, schedule, storage="host", around=None):
    """A graph that does `body(build, x, i)` for each element of x, in each of `trips` trips."""
    build = GraphBuilder()
    x, trips = build.argument("x", "float32", size, storage=storage), build.symbol("trips")
    with build.map(around, block=1) if around else nullcontext(), build.loop(trip=trips):
        with build.map(schedule, i=size) as i:
            body(build, x, i)
        if around:  # Each thread then needs another's result, so that it has to wait at a barrier.
            with build.map(schedule, i=size) as i:
                body(build, x, size - 1 - i)
    return build.finish()


def add_one(build, x, i):
    build.assign(x[i], x[i] + 1)


def polynomial(build, x, i):
    """Products and sums, in chains that can overlap."""
    terms = [x[i] * (0.1 + k / 64) for k in range(8)]
    while len(terms) > 1:
        terms = [first + second for first, second in zip(terms[::2], terms[1::2], strict=True)]
    build.assign(x[i], terms[0] + 1)


def per_trip(graph, target, x, wait=bool, trips=2000):
    compiled = sdflow.compile(graph, target)
    return seconds_for_each(lambda count: partial(compiled, x, trips=count), trips, 2 * trips, wait)


@sdflow.program
def total(x):
    return x.sum()


def cpu_speeds():
    def ones(size):
        return np.ones(size, np.float32)

    def in_vectors(body, size):
        return per_trip(repeated(body, size, "vector"), "cpu", ones(size)) / size

    device = host_device()
    threads = device.cpu_threads
    yield "cpu_bandwidth", 4 / seconds_for_each(lambda n: partial(total, ones(n)), 64 * MEGA, 128 * MEGA)
    yield "cpu_l2_bandwidth", 8 / in_vectors(add_one, device.cpu_l2_bytes // 8)
    yield "cpu_l1_bandwidth", 8 * threads / in_vectors(add_one, device.cpu_l1_bytes // 8)
    yield "cpu_vector_operations", ARITHMETIC * threads / in_vectors(polynomial, device.cpu_l1_bytes // 8)
    yield (
        "cpu_instructions",
        INSTRUCTIONS / in_vectors(polynomial, device.cpu_l1_bytes // 8) / (device.vector_bytes // 4),
    )
    yield "team_seconds", per_trip(repeated(add_one, threads, "cpu_thread"), "cpu", ones(threads))


@sdflow.program
def decided_on_the_host(x, trips):
    for _ in range(trips):
        if x[0] > 0:
            x += 1


def gpu_speeds():
    import cupy

    wait = cupy.cuda.runtime.deviceSynchronize

    def ones(size):
        return cupy.ones(size, np.float32)

    def by_launches(body, size, trips):
        return per_trip(repeated(body, size, "gpu_thread", "gpu_global"), "cuda", ones(size), wait, trips)

    def in_one_block(body, size):
        return per_trip(repeated(body, size, "gpu_thread", "gpu_global", "gpu_block"), "cuda", ones(size), wait) / 2

    launch = by_launches(add_one, 64, 2000)
    yield "launch_seconds", launch
    yield "gpu_bandwidth", 4 / seconds_for_each(lambda n: partial(total, ones(n)), 128 * MEGA, 256 * MEGA, wait)
    yield (
        "bus_bandwidth",
        4 / seconds_for_each(lambda n: partial(ones(n).get, out=np.ones(n, np.float32)), 4 * MEGA, 8 * MEGA),
    )
    fetching = sdflow.compile(decided_on_the_host.to_graph(np.ones(4096, np.float32), 10), "cuda")
    yield "fetch_seconds", seconds_for_each(lambda n: partial(fetching, ones(4096), n), 200, 400, wait) - launch
    yield "gpu_operations", OPERATIONS * MEGA / (by_launches(polynomial, MEGA, 200) - launch)
    yield "barrier_seconds", in_one_block(add_one, 1024)
    yield "block_operations", OPERATIONS * 3072 / (in_one_block(polynomial, 4096) - in_one_block(polynomial, 1024))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", choices=("cpu", "cuda"), default="cpu")
    print(f"{'':24}{'in use':>10}{'measured':>10}")
    for name, measured in gpu_speeds() if parser.parse_args().target == "cuda" else cpu_speeds():
        print(f"{name:24}{getattr(host_device(), name):10.3g}{measured:10.3g}", flush=True)


if __name__ == "__main__":
    main()
