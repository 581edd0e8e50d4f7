"""Files that DaCe saved from small programs of our own, and what they must give.

Those whose names end in 2 are from DaCe 2.0.0b2, and `record.py` makes most of them. The others are from 1.0.2.

`NAME.npz` serves `NAME.sdfgz` and its variants. It holds `in_X` for each argument and symbol, and `out_X` for each
array after the call and for each result.
"""

import warnings
from pathlib import Path

import numpy as np

import sdflow
from sdflow.runtime.calling.signature import layout_of
from tests.support import assert_matches

FOLDER = Path(__file__).with_name("files")
FILES = sorted(path.name for path in FOLDER.glob("*.sdfg*"))


def load(name):
    with warnings.catch_warnings(action="ignore"):
        return sdflow.load(FOLDER / name)


def record_of(name):
    with np.load(FOLDER / f"{name.partition('.')[0]}.npz") as record:
        return dict(record)


def arguments_for(graph, record):
    given = {key[3:]: value[()] for key, value in record.items() if key.startswith("in_")}
    arguments = {name: value.copy() for name, value in given.items() if name in (*graph.arguments, *graph.symbols)}
    for name, tensor in graph.tensors.items():
        if name in arguments and tensor.strides:
            shape, strides = layout_of(tensor, {symbol: int(given[symbol]) for symbol in tensor.symbols})
            arguments[name] = np.ndarray(shape, tensor.dtype, bytearray(np.dot(shape, strides)), 0, strides)
            arguments[name][...] = given[name]
    return arguments


def assert_as_recorded(graph, target, name):
    record = record_of(name)
    arguments = arguments_for(graph, record)
    result = sdflow.compile(graph, target)(**arguments)
    results = {f"__return_{at}": value for at, value in enumerate(result)} if isinstance(result, tuple) else {}
    actual = {**arguments, **results, "__return": result}
    expected = {key[4:]: value for key, value in record.items() if key.startswith("out_")}
    assert expected
    for key, value in expected.items():
        assert_matches(actual[key], value, max(array.size for array in record.values()))
