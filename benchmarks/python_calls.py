"""Random numbers and callbacks inside a program, beside plain Python and Numba: nanoseconds for each number or call."""

import importlib.util
from functools import partial

import numpy as np

import sdflow
from benchmarks.cpu import least_seconds


def darts(rng, n):
    hits = 0
    for _ in range(n // 2):
        x, y = rng.random(), rng.random()
        hits += x * x + y * y < 1
    return hits


def jumps(_, n):
    position = 0.0
    for _ in range(n // 3):
        position += np.random.rand() * np.random.randn() + np.random.randint(-1, 2)
    return position


def mean_square(rng, n):
    return (rng.random(n) ** 2).mean()


def _ignore(*_):
    pass


def callbacks(_, n):
    for step in range(n):
        sdflow.callback(_ignore, step)


def main():
    numba = importlib.util.find_spec("numba") and importlib.import_module("numba")
    print("| Program | sdflow | Python | Numba |\n|---|--:|--:|--:|")
    for function, n in (darts, 300_000), (jumps, 100_000), (mean_square, 10_000_000), (callbacks, 10_000):
        versions = {"sdflow": sdflow.program(function), "Python": function}
        versions |= {"Numba": numba.njit(function)} if numba and function is not callbacks else {}
        calls = {name: partial(version, np.random.default_rng(0), n) for name, version in versions.items()}
        print(f"| {function.__name__} | {' | '.join(f'{t / n * 1e9:,.2f}' for t in least_seconds(calls).values())} |")


if __name__ == "__main__":
    main()
