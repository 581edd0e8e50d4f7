"""The dense workloads on the CPU, beside NumPy, PyTorch, torch.compile and JAX.

    python -m benchmarks.cpu [NAME ...] [--peers NumPy torch] [--json FILE]

A time is the least of repeated calls, taken in turns so that all see the same machine. A peer that is not installed
is left out. Each result is first checked against a float64 evaluation.
"""

import argparse
import ctypes
import importlib.util
import math
import platform
import re
import time
from functools import partial
from pathlib import Path

import numpy as np

import sdflow
from benchmarks import peers, results
from benchmarks.workloads import WORKLOADS
from sdflow.runtime.build import toolchain
from sdflow.runtime.cpu.host import host_device
from sdflow.runtime.tolerance import mismatch

ROUNDS, SECONDS_PER_TURN = 3, 0.15
PAUSE = 0.03  # Long enough for the threads of the library before to stop spinning.

# A core reads fastest from several places at once.
PLAIN_READ = """
typedef long Words __attribute__((vector_size(BYTES), aligned(8)));
extern "C" __attribute__((visibility("default"))) long plain_read(const Words* data, long bytes) {
    const long part = bytes / BYTES / PLACES - 50;  // Not a power of two, whose multiples share a set of the cache.
    long seen = 0;
    #pragma omp parallel reduction(| : seen)
    {
        Words bits = {};
        #pragma omp for
        for (long at = 0; at < part; ++at)
            #pragma GCC unroll 8
            for (int place = 0; place < PLACES; ++place) bits |= data[at + place * part];
        for (int lane = 0; lane < BYTES / 8; ++lane) seen |= bits[lane];
    }
    return seen;
}
"""


def with_numpy(function, arrays):
    return lambda: function(*arrays)


def with_torch(function, arrays, *, compiled=False):
    import torch

    tensors, spelled = [torch.from_numpy(array) for array in arrays], peers.for_torch(function)
    if compiled:
        torch.compiler.reset()
        spelled = torch.compile(spelled_out(spelled), dynamic=False)
    return lambda: spelled(*tensors)


def spelled_out(function):
    """torch.compile traces Python functions, and some spellings are built in."""
    return lambda *tensors: function(*tensors)


def with_jax(function, arrays):
    import jax

    jitted = peers.for_jax(function)
    placed = [jax.device_put(array) for array in arrays]
    return lambda: jax.block_until_ready(jitted(*placed))


PEERS = {
    "NumPy": ("numpy", with_numpy),
    "torch": ("torch", with_torch),
    "torch.compile": ("torch", lambda function, arrays: with_torch(function, arrays, compiled=True)),
    "JAX": ("jax", with_jax),
}


def least_seconds(calls):
    best = dict.fromkeys(calls, math.inf)
    for _ in range(ROUNDS):
        for name, call in calls.items():
            time.sleep(PAUSE)
            turn_ends = time.perf_counter() + SECONDS_PER_TURN
            while (start := time.perf_counter()) < turn_ends:
                call()
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def plain_reads(arrays):
    """Calls that do nothing but read the arrays, on all threads."""

    def read(library):
        for array in arrays:
            library.plain_read(ctypes.c_void_p(array.ctypes.data), ctypes.c_long(array.nbytes))

    width = f"-DBYTES={host_device().vector_bytes}"
    return {places: partial(read, toolchain.load(PLAIN_READ, (width, f"-DPLACES={places}"))) for places in (1, 4, 8)}


def read_bandwidth():
    """Bytes a second of the best plain read of an array as large as that of `total`."""
    data = np.ones(16 << 20, np.int64)
    return data.nbytes / min(least_seconds(plain_reads([data])).values())


def machine():
    name = re.search(r"model name\s*: (.*)", toolchain.processor())
    return f"{name[1] if name else platform.machine()}, {host_device().cpu_threads} threads"


def measure(name, peer_names):
    function, dtype, _, shapes = WORKLOADS[name]
    rng = np.random.default_rng(0)
    arrays = [rng.random(shape, np.float32).astype(dtype) for shape in shapes]
    program = sdflow.program(function, target="cpu")
    expected = function(*(array.astype(np.float64) for array in arrays))
    right = not mismatch(program(*(array.copy() for array in arrays)), expected, max(map(np.size, arrays)))
    calls = {"sdflow": lambda: program(*arrays)} | {peer: PEERS[peer][1](function, arrays) for peer in peer_names}
    for call in calls.values():
        call()
    reads = plain_reads(arrays)  # in the same turns, since a shared machine's bandwidth drifts
    times = {library: 1e3 * seconds for library, seconds in least_seconds(reads | calls).items()}
    return results.row(name, min(map(times.pop, reads)), times, right)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(WORKLOADS)}; all by default")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--json", type=Path, help="where to write the figures")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]}")
    peer_names = [peer for peer in options.peers if importlib.util.find_spec(PEERS[peer][0])] or ["NumPy"]
    rows = (measure(name, peer_names) for name in options.names or WORKLOADS)
    results.report(rows, machine(), "ms", read_bandwidth(), options.json)


if __name__ == "__main__":
    main()
