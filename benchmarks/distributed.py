"""Two MPI ranks of one thread each, beside one process with two threads.

    python -m benchmarks.distributed [NAME ...] [--ranks 2] [--mpiexec LAUNCHER]

A time is the least of repeated calls, and for ranks that of the slowest. Memory is the growth of a process's peak
during the calls, with its arguments. Bytes are those that the busiest rank hands to MPI in one call.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import sdflow
from benchmarks.workloads import atax, standardize

SECONDS = 0.6
STEPS = 20


def jacobi(a, b):
    for _ in range(STEPS):
        b[1:-1, 1:-1] = 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])
        a[1:-1, 1:-1] = 0.2 * (b[1:-1, 1:-1] + b[1:-1, :-2] + b[1:-1, 2:] + b[2:, 1:-1] + b[:-2, 1:-1])


def argmax(x):
    return x.argmax()


def kmeans_step(x, centres):
    nearest = ((x[:, None] - centres) ** 2).sum(axis=2).argmin(axis=1)
    sums = np.zeros_like(centres)
    np.add.at(sums, nearest, x)
    return sums / np.bincount(nearest, minlength=len(centres))[:, None]


# A function, its dtype, and the shapes of its distributed and of its replicated arguments.
WORKLOADS = {
    "jacobi": (jacobi, "f8", [(4096, 2048)] * 2, []),
    "standardize": (standardize, "f4", [(1 << 19, 100)], []),
    "atax": (atax, "f8", [(8192, 4096)], [(4096,)]),
    "argmax": (argmax, "f4", [(8192, 8192)], []),
    "kmeans_step": (kmeans_step, "f4", [(1 << 22, 8)], [(16, 8)]),
}


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def arguments(name, world, shrink=1):
    _, dtype, blocked, replicated = WORKLOADS[name]
    rank, size = (world.rank, world.size) if world else (0, 1)
    rng = np.random.default_rng(rank)
    blocks = [rng.random((rows // shrink // size, columns), dtype) for rows, columns in blocked]
    shared = [np.random.default_rng(100).random(shape, dtype) for shape in replicated]
    return [*(map(sdflow.DistributedArray.from_local, blocks) if world else blocks), *shared]


def bytes_sent(program, values):
    from sdflow.runtime.mpi.world import ranks_of

    before = ranks_of().bytes_sent
    program(*values)
    return ranks_of().bytes_sent - before


def measure(name, world):
    """One process's part. The small case comes first, so that the compiler's own memory is not counted."""
    everyone = world.allgather if world else lambda value: [value]
    program = sdflow.program(WORKLOADS[name][0])
    program(*arguments(name, world, shrink=256))
    start, values, times = peak_bytes(), arguments(name, world), []
    program(*values)
    while sum(times) < SECONDS or len(times) < 5:
        everyone(None)
        begin = time.perf_counter()
        program(*values)
        times.append(max(everyone(time.perf_counter() - begin)))
    found = {"seconds": min(times), "memory": max(everyone(peak_bytes() - start))}
    if world:
        found["sent"] = max(everyone(bytes_sent(program, values)))
        found["sent_by_half"] = max(everyone(bytes_sent(program, arguments(name, world, shrink=2))))
    if not world or world.rank == 0:
        print(json.dumps(found))


def launched(name, mpiexec, ranks, threads):
    launcher = [mpiexec, "-n", str(ranks)] if ranks > 1 else []
    command = [*launcher, sys.executable, "-m", "benchmarks.distributed", name, "--measure", "--ranks", str(ranks)]
    settings = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    return json.loads(subprocess.run(command, env=os.environ | settings, check=True, stdout=subprocess.PIPE).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(WORKLOADS))
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--mpiexec", default="mpiexec", help="the launcher")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - WORKLOADS.keys():
        parser.error(f"there is no workload {min(unknown)}")
    if options.measure:
        world = None
        if options.ranks > 1:
            from mpi4py.MPI import COMM_WORLD as world
        measure(options.names[0], world)
        return
    if options.ranks < 2:
        parser.error("it takes at least two ranks")
    places = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    mpiexec = shutil.which(options.mpiexec, path=places) or parser.error(f"there is no {options.mpiexec}")
    print("| workload | threads, ms | ranks, ms | ratio | process, MB | a rank, MB | bytes sent | at half the rows |")
    print("|---" * 8 + "|")
    for name in options.names or WORKLOADS:
        one, many = launched(name, mpiexec, 1, options.ranks), launched(name, mpiexec, options.ranks, 1)
        times = f"{one['seconds'] * 1e3:.1f} | {many['seconds'] * 1e3:.1f} | {many['seconds'] / one['seconds']:.2f}"
        memory = f"{one['memory'] / 1e6:.0f} | {many['memory'] / 1e6:.0f}"
        print(f"| {name} | {times} | {memory} | {many['sent']:,} | {many['sent_by_half']:,} |", flush=True)


if __name__ == "__main__":
    main()
