"""Whole programs through the pipeline: graphs are prepared for large examples, and checked on small arrays."""

import numpy as np

import sdflow
from sdflow.ir import maps_below
from sdflow.transformations import Specialize
from sdflow.transformations.auto.pipeline import prepare
from tests.support import assert_like_numpy


def prepared(function, *shapes, dtype=np.float64, target="cpu", exact=False):
    graph = sdflow.program(function).to_graph(*(np.empty(shape, dtype) for shape in shapes))
    if exact:
        Specialize().apply(graph)
    return prepare(graph, target)


def outline(element):
    """The nesting of the maps: `2(1 1)` has two parameters, and two sweeps of one."""
    return " ".join(f"{len(m.params)}({outline(m)})".replace("()", "") for m in maps_below(element))


def temporaries(graph):
    return [name for name, tensor in graph.tensors.items() if tensor.shape and name not in graph.interface]


def check(graph, function, shapes, dtype=np.float64, exact=False):
    sizes = sorted({size for shape in shapes for size in shape})
    small = shapes if exact else [[3 + sizes.index(size) for size in shape] for shape in shapes]
    compiled = sdflow.compile(graph, "interpreter")
    assert_like_numpy(compiled, function, lambda rng: [rng.random(shape).astype(dtype) for shape in small], scale=1)
