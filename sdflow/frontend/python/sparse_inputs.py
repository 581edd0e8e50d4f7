"""The tensors that stand for a sparse matrix that is an argument, a global or in a closure."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.arguments import SparseSpec
from sdflow.frontend.arrays.guards import Parameter
from sdflow.frontend.arrays.tracer import ArrayTracer
from sdflow.frontend.arrays.values import Array, Sparse
from sdflow.ir import IndexFacts, Tensor
from sdflow.symbolic import Expr, Range, expr, product

if TYPE_CHECKING:
    from sdflow.frontend.index import Format


def argument(t: ArrayTracer, name: str, spec: SparseSpec, parts: Sequence[Any]) -> tuple[Sparse, dict[str, int]]:
    """From the specs of its extents and arrays. Also gives the position in `parts` of each new symbol and tensor."""
    format_, places = spec.format, {}

    def symbol(hint: str, example: int, named: bool = False) -> Expr:
        return t.guards.declare(t.namer.fresh(f"{name}{hint}"), Parameter(example, named=named))

    def tensor(hint: str, *shape: Expr) -> Tensor:
        at = format_.ndim + len(tensors)
        if parts[at].buffer is not None:
            raise Unsupported(f"{name} overlaps an array that is written.", t.location, "Pass a copy of that.")
        made = t.register(f"{name}{hint}", parts[at].dtype, shape)
        t.aliases.born[made.name], places[made.name] = 0, at
        return made

    shape: list[Expr] = []
    for mode in range(format_.ndim):
        shape.append(shape[0] if mode and spec.is_square else symbol(f"_n{mode}", parts[mode].example, named=True))
        places.setdefault(str(shape[-1]), mode)
    tensors: list[Tensor] = []
    positions = [expr(1)]
    for level, mode in enumerate(format_.order):
        if format_.has_offsets(level):
            tensors.append(tensor(f"{level + 1}_pos", product(positions) + 1))
        if not format_.has_coordinates(level):
            positions.append(shape[mode])
            continue
        if not format_.is_singleton(level):
            positions = [symbol(f"{level + 1}_stored", parts[format_.ndim + len(tensors)].shape[0])]
        tensors.append(tensor(f"{level + 1}_crd", *positions))
    values = Array.of(tensor("_vals", *positions))
    longest = {level: longest for level, _, longest in spec.spacings}
    return Sparse(
        format_, tuple(shape), _with_facts(t, format_, shape, tensors, longest), values, spec.is_matrix
    ), places


def is_scipy(value: object) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(value))


def captured(t: ArrayTracer, matrix: Any, name: str, read: Callable[..., Any]) -> Sparse:
    """Its arrays become hidden arguments, as other global arrays do: `read` is `Outside.read`."""
    from sdflow.frontend.index import Format

    if matrix.format not in ("csr", "csc") or matrix.ndim != 2:
        raise Unsupported(
            f"{name} is a {type(matrix).__name__}.", t.location, "Pass it as an argument, or use tocsr()."
        )
    extents, offsets, coordinates, values = (
        read(matrix, part, partial(getattr, matrix, part)) for part in ("shape", "indptr", "indices", "data")
    )
    format_, shape = Format.parse(matrix.format), tuple(map(expr, extents))
    if offsets.shape != (shape[format_.order[0]] + 1,) or coordinates.shape != values.shape:
        raise Unsupported(f"The arrays of {name} do not fit its shape.", t.location, "Build it again from its entries.")
    tensors = [t.tensors[array.load.tensor] for array in (offsets, coordinates)]
    is_matrix = isinstance(matrix, sys.modules["scipy.sparse"].spmatrix)
    return Sparse(format_, shape, _with_facts(t, format_, shape, tensors, {}), values, is_matrix)


def _with_facts(
    t: ArrayTracer, format_: Format, shape: Sequence[Expr], tensors: Sequence[Tensor], longest: Mapping[int, int | None]
) -> tuple[Tensor, ...]:
    known: list[Tensor] = []
    for level, mode in enumerate(format_.order):
        if format_.has_offsets(level):
            offsets, coordinates = tensors[len(known) : len(known) + 2]
            facts = IndexFacts(Range.of(coordinates.shape[0] + 1), sorted=True)
            known.append(replace(offsets, facts=facts, longest=longest.get(level)))
        if format_.has_coordinates(level):
            known.append(replace(tensors[len(known)], facts=IndexFacts(Range.of(shape[mode]))))
    t.tensors.update({tensor.name: tensor for tensor in known})
    return tuple(known)
