"""The whole programs of `hard_programs`, beside NumPy and, where there is one, a version in JAX.

The first call is timed with an empty cache.
"""

import argparse
import contextlib
import os
import tempfile
import time
from functools import partial

import numpy as np

import sdflow
from benchmarks.hard_programs import CASES
from benchmarks.wide import least_times, waited_for


def jax_versions():
    """JAX has no arrays that shrink, so `survivors` masks them."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)

    def settle(u, force):
        def sweep(_, p):
            around = p[2:] + p[:-2] + jnp.roll(p, 1, 1)[1:-1] + jnp.roll(p, -1, 1)[1:-1]
            u = p.at[1:-1].set(0.25 * around + force[1:-1])
            return u.at[0].set(u[1])

        def step(state):
            old, _, steps = state
            u = jax.lax.fori_loop(0, 20, sweep, old)
            return u, (u.sum() - old.sum()) / u.sum(), steps + 1

        return jax.lax.while_loop(lambda state: (state[1] > 1e-3) & (state[2] < 200), step, (u, 1.0, 0))

    def survivors(x, rate):
        def step(at, state):
            x, left_at = state[0] * rate, state[1]
            return x, jnp.where((left_at == 0) & (x > 1), at + 1, left_at)

        return jax.lax.fori_loop(0, 100, step, (x, jnp.zeros(len(x), jnp.int64)))[1]

    def resolvents(h, b, points):
        def step(total, z):
            return total + z * jnp.linalg.solve(h[0] + z * h[1] + z * z * h[2], b), None

        return jax.lax.scan(step, jnp.zeros_like(b), points)[0]

    def waited(function, inputs):
        compiled, arrays = jax.jit(function), jax.device_put(inputs)
        return lambda: jax.block_until_ready(compiled(*arrays))

    return {function.__name__: partial(waited, function) for function in (settle, survivors, resolvents)}


def converted(value, convert):
    return convert(value) if isinstance(value, np.ndarray) else type(value)(converted(x, convert) for x in value)


def measure(name, target, in_jax):
    function, make = CASES[name]
    inputs = arrays = make(np.random.default_rng(0))
    call = program = sdflow.program(function, target=target)
    if target == "cuda":
        import cupy

        arrays = converted(inputs, cupy.asarray)
        call = lambda *arrays: waited_for(program, arrays, cupy.cuda.Device())  # noqa: E731

    def afresh(function, arguments):
        """Only a first argument is ever written."""
        return function(arguments[0].copy(), *arguments[1:])

    start = time.perf_counter()
    result = afresh(program, arrays)
    first = time.perf_counter() - start
    expected = afresh(function, inputs)
    is_right = np.allclose(result.get() if hasattr(result, "get") else result, expected, 1e-7, 1e-9)
    calls = {"sdflow": partial(afresh, call, arrays), "NumPy": partial(afresh, function, inputs)}
    if name in in_jax:
        calls["JAX"] = in_jax[name](inputs)
    for each in calls.values():
        each()
    cells = [f"{1e3 * seconds:,.3f}" for seconds in least_times(calls).values()] + [""] * (3 - len(calls))
    print(f"| {name}{'' if is_right else ' WRONG'} | {' | '.join(cells)} | {first:.1f} |", flush=True)
    return is_right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", default=list(CASES))
    parser.add_argument("--target", choices=("cpu", "cuda"), default="cpu")
    options, in_jax = parser.parse_args(), {}
    if options.target == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    with contextlib.suppress(ImportError):
        in_jax = jax_versions()
    print("| Program | sdflow, ms | NumPy | JAX | first call, s |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as os.environ["SDFLOW_CACHE"]:
        right = [measure(name, options.target, in_jax) for name in options.programs]
    raise SystemExit(not all(right))


if __name__ == "__main__":
    main()
