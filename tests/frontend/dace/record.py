"""Saves the fixtures that `recorded.py` reads, with whichever DaCe is installed.

    python -m tests.frontend.dace.record FOLDER [--run] [NAME ...]

The expected results are those of the undecorated functions. `--run` also builds each graph with DaCe, and compares.
"""

import copy
import gzip
import json
import re
import sys
from pathlib import Path

import dace
import numpy as np

M, N = dace.symbol("M"), dace.symbol("N", dace.int64)
SIZES = {"M": 5, "N": 6}
Matrix, Vector = dace.float64[M, N], dace.float64[N]


@dace.program
def twice_plus(x: dace.float64[3], y: dace.float64[3]):
    for i in range(3):
        y[i] += 2 * x[2 - i]


@dace.program
def nested_slices(a: Matrix, b: Matrix):
    for i in range(1, a.shape[0]):
        twice_plus(a[i - 1, 2:5], b[i, 1:4])
    twice_plus(a[1:4, 3], b[2:5, 0])


@dace.program
def nested_maps(a: Matrix, b: Matrix, at: dace.int32[N]):
    for i, j in dace.map[1:M, 0:N]:
        if a[i, j] > 0:
            b[i, j] = a[i - 1, at[j]]
        else:
            b[i, j] = a[i, (j - 2) % N]


@dace.program
def remainders(k: dace.int32[N], x: Vector):
    return (k - 4) % 3, np.fmod(k - 4, 3), (k - 4) // 3, x % 0.75, np.fmod(x, 0.75)


@dace.program
def selections(a: Matrix, b: Matrix, x: Vector):
    wide = np.broadcast_to(x, (M, N))
    return np.where(a > b, a, b) + wide, np.roll(a, 2, axis=1), np.roll(x, -1), np.full((M, N), 2.5)


@dace.program
def products(a: Matrix, b: Matrix, x: Vector):
    return a @ b.T, a @ x, np.dot(x, x), np.transpose(a) @ b, np.einsum("ij,ij->i", a, b)


@dace.program
def statistics(a: Matrix):
    return np.sum(a, axis=0), np.max(a, axis=1), np.mean(a), np.argmax(a, axis=1), np.min(a[1:, ::2])


@dace.program
def relaxation(a: Matrix, b: Matrix):
    step = 0
    while step < 9:
        step += 1
        if step % 3 == 0:
            continue
        b[1:-1, 1:-1] = 0.25 * (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2])
        a[1:-1, 1:-1] = b[1:-1, 1:-1]
        if step > 6:
            break


@dace.program
def rearranged(a: Matrix, x: Vector):
    flat = np.reshape(a, (M * N,))
    x[:] += flat[2 : N + 2]
    return np.concatenate((a, a[1:] * 2), axis=0), np.flip(x), np.sqrt(np.abs(a)).astype(np.float32)


Inner = dace.data.Structure({"scale": dace.float64, "shift": Vector}, name="Inner")
Outer = dace.data.Structure({"data": Matrix, "order": dace.int32[N], "inner": Inner}, name="Outer")


@dace.program
def structures(s: Outer, b: Matrix):
    for i, j in dace.map[0:M, 0:N]:
        b[i, j] = s.data[i, s.order[j]] + s.inner.shift[j]
    s.data[0, :] = s.inner.shift


PROGRAMS = [
    nested_slices,
    nested_maps,
    remainders,
    selections,
    products,
    statistics,
    relaxation,
    rearranged,
    structures,
]


class Members:
    def __init__(self, **members):
        self.__dict__.update(members)


def example(descriptor, rng):
    if isinstance(descriptor, dace.data.Structure):
        return Members(**{name: example(member, rng) for name, member in descriptor.members.items()})
    shape = () if isinstance(descriptor, dace.data.Scalar) else [SIZES.get(str(n), n) for n in descriptor.shape]
    dtype = descriptor.dtype.as_numpy_dtype()
    return np.asarray(rng.integers(0, 6, shape) if dtype.kind == "i" else rng.normal(size=shape), dtype)


def flattened(prefix, values):
    for name, value in values.items():
        if isinstance(value, Members):
            yield from flattened(f"{prefix}{name}_", vars(value))
        else:
            yield prefix + name, np.atleast_1d(value) if name.startswith("__return") else value


def plain(function):
    """The function on NumPy's arrays, where its symbols are numbers and the programs that it calls are plain too."""
    names = {name: plain(value) for name, value in {"twice_plus": twice_plus}.items() if value is not function}
    return type(function.f)(function.f.__code__, {**globals(), **names, **SIZES})


def outputs(arguments, result):
    results = {f"__return_{at}": value for at, value in enumerate(result)} if isinstance(result, tuple) else {}
    return dict(flattened("out_", arguments | results))


def record(program, folder, run):
    rng = np.random.default_rng(0)
    given = {name: example(program.f.__annotations__[name], rng) for name in program.argnames}
    arguments = copy.deepcopy(given)
    expected = outputs(arguments, plain(program)(**arguments))
    stem = folder / f"{program.f.__name__}{dace.__version__[0]}"
    np.savez_compressed(stem, **dict(flattened("in_", given | SIZES)), **expected)
    for variant, simplify in (("raw", False), ("simple", True)):
        graph = program.to_sdfg(simplify=simplify)
        text = re.sub(r'"/[^"]*/', '"', json.dumps(graph.to_json()))  # only the names of source files
        Path(f"{stem}.{variant}.sdfgz").write_bytes(gzip.compress(text.encode(), mtime=0))
    if run and program is not structures:
        sizes = {name: size for name, size in SIZES.items() if name in graph.free_symbols}
        for name, value in outputs(given, graph(**given, **sizes)).items():
            np.testing.assert_allclose(value, expected[name], rtol=1e-6, err_msg=f"{program.name}: {name}")


if __name__ == "__main__":
    folder, *words = sys.argv[1:]
    for program in PROGRAMS:
        if program.f.__name__ in words or not set(words) - {"--run"}:
            record(program, Path(folder), "--run" in words)
