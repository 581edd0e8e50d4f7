"""Gradients beside `jax.jit(jax.grad(f))`: python -m benchmarks.gradients [cpu|cuda] [NAME ...]

JAX gets its loops as `lax.scan`. A time is the least of several synchronised calls.
"""

import statistics
import sys
import time
import types

import jax
import jax.numpy as jnp
import numpy as np

import sdflow
from benchmarks.gradient_programs import GRADIENTS


def wave_misfit(speed, u, observed):
    def step(state, _):
        before, u = state
        bend = jnp.roll(u, 1, 0) + jnp.roll(u, -1, 0) + jnp.roll(u, 1, 1) + jnp.roll(u, -1, 1) - 4 * u
        return (u, 2 * u - before + 0.1 * speed * speed * bend), None

    return ((jax.lax.scan(step, (u, u), length=60)[0][1] - observed) ** 2).mean()


def orbit_misfit(rate, x, y, z):
    def step(state, _):
        x, y, z = state
        change = rate[0] * (y - x), x * (rate[1] - z) - y, x * y - rate[2] * z
        return tuple(old + 0.005 * slope for old, slope in zip(state, change, strict=True)), None

    x, y, _ = jax.lax.scan(step, (x, y, z), length=100)[0]
    return (x * x + y * y).mean()


def recurrent_loss(w, u, inputs):
    h = jax.lax.scan(lambda h, x: (jnp.tanh(h @ w + x @ u), None), jnp.tanh(inputs[0] @ u), inputs[1:])[0]
    return (h * h).mean()


def for_jax(function):
    return globals().get(function.__name__) or types.FunctionType(function.__code__, {"np": jnp})


def least_time(call, seconds=0.3):
    times, end = [], time.perf_counter() + seconds
    while len(times) < 4 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times) * 1e6


def measure(name, on_gpu):
    function, positions, make = GRADIENTS[name]
    arrays = make(np.random.default_rng(0), 16 if on_gpu else 1)
    ours, wait, fetch = arrays, lambda: None, np.asarray
    if on_gpu:
        import cupy

        ours, wait, fetch = [*map(cupy.asarray, arrays)], cupy.cuda.runtime.deviceSynchronize, cupy.asnumpy
    theirs = [*map(jnp.asarray, arrays)]
    gradient, peer = sdflow.grad(function, positions), jax.jit(jax.grad(for_jax(function), positions))
    with jax.default_matmul_precision("highest"):
        pairs = zip(map(fetch, gradient(*ours)), map(np.asarray, peer(*theirs)), strict=True)
        error = max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs)
    return (
        least_time(lambda: (gradient(*ours), wait())),
        least_time(lambda: jax.block_until_ready(peer(*theirs))),
        error,
    )


def main(device="cpu", *names):
    jax.config.update("jax_platforms", device)
    print("| Function | sdflow, µs | JAX, µs | ratio | relative difference |\n|---|--:|--:|--:|--:|")
    ratios = []
    for name in names or GRADIENTS:
        ours, theirs, error = measure(name, device == "cuda")
        ratios.append(theirs / ours)
        print(f"| {name} | {ours:,.0f} | {theirs:,.0f} | {ratios[-1]:.2f} | {error:.0e} |", flush=True)
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
