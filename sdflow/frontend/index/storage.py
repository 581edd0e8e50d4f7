"""The arrays that stand for a tensor in a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from sdflow.frontend.index.formats import Format
from sdflow.ir import DType, GraphBuilder, IndexFacts, Operand, Tensor
from sdflow.ir.dtypes import FLOAT64, INT32
from sdflow.symbolic import ONE, Expr, Range, product


@dataclass(frozen=True)
class TensorType:
    """What code is compiled for. The last three are hints for planning, by level; any may be left out.

    shape    by mode
    stored   how many coordinates each level has
    longest  the most coordinates in one segment of each level that has offsets
    """

    format: Format
    dtype: DType = FLOAT64
    offset_dtype: DType = INT32
    coordinate_dtype: DType = INT32
    shape: tuple[int, ...] | None = None
    stored: Mapping[int, int] = field(default_factory=dict)
    longest: Mapping[int, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Stored:
    """A tensor's arrays. `shape` is by mode; `offsets` and `coordinates` are vectors, by level.

    The values of a dense tensor have its shape. Those of a sparse one have an axis for the positions of its last
    level with coordinates, and one for each dense level below that.
    """

    format: Format
    shape: tuple[Expr, ...]
    values: Tensor | Operand
    offsets: Mapping[int, Tensor] = field(default_factory=dict)
    coordinates: Mapping[int, Tensor] = field(default_factory=dict)

    def extent(self, level: int) -> Expr:
        return self.shape[self.format.order[level]]

    @property
    def arrays(self) -> list[Tensor]:
        """Level by level the offsets and the coordinates, where it has them, and then the values."""
        levels = range(self.format.ndim)
        indices = [kind[level] for level in levels for kind in (self.offsets, self.coordinates) if level in kind]
        return [*indices, self.values if isinstance(self.values, Tensor) else self.values.tensor]


def declare(build: GraphBuilder, name: str, kind: TensorType, shape: Sequence[Expr]) -> Stored:
    """Make a tensor's arrays arguments of a graph, under TACO's names: A2_pos, A2_crd and A_vals."""
    format_, shape = kind.format, tuple(shape)
    if format_.is_dense:
        values = build.argument(name, kind.dtype, *shape, strides=dense_strides(format_, shape))
        return Stored(format_, shape, values)
    offsets: dict[int, Tensor] = {}
    coordinates: dict[int, Tensor] = {}
    positions = [ONE]
    for level, mode in enumerate(format_.order):
        prefix = f"{name}{level + 1}"
        if not format_.has_coordinates(level):
            positions.append(shape[mode])
            continue
        segments = product(positions)
        if not format_.is_singleton(level):
            positions = [build.symbol(f"{prefix}_stored", kind.stored.get(level))]
        if format_.has_offsets(level):
            facts, longest = IndexFacts(Range.of(positions[0] + 1), sorted=True), kind.longest.get(level)
            offsets[level] = build.argument(
                f"{prefix}_pos", kind.offset_dtype, segments + 1, facts=facts, longest=longest
            )
        facts = IndexFacts(Range.of(shape[mode]), distinct=level == 0 and format_.levels[0] == "s")
        longest = max(kind.stored.get(level, 0), 2) if format_.is_singleton(level + 1) else None
        coordinates[level] = build.argument(
            f"{prefix}_crd", kind.coordinate_dtype, *positions, facts=facts, longest=longest
        )
    return Stored(format_, shape, build.argument(f"{name}_vals", kind.dtype, *positions), offsets, coordinates)


def dense_strides(format_: Format, shape: Sequence[Expr]) -> tuple[Expr, ...] | None:
    """None where the modes are in order."""
    if format_ == replace(format_, order=()):
        return None
    below = (format_.order[format_.order.index(mode) + 1 :] for mode in range(format_.ndim))
    return tuple(product(shape[mode] for mode in modes) for modes in below)
