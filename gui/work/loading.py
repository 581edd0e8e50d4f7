"""The arguments and sizes of a run that come from files, and its sparse operands."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sdflow.api.index_operands import sparse_operands
from sdflow.api.inputs import random_values
from sdflow.errors import SdflowError
from sdflow.ir import Graph
from sdflow.runtime.sparse.tensor import SparseTensor, read_tensor

_TENSOR_FILES = (".mtx", ".tns", ".mtx.gz", ".tns.gz")
_USUAL_ROW = 16


def values_in(path: Path, graph: Graph) -> dict[str, Any]:
    """A file of one array is named after its argument, unless there is no choice."""
    found = _tensor_in(path, graph) if path.name.lower().endswith(_TENSOR_FILES) else _arrays_in(path, graph)
    wanted = {name: value for name, value in found.items() if name in graph.arguments or name in graph.symbols}
    if not wanted:
        remedy = f"Name the file, or the arrays in it, after the arguments: {', '.join(graph.arguments)}."
        raise SdflowError(f"{path.name} holds no argument of {graph.name}.", remedy=remedy)
    return wanted


def _argument_for(path: Path, graph: Graph) -> str:
    tensors = [name for name in graph.arguments if name in graph.tensors]
    return tensors[0] if len(tensors) == 1 else path.name.partition(".")[0]


def _arrays_in(path: Path, graph: Graph) -> dict[str, Any]:
    try:
        data = np.load(path, allow_pickle=False)
        return {_argument_for(path, graph): data} if isinstance(data, np.ndarray) else dict(data)
    except Exception as error:
        raise SdflowError(f"Cannot read {path.name}: {error}") from None


def _tensor_in(path: Path, graph: Graph) -> dict[str, Any]:
    name, operands = _argument_for(path, graph), sparse_operands(graph)
    if name in graph.tensors:
        return {name: read_tensor(path, "d" * graph.tensors[name].ndim, dtype=graph.tensors[name].dtype)}
    only = len({operand.name for operand in operands}) == 1
    found: dict[str, Any] = {}
    for operand in operands:
        if only or operand.name == name:
            tensor = read_tensor(path, operand.format, dtype=graph.tensors[operand.arrays[-1]].dtype)
            found |= operand.parts(tensor, graph)
    return found


def random_operands(
    graph: Graph, loaded: Collection[str], sizes: Mapping[str, int], wishes: Mapping[str, int], seed: int
) -> dict[str, Any]:
    """The sparse operands that no file has given. Random index arrays would be neither sorted nor free of repeats.

    `sizes` has their shapes, and `wishes` may have their numbers of entries.
    """
    found: dict[str, Any] = {}
    for operand in sparse_operands(graph):
        if any(name in loaded for name in operand.arrays) or not all(name in sizes for name in operand.sizes):
            continue
        shape, values = [sizes[name] for name in operand.sizes], graph.tensors[operand.arrays[-1]]
        cells, rng = math.prod(shape), np.random.default_rng([seed, *operand.name.encode()])
        count = wishes.get(str(values.shape[0]), min(_USUAL_ROW * max(shape), -(-cells // 4)))
        if cells < 2**63:
            coordinates = np.unravel_index(rng.choice(cells, min(count, cells), replace=False), shape)
        else:
            coordinates = tuple(rng.integers(extent, size=count) for extent in shape)
        numbers = random_values(values.dtype, coordinates[0].shape, _USUAL_ROW, False, rng)
        found |= operand.parts(SparseTensor(coordinates, numbers, shape, operand.format), graph)
    return found
