"""Dense arrays into levels and back, and the dense answer, written without the code under test."""

import itertools

import numpy as np

import sdflow
from sdflow.frontend.index import Format, TensorType, lower, parse
from sdflow.frontend.index.notation import Access, Binary, Negation, Number


def _group_end(format_, level):
    return _group_end(format_, level + 1) if format_.is_singleton(level + 1) else level + 1


def pack(dense, format_, index_dtype=np.int32):
    """The arrays of a tensor, as a graph takes them."""
    if format_.is_dense:
        return [dense.transpose(format_.order).copy().transpose(np.argsort(format_.order).astype(int))]
    dense = dense.transpose(format_.order)
    entries, prefixes, arrays, level = [tuple(entry) for entry in np.argwhere(dense)], [()], [], 0
    while level < format_.sparse_depth:
        end = _group_end(format_, level)
        if not format_.has_coordinates(level):
            prefixes = [(*prefix, at) for prefix in prefixes for at in range(dense.shape[level])]
        else:
            segments = [sorted({entry[:end] for entry in entries if entry[:level] == prefix}) for prefix in prefixes]
            prefixes = list(itertools.chain(*segments))
            arrays += [np.cumsum([0, *map(len, segments)]).astype(index_dtype)] * format_.has_offsets(level)
            arrays += [np.array([prefix[at] for prefix in prefixes], index_dtype) for at in range(level, end)]
        level = end
    values = np.array([dense[prefix] for prefix in prefixes], dense.dtype)
    return [*arrays, values.reshape(len(prefixes), *dense.shape[level:])]


def unpack(arrays, format_, shape):
    """The dense array. The entries must be sorted and without repeats, and the offsets complete."""
    if format_.is_dense:
        return arrays
    arrays, prefixes, shape = list(arrays), [()], [shape[mode] for mode in format_.order]
    for level in range(format_.sparse_depth):
        if not format_.has_coordinates(level):
            prefixes = [(*prefix, at) for prefix in prefixes for at in range(shape[level])]
            continue
        if format_.is_singleton(level):
            offsets = range(len(prefixes) + 1)
        else:
            offsets = arrays.pop(0) if level else [0, len(arrays[0])]
        coordinates = arrays.pop(0)
        assert (offsets[0], offsets[-1]) == (0, len(coordinates)) and (np.diff(offsets) >= 0).all()
        segments = zip(prefixes, itertools.pairwise(offsets), strict=True)
        prefixes = [(*prefix, at) for prefix, (start, stop) in segments for at in coordinates[start:stop]]
    assert prefixes == sorted(set(prefixes))
    dense = np.zeros(shape, arrays[0].dtype)
    for prefix, value in zip(prefixes, arrays[0], strict=True):
        dense[prefix] = value
    return dense.transpose(np.argsort(format_.order))


def dense_answer(assignment, operands, sizes):
    """Each value has an axis for every index, of length one where it does not depend on it."""
    names = assignment.indices
    grid = dict(zip(names, np.ix_(*(np.arange(sizes[name]) for name in names)), strict=True))

    def value(node):
        if isinstance(node, Number):
            return node.value
        if isinstance(node, Access):
            return operands[node.tensor][tuple(grid[index] for index in node.indices)]
        if isinstance(node, Negation):
            return -value(node.operand)
        if isinstance(node, Binary):
            operation = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}[node.operator]
            return operation(value(node.left), value(node.right))
        return value(node.operand).sum(tuple(map(names.index, node.indices)), keepdims=True)

    shape = [sizes[index] for index in assignment.result.indices]
    return np.broadcast_to(value(assignment.value), shape + [1] * (len(names) - len(shape))).reshape(shape)


STRUCTURES = ("scattered", "no entries", "empty rows", "one long row", "full")


def random_tensor(rng, shape, structure="scattered", dtype=np.float64):
    """Small whole numbers, whose sums are exact in any order."""
    values = (rng.integers(1, 5, shape) * rng.choice([-1, 1], shape)).astype(dtype)
    keep = np.asarray(rng.random(shape) < {"no entries": 0, "full": 1, "one long row": 0.1}.get(structure, 0.45))
    if structure == "empty rows" and keep.size and shape:
        keep[[0, shape[0] // 2, -1]] = False
    if structure == "one long row" and keep.size and shape:
        keep[shape[0] // 3] = True
    return np.where(keep, values, 0).astype(dtype)


class Problem:
    """An expression with its formats and sizes. `formats` is like "A:ds x:s"; other tensors are dense."""

    def __init__(self, text, formats="", sizes=None, dtype=np.float64, index_dtype=np.int32, **hints):
        self.assignment, self.formats, self.index_dtype, self.dtype = parse(text), formats, index_dtype, dtype
        self.sizes = dict.fromkeys(self.assignment.indices, 5) | (sizes or {})
        given = dict(item.split(":", 1) for item in formats.split())

        def type_of(access):
            format_ = Format.parse(given.get(access.tensor, "d" * len(access.indices)))
            indices = np.dtype(index_dtype)
            return TensorType(format_, np.dtype(dtype), indices, indices, self.shape(access), **hints)

        self.types = {access.tensor: type_of(access) for access in self.assignment.accesses}
        self.lowered = lower(self.assignment, self.types, type_of(self.assignment.result))
        self.graph = self.lowered.graph

    def __repr__(self):
        return f"Problem({str(self.assignment)!r}, {self.formats!r}, {self.sizes})"

    def shape(self, access):
        return tuple(self.sizes[index] for index in access.indices)

    def operands(self, rng, structure="scattered"):
        return {
            name: random_tensor(rng, kind.shape, "full" if kind.format.is_dense else structure, self.dtype)
            for name, kind in self.types.items()
        }

    def run(self, compiled, operands):
        """The result's arrays."""
        arrays, symbols = [], {}
        for given in self.lowered.inputs:
            arrays += pack(operands[given.tensor], given.stored.format, self.index_dtype)
            symbols |= zip(map(str, given.stored.shape), operands[given.tensor].shape, strict=True)
        symbols |= zip(map(str, self.lowered.result.shape), self.shape(self.assignment.result), strict=True)
        return compiled(*arrays, **symbols)

    def result(self, compiled, operands):
        return unpack(self.run(compiled, operands), self.lowered.result.format, self.shape(self.assignment.result))

    def check(self, target, structures=STRUCTURES, seed=0):
        compiled, rng = sdflow.compile(self.graph, target), np.random.default_rng(seed)
        for structure in structures:
            operands = self.operands(rng, structure)
            expected = dense_answer(self.assignment, operands, self.sizes)
            np.testing.assert_allclose(self.result(compiled, operands), expected, rtol=1e-13, err_msg=structure)
