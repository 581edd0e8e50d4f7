"""Running one library node: by its expansion on the interpreter, and by its routine on the other targets."""

import os

import numpy as np

import sdflow
from sdflow.ir import GraphBuilder

RNG = np.random.default_rng(0)
_compiled = {}


def run(node, target, like, **inputs):
    """`like` has the shape and dtype of the result. All sizes are symbols, so one compiled graph serves many."""
    arrays = {**inputs, "out": np.empty(np.shape(like), like.dtype)}
    key = type(node), *node.properties().values(), target, *((array.dtype, array.ndim) for array in arrays.values())
    if key not in _compiled:
        _compiled[key] = sdflow.compile(_graph(node, arrays), target=target)
    _compiled[key](*map(np.ascontiguousarray, arrays.values()))
    return arrays["out"]


def _graph(node, arrays):
    build = GraphBuilder()
    shapes = {port: [build.symbol("n") for _ in array.shape] for port, array in arrays.items()}
    tensors = {port: build.argument(port, array.dtype, *shapes[port]) for port, array in arrays.items()}
    operands = {port: sdflow.ir.Operand(tensor, tensor.whole().subset) for port, tensor in tensors.items()}
    for port, shape in node.shapes(operands).items():
        tensors[port] = build.tensors[port] = sdflow.ir.Tensor(port, arrays[port].dtype, shape)
    build.symbols = {name: build.symbols[name] for tensor in tensors.values() for name in sorted(tensor.symbols)}
    build.call(node, **tensors)
    return build.finish()


def random(*shape, dtype=np.float64):
    values = RNG.normal(size=shape)
    return (values + 1j * RNG.normal(size=shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def chosen(target, cases, few):
    """The first `few` cases, and on the CPU also those that need no more compiling: each case ends in its dtype."""
    if target == "cuda" or os.environ.get("SDFLOW_TEST_ALL"):
        return cases
    dtypes = [case[-1] for case in cases[:few]]
    return [case for case in cases if case[-1] in dtypes] if target == "cpu" else cases[:few]
