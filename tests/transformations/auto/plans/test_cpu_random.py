"""Random programs, shapes, layouts and types, planned for random processors. $SDFLOW_SEEDS runs more of them."""

import math
import os
import platform
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest

import sdflow
from sdflow.ir import Device
from sdflow.transformations import Specialize, optimize
from sdflow.transformations.auto.pipeline import plan_space
from tests.support import assert_like_numpy

FLOATS = ["float32"] * 4 + ["float64"] * 2
ORDERED = [*FLOATS, "float16", "int8", "uint8", "int16", "int32", "uint32", "int64", "bool"]
EXTENTS = [1, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 33, 48, 64, 65, 100, 129, 257, 1000]
LAYOUTS = [
    *[lambda x: x] * 5,
    np.asfortranarray,
    lambda x: np.flip(np.flip(x, -1).copy(), -1),
    lambda x: np.flip(np.flip(x, 0).copy(), 0),
    lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    lambda x: np.concatenate([x[..., :1], x], axis=-1)[..., 1:],
    lambda x: np.moveaxis(np.moveaxis(x, 0, -1).copy(), -1, 0),
]
BUILDS = [
    *[("", "")] * 3,
    ("", "-fno-openmp"),
    *[("", "-march=x86-64")] * (platform.machine() == "x86_64"),
    *[("clang++", "")] * bool(shutil.which("clang++")),
]


def programs(axis, axes, order):
    """Functions of two arrays of one shape, each with the types that it suits."""

    def softmax(x, y):
        e = np.exp(x - x.max(axis=axes, keepdims=True))
        return e / e.sum(axis=axes, keepdims=True)

    def normalized(x, y):
        return (x - x.mean(axis=axes, keepdims=True)) / (1 + x.std(axis=axes, keepdims=True)) * y

    def there_and_back(x, y):
        return ((x * y).sum(axis=axes, keepdims=True) * x).sum(axis=axis)

    def all_pairs(x, y):
        a, b = x.reshape(len(x), -1)[:70, :90], y.reshape(len(y), -1)[:70, :37]
        return (a[:, :, None] * b[:, None]).sum(axis=0), (a[:, None, :33] - a[:, :33] ** 2).max(axis=2)

    def in_place(x, y):
        x += y.max(axis=axes, keepdims=True)

    return [
        (lambda x, y: x.sum(axis=axes), [*FLOATS, "int8", "int32", "int64", "bool", "complex64"]),
        (lambda x, y: x.sum(axis=axes), FLOATS),
        (lambda x, y: x.mean(axis=axes), [*FLOATS, "float16", "uint8"]),
        (lambda x, y: x.var(axis=axes), FLOATS),
        (lambda x, y: x.max(axis=axes).T.copy(), ORDERED),
        (lambda x, y: (x.min(axis=axes), (x > y).sum(axis=axes)), ORDERED),
        (lambda x, y: x.argmax(axis=axis), ORDERED),
        (lambda x, y: (x.argmin(axis=axis), y.argmax()), ORDERED),
        (lambda x, y: ((x > 90) & (y > 90)).any(axis=axes), ORDERED),
        (lambda x, y: np.sqrt(((x - y) ** 2).sum(axis=axes)), FLOATS),
        (lambda x, y: np.where(x > y, x, y).transpose(order).copy(), ORDERED),
        (lambda x, y: np.cumsum(x, axis=axis), [*FLOATS, "int32"]),
        (lambda x, y: x[x > y], ORDERED),
        *((function, FLOATS) for function in (softmax, normalized, there_and_back, all_pairs, in_place)),
    ]


def random_shape(pick):
    size, shape = pick.choice([300, 20_000, 200_000, 500_000]), [pick.choice(EXTENTS) for _ in range(pick.randrange(4))]
    shape = shape if math.prod(shape) <= size else [min(extent, 17) for extent in shape]
    shape.insert(pick.randint(0, len(shape)), size // math.prod(shape) + pick.randint(1, 9))
    return shape


def random_array(rng, shape, dtype, poisoned):
    """Few distinct values, so that there are ties."""
    x = rng.integers(0, 2 if dtype == "bool" else 100, shape).astype(dtype)
    if x.dtype.kind == "f":
        x /= 16
        x.flat[rng.integers(0, x.size, 3 * poisoned)] = [np.nan, -np.inf, np.inf] * poisoned
    return x


@pytest.mark.parametrize("seed", range(int(os.environ.get("SDFLOW_SEEDS", "12"))))
def test_random_plans_give_what_numpy_does(seed, monkeypatch):
    pick = random.Random(seed)
    shape, poisoned, layouts = random_shape(pick), pick.random() < 0.25, [pick.choice(LAYOUTS)] * 2
    layouts[1] = pick.choice(LAYOUTS) if pick.random() < 0.2 else layouts[0]
    order = pick.sample(range(len(shape)), len(shape))
    axes = tuple(order[: pick.randint(1, max(len(shape) - pick.randrange(3), 1))])
    function, dtypes = pick.choice(programs(pick.randrange(len(shape)), axes, tuple(order)))
    dtype, (compiler, flags) = pick.choice(dtypes), pick.choice(BUILDS)
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setenv("SDFLOW_CXXFLAGS", flags)
    device = Device(vector_bytes=pick.choice([16, 32, 64]), cpu_threads=pick.choice([1, 2, 2, 3, 16, 64]))
    device = pick.choice([device, *[replace(device, cpu_l1_bytes=2 << 10, cpu_l2_bytes=8 << 10)] * 2])

    def make(rng):
        return [layout(random_array(rng, shape, dtype, poisoned)) for layout in layouts]

    graph = sdflow.program(function).to_graph(*make(np.random.default_rng(0)))
    if graph.symbols and pick.random() < 0.7:
        Specialize().apply(graph)
    space = plan_space(graph, "cpu", device) if pick.random() < 0.3 else {}
    optimize(graph, "cpu", device, {ordinal: pick.choice(plans) for ordinal, plans in space.items()})
    print(function.__code__.co_firstlineno, dtype, shape, axes, compiler, flags, device.vector_bytes, graph, sep="\n")
    assert_like_numpy(sdflow.compile(graph, target="cpu"), function, make, scale=1 if "norm" in graph.name else None)
