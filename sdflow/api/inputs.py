"""Random sizes and arguments for a graph, within all that it assumes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdflow.analysis import bounds_guards, facts_at, validate
from sdflow.errors import SdflowError
from sdflow.ir import Aligned, DType, Graph, Tensor
from sdflow.ir.dtypes import kind_of
from sdflow.runtime.calling.signature import layout_of, solution
from sdflow.symbolic import ONE, Condition, Expr, at_least, equal, isl, maximum, product, sym

SMALL_SIZES = range(2, 12)
ALIGNMENT = 256


def random_sizes(*graphs: Graph, sizes: Mapping[str, int] | None = None, seed: int = 0) -> dict[str, int]:
    """Values for the symbols that suit all the graphs: `sizes`, and small ones for the rest where that is allowed."""
    rng, given = np.random.default_rng(seed), dict(sizes or {})
    symbols = {name: symbol for graph in graphs for name, symbol in graph.symbols.items()}
    if unknown := sorted(given.keys() - symbols.keys()):
        raise SdflowError(f"{graphs[0].name} has no symbol {unknown[0]}.", remedy=f"It has: {', '.join(symbols)}.")
    own = {name for graph in graphs if graph.distribution for name in graph.distribution.symbols}
    given = {name: value for name, value in given.items() if name not in own}
    search = _Search([condition for graph in graphs for condition in _requirements(graph)], list(symbols))
    if not search.require([equal(sym(name), value) for name, value in given.items()]):
        assumed = "; ".join(str(a) for graph in graphs for a in graph.assumptions) or "accesses within bounds"
        raise SdflowError(f"No sizes were found that suit {graphs[0].name}.", remedy=f"It needs: {assumed}.")
    tensors = [graph.tensors[name] for graph in graphs for name in graph.arguments if name in graph.tensors]
    shaping = {name for tensor in tensors for extent in tensor.shape for name in extent.symbols}
    striding = {name for tensor in tensors for name in tensor.symbols} - shaping
    for name in symbols:
        if name not in striding:
            search.settle(name, int(rng.choice(SMALL_SIZES)))
    for tensor in tensors:
        if tensor.strides is not None:
            shape = [extent.substitute(search.values) for extent in tensor.shape]
            any(search.require(list(map(equal, tensor.strides, strides))) for strides in _layouts(shape))
    return search.values


def sizes_from_shapes(graph: Graph, shapes: Mapping[str, Sequence[int]], known: Mapping[str, int]) -> dict[str, int]:
    """`known`, and the symbols that follow from the shapes of some of the arguments."""
    sizes = dict(known)
    pairs = (zip(graph.tensors[n].unblocked().shape, shapes[n], strict=False) for n in shapes if n in graph.tensors)
    zeros = [extent - actual for pair in pairs for extent, actual in pair]
    while found := next(filter(None, (solution(zero, sizes) for zero in zeros)), None):
        sizes[found[0]] = found[1]
    return sizes


def _requirements(graph: Graph) -> Iterator[Condition]:
    validate(graph)
    yield from facts_at(graph).about(graph.symbols.keys()).conditions
    yield from graph.distribution.alone if graph.distribution else ()
    yield from (guard.condition for guard in bounds_guards(graph))
    for name in graph.arguments:
        tensor = graph.tensors.get(name)
        if tensor is not None and tensor.facts.within is not None:
            room = tensor.facts.within.length
            yield at_least(room, tensor.size) if tensor.facts.distinct else at_least(maximum(room - 1, -tensor.size), 0)


def _layouts(shape: Sequence[Expr]) -> Iterator[list[Expr]]:
    """Strides without overlap: row-major, column-major, and both with gaps."""
    for gap, padding in ((1, 0), (1, 4), (2, 0)):
        padded = [maximum(extent, ONE) + padding for extent in shape]
        yield [product(padded[axis + 1 :]) * gap for axis in range(len(shape))]
        yield [product(padded[:axis]) * gap for axis in range(len(shape))]


class _Search:
    """Narrows conditions step by step. `values` is always a solution of all that were accepted."""

    def __init__(self, conditions: list[Condition], names: list[str]) -> None:
        self.conditions, self.names = conditions, names
        self.values: dict[str, int] = {}

    def require(self, conditions: Sequence[Condition], first: Sequence[str] = ()) -> bool:
        values = isl.example([*self.conditions, *conditions], order=[*first, *self.names])
        if values is not None:
            self.conditions, self.values = [*self.conditions, *conditions], values
        return values is not None

    def settle(self, name: str, wish: int) -> None:
        """Fix a symbol at the first value from `wish` up that is allowed, or else at the first above zero."""
        if not self.require([at_least(sym(name), wish)], [name]):
            self.require([at_least(sym(name), 1)], [name])
        self.conditions.append(equal(sym(name), self.values[name]))


def random_inputs(
    graph: Graph, sizes: Mapping[str, int] | None = None, seed: int = 0, *, positive: bool = False
) -> dict[str, Any]:
    """Arguments and symbols by name, as in `sdflow.compile(graph)(**inputs)`. One seed gives the same, in new arrays.

    Symbols that `sizes` leaves out are small; pass `graph.hints` for the sizes of the example.
    Floats are about one in size, and integers small enough to index any axis of the arguments.
    """
    symbols = random_sizes(graph, sizes=sizes, seed=seed)
    rng = np.random.default_rng(seed)
    tensors = graph.argument_tensors
    shortest = min((n for tensor in tensors for n in layout_of(tensor, symbols)[0] if n > 1), default=2)
    inputs: dict[str, Any] = dict(symbols)
    defaults = graph.default_values()
    for tensor in tensors:
        aligned = [a.bytes for a in graph.assumptions if isinstance(a, Aligned) and a.tensor == tensor.name]
        array = inputs[tensor.name] = _allocate(tensor, symbols, math.lcm(ALIGNMENT, *aligned))
        if tensor.name in defaults:
            array[...] = defaults[tensor.name]
        elif tensor.facts.within or tensor.facts.sorted or tensor.facts.distinct:
            array[...] = _indices(tensor, array.size, symbols, shortest, rng).reshape(array.shape)
        else:
            array[...] = random_values(tensor.dtype, array.shape, shortest, positive, rng)
    return inputs


def _allocate(tensor: Tensor, symbols: Mapping[str, int], alignment: int) -> NDArray[Any]:
    shape, strides = layout_of(tensor, symbols)
    reaches = [stride * max(extent - 1, 0) for extent, stride in zip(shape, strides, strict=True)]
    before, after = -sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    memory = np.zeros(before + after + tensor.dtype.itemsize + alignment, np.uint8)
    offset = before + -(memory.ctypes.data + before) % alignment
    return np.ndarray(shape, tensor.dtype, memory, offset, strides)


def random_values(dtype: DType, shape: tuple[int, ...], below: int, positive: bool, rng: np.random.Generator) -> Any:
    kind = kind_of(dtype)
    if kind == "t":
        members = np.empty(shape, dtype)
        for name in dtype.names or ():
            members[name] = random_values(dtype[name], shape, below, positive, rng)
        return members
    if kind in "biu":
        return rng.integers(2 if kind == "b" else min(below, np.iinfo(dtype).max), size=shape)
    real, imaginary = rng.uniform(0.25, 1.25, (2, *shape)) if positive else rng.uniform(-1.5, 1.5, (2, *shape))
    return real + 1j * imaginary if kind == "c" else real


def _indices(tensor: Tensor, count: int, symbols: Mapping[str, int], below: int, rng: np.random.Generator) -> Any:
    """Sorted values run from the first of their range to the last, as offsets do."""
    facts = tensor.facts
    allowed = facts.within.evaluate(symbols) if facts.within else range(max(below, count * facts.distinct))
    positions = rng.choice(len(allowed), count, replace=not facts.distinct) if count else np.zeros(0, int)
    if facts.sorted and count:
        positions.sort()
        positions[-1], positions[0] = len(allowed) - 1, 0
    return allowed.start + allowed.step * positions
