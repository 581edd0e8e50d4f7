"""The dense workloads on the CPU, beside NumPy, PyTorch, torch.compile and JAX.

    python -m benchmarks.cpu [NAME ...] [--json FILE] [--plot FILE] [--peers numpy,torch]

A time is the least of repeated calls, taken in turns so that all see the same machine. A peer that is not installed
is left out. Each result is first checked against a float64 evaluation.
"""

import argparse
import importlib.util
import json
import math
import statistics
import time
from pathlib import Path

import numpy as np

import sdflow
from benchmarks import peers
from benchmarks.workloads import WORKLOADS
from sdflow.runtime.tolerance import mismatch

ROUNDS, SECONDS_PER_TURN = 3, 0.15
PAUSE = 0.03  # Long enough for the threads of the library before to stop spinning.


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
    "numpy": ("numpy", with_numpy),
    "torch": ("torch", with_torch),
    "torch.compile": ("torch", lambda function, arrays: with_torch(function, arrays, compiled=True)),
    "jax": ("jax", with_jax),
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


def measure(name, peer_names):
    """Milliseconds by library, and the bytes of the inputs."""
    function, dtype, _, shapes = WORKLOADS[name]
    rng = np.random.default_rng(0)
    arrays = [rng.random(shape, np.float32).astype(dtype) for shape in shapes]
    program = sdflow.program(function, target="cpu")
    expected = function(*(array.astype(np.float64) for array in arrays))
    if difference := mismatch(program(*(array.copy() for array in arrays)), expected, max(map(np.size, arrays))):
        raise SystemExit(f"{name} is wrong: {difference}")
    calls = {"sdflow": lambda: program(*arrays)} | {peer: PEERS[peer][1](function, arrays) for peer in peer_names}
    for call in calls.values():
        call()
    times = {library: 1e3 * seconds for library, seconds in least_seconds(calls).items()}
    lead = min(times[peer] for peer in peer_names) / times["sdflow"]
    return {"ms": times, "lead": lead, "input_gb_per_s": sum(array.nbytes for array in arrays) / times["sdflow"] / 1e6}


def plot(results, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(7, 0.28 * len(results) + 1), layout="constrained")
    axes.bar_label(axes.barh(list(results), [row["lead"] for row in results.values()]), fmt="%.1f", padding=2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="time of the fastest peer / time of sdflow")
    axes.invert_yaxis()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(WORKLOADS)}; all by default")
    parser.add_argument("--peers", default=",".join(PEERS), type=lambda text: text.split(","))
    parser.add_argument("--json", type=Path)
    parser.add_argument("--plot", type=Path, help="a picture of the last column but one; needs matplotlib")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in WORKLOADS] + [
        p for p in options.peers if p not in PEERS
    ]:
        parser.error(f"there is no workload or peer {unknown[0]}")
    peer_names = [peer for peer in options.peers if importlib.util.find_spec(PEERS[peer][0])] or ["numpy"]
    print(f"| Workload (ms) | {' | '.join(peer_names)} | sdflow | fastest peer / sdflow | GB/s of input |")
    print("|---|" + "--:|" * (len(peer_names) + 3))
    results = {}
    for name in options.names or WORKLOADS:
        row = results[name] = measure(name, peer_names)
        times = " | ".join(f"{row['ms'][library]:.3g}" for library in (*peer_names, "sdflow"))
        print(f"| {name} | {times} | {row['lead']:.2f} | {row['input_gb_per_s']:.0f} |", flush=True)
    leads = [row["lead"] for row in results.values()]
    print(f"\nFastest peer / sdflow: geometric mean {statistics.geometric_mean(leads):.2f}, least {min(leads):.2f}.")
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
