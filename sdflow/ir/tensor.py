"""Tensors, and the memlets that name parts of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

from sdflow.errors import Location
from sdflow.ir.combiner import Combiner
from sdflow.ir.distribution import Blocked
from sdflow.ir.dtypes import DType, dtype_name
from sdflow.ir.scalar import Load
from sdflow.symbolic import Expr, ExprLike, Range, Subset, expr, is_view_axis, product, total
from sdflow.symbolic.expr import without_remainders


class Storage(StrEnum):
    HOST = "host"
    GPU_GLOBAL = "gpu_global"
    GPU_SHARED = "gpu_shared"
    REGISTER = "register"


@dataclass(frozen=True)
class IndexFacts:
    """What holds for the values of an integer argument. It is checked at each call, but for the promise `distinct`."""

    within: Range | None = None
    sorted: bool = False
    distinct: bool = False


@dataclass(frozen=True)
class Fragments:
    """The layout of a tile in registers that the tensor cores use.

    The rows are divided among `warpgroups`, in slabs of 64 of which each warp has 16. Of those, lane l holds the rows
    l // 4 and l // 4 + 8, and of every 8 columns the pair at 2 * (l % 4). A vector has one element for each row.
    """

    warpgroups: int


@dataclass(frozen=True)
class Tensor:
    """An array that lives as long as one run of the scope that owns it, and starts uninitialised.

    strides    in elements; None means row-major without gaps
    owners     the dimensions of a register tensor that are indexed by the executing GPU unit
    resizable  the shape is a tuple of the tensor's own symbols, which `Allocate` and `Swap` assign
    blocked    in a distributed graph, the array that this is one rank's block of
    longest    a hint for planning: the longest segment of offsets, or the longest run of coordinates that repeat
    fragments  which thread of a tile kernel holds which element
    swizzled   a tile in shared memory lies as the tensor cores read it without bank conflicts
    stages     a swizzled tile has this many copies, so that later ones are filled while one is read
    """

    name: str
    dtype: DType
    shape: tuple[Expr, ...] = ()
    strides: tuple[Expr, ...] | None = None
    storage: Storage = Storage.HOST
    owners: tuple[int, ...] = ()
    resizable: bool = False
    facts: IndexFacts = IndexFacts()
    location: Location | None = field(default=None, compare=False)
    blocked: Blocked | None = None
    longest: int | None = None
    fragments: Fragments | None = None
    swizzled: bool = False
    stages: int = 1

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Expr:
        return product(self.shape)

    @cached_property
    def layout(self) -> tuple[Expr, ...]:
        """The strides, spelled out."""
        if self.strides is not None:
            return self.strides
        return tuple(product(self.shape[axis + 1 :]) for axis in range(self.ndim))

    @cached_property
    def symbols(self) -> frozenset[str]:
        return frozenset().union(*(part.symbols for part in self.shape + (self.strides or ())))

    @property
    def bears_on_symbols(self) -> bool:
        """Whether the declaration tells anything of symbols: the tensor's own sizes, or values bound from it."""
        return self.resizable or self.facts != IndexFacts()

    def offset(self, indices: tuple[Expr, ...]) -> Expr:
        """How many elements from the first one the element at `indices` lies."""
        return total(index * stride for index, stride in zip(indices, self.layout, strict=True))

    def strides_in(self, view: Subset) -> list[Expr] | None:
        """How far apart the neighbours along each axis of a view lie; None unless that is the same everywhere."""
        offset = without_remainders(self.offset(view.indices))
        slopes = (offset.coefficient(f"_{axis}") for axis in range(len(view.shape)))
        strides = [slope for slope in slopes if slope is not None and not any(map(is_view_axis, slope.symbols))]
        return strides if len(strides) == len(view.shape) else None

    def whole(self) -> Memlet:
        return Memlet(self.name, Subset.whole(self.shape))

    def part(self, *parts: ExprLike | Range) -> Memlet:
        return Memlet(self.name, Subset.of(*parts))

    def __getitem__(self, indices: ExprLike | tuple[ExprLike, ...]) -> Load:
        return Load(self.name, tuple(map(expr, indices if isinstance(indices, tuple) else (indices,))), self.dtype)

    def __iter__(self) -> Iterator[Load]:
        raise TypeError(f"the tensor {self.name} is not iterable")  # `__getitem__` would never end

    def unblocked(self) -> Tensor:
        """The array that this is a block of, or else itself."""
        if self.blocked is None:
            return self
        axis = self.blocked.axis
        return replace(self, shape=(*self.shape[:axis], self.blocked.extent, *self.shape[axis + 1 :]), blocked=None)

    def __str__(self) -> str:
        text = f"{self.name}: {dtype_name(self.dtype)}" + (f"[{', '.join(map(str, self.shape))}]" if self.shape else "")
        remarks = {
            f"strides ({', '.join(map(str, self.strides or ()))})": self.strides is not None,
            str(self.storage): self.storage != Storage.HOST,
            f"owners {self.owners}": bool(self.owners),
            f"fragments of {self.fragments and self.fragments.warpgroups} warpgroups": self.fragments is not None,
            "swizzled": self.swizzled,
            f"in {self.stages} stages": self.stages != 1,
            "resizable": self.resizable,
            f"within {self.facts.within}": self.facts.within is not None,
            str(self.blocked): self.blocked is not None,
            "sorted": self.facts.sorted,
            "distinct": self.facts.distinct,
        }
        return " ".join([text, *(remark for remark, applies in remarks.items() if applies)])


@dataclass(frozen=True)
class Memlet:
    """The data that moves along an edge. With `wcr`, a write means `t[s] = combine(t[s], v)`.

    Without a tensor the edge only orders. On a map's outside there is no subset: it is computed from the body.
    """

    tensor: str | None = None
    subset: Subset | None = None
    wcr: Combiner | None = None

    @classmethod
    def of(cls, element: Load, wcr: Combiner | None = None) -> Memlet:
        return cls(element.tensor, Subset(element.indices), wcr)

    @property
    def name(self) -> str:
        """The tensor, for a memlet known to carry data."""
        assert self.tensor is not None
        return self.tensor

    @property
    def indices(self) -> tuple[Expr, ...]:
        assert self.subset is not None
        return self.subset.indices

    @property
    def shape(self) -> tuple[Expr, ...]:
        assert self.subset is not None
        return self.subset.shape

    def __str__(self) -> str:
        return (self.tensor or "") + (f"[{self.subset}]" if self.subset and str(self.subset) else "")
