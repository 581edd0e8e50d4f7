"""A seeded sweep of random reductions on the CPU, beside NumPy, torch and JAX, with every result checked."""

import argparse
import importlib.util
import random
from dataclasses import replace

import numpy as np

import sdflow
from benchmarks import cpu, results
from benchmarks.reductions import random_case
from sdflow.runtime.tolerance import mismatch


def with_torch(case, x):
    import torch

    tensor, function = torch.from_numpy(x), getattr(torch, {"max": "amax"}.get(case.operation, case.operation))
    return lambda: function(tensor, case.axis)


def with_jax(case, x):
    import jax

    jax.config.update("jax_enable_x64", True)
    placed = jax.device_put(x, jax.devices("cpu")[0])
    function = jax.jit(lambda x: getattr(jax.numpy, case.operation)(x, axis=case.axis))
    return lambda: function(placed).block_until_ready()


PEERS = {"numpy": lambda case, x: lambda: case.function(x), "torch": with_torch, "jax": with_jax}


def measure(case, peers):
    is_float = np.dtype(case.dtype).kind == "f"
    values = np.random.default_rng(0).random(100_003) * (2**-10 if is_float else 100)
    x, program = np.resize(values.astype(case.dtype), case.shape), sdflow.program(case.function, target="cpu")
    right = not mismatch(program(x), case.function(x.astype(np.float64) if is_float else x), x.size)
    calls, reads = {"sdflow": lambda: program(x)} | {peer: PEERS[peer](case, x) for peer in peers}, cpu.plain_reads([x])
    for call in calls.values():
        call()
    times = {name: 1e6 * seconds for name, seconds in cpu.least_seconds(reads | calls).items()}
    return results.row(str(case), min(map(times.pop, reads)), times, right)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, peers = random.Random(options.seed), [peer for peer in PEERS if importlib.util.find_spec(peer)]
    cases = (random_case(rng, 128 << 10, 64 << 20) for _ in range(options.count))
    typed = (replace(case, dtype=rng.choice([*[case.dtype] * 3, "int32", "int64", "uint8"])) for case in cases)
    results.report((measure(case, peers) for case in typed), cpu.machine(), "µs", cpu.read_bandwidth())


if __name__ == "__main__":
    main()
