"""`sdflow.DistributedArray`."""

from __future__ import annotations

import itertools
import math
import operator
import os
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from sdflow.ir.dtypes import DType, dtype_name
from sdflow.runtime.calling.arrays import Array, DeviceArray, HostArray
from sdflow.runtime.calling.caller import Caller
from sdflow.runtime.calling.libraries import library_of
from sdflow.runtime.calling.signature import ArgumentError
from sdflow.runtime.mpi.ranks import Ranks
from sdflow.runtime.mpi.rows import Bounds, Box, Transfer, box_of, even_bounds, on_host
from sdflow.runtime.mpi.world import ranks_of


class DistributedArray:
    """An array that is cut along one axis into a block for each MPI rank. A program takes it as the whole array.

    Make one with `from_local`, `load` or `scatter`. Every rank has to call these, and `gather` and `save`.
    `comm` is a communicator of mpi4py, by default MPI.COMM_WORLD.
    """

    def __init__(self, local: Any, axis: int, bounds: Bounds, ranks: Ranks) -> None:
        view = _view(local)
        self._local, self._axis, self._bounds, self._ranks = local, axis, bounds, ranks
        self._dtype, self._shape = view.dtype, _with_rows(view.shape, axis, bounds[-1])

    @classmethod
    def from_local(cls, block: Any, axis: int = 0, *, comm: Any = None) -> DistributedArray:
        """Joins the ranks' blocks in their order, without a copy. A block may be empty, and may be on a GPU."""
        ranks = ranks_of(comm)
        with ranks.preparing():
            view = _view(block)
            axis = _checked_axis(axis, view.shape)
        shape = ", ".join(":" if other == axis else str(extent) for other, extent in enumerate(view.shape))
        with ranks.together(f"joins blocks of {view.dtype}[{shape}]"):
            return cls(block, axis, (0, *itertools.accumulate(ranks.collect(view.shape[axis]))), ranks)

    @classmethod
    def load(cls, path: str | os.PathLike[str], axis: int = 0, *, comm: Any = None) -> DistributedArray:
        """Each rank reads an even share of a .npy file."""
        from sdflow.runtime.mpi import npy

        ranks = ranks_of(comm)
        with ranks.preparing():
            stored = npy.mapped(path)
            axis = _checked_axis(axis, stored.shape)
            bounds = even_bounds(stored.shape[axis], ranks.size)
            block = npy.read_rows(stored, axis, range(*bounds[ranks.rank : ranks.rank + 2]))
        with ranks.together(f"loads {stored.dtype}{list(stored.shape)} along axis {axis}"):
            return cls(block, axis, bounds, ranks)

    @classmethod
    def scatter(cls, array: Any, axis: int = 0, *, root: int = 0, comm: Any = None) -> DistributedArray:
        """Deals out even shares of the array that `root` gives. What the other ranks give is ignored."""
        ranks = ranks_of(comm)
        with ranks.preparing():
            root = _checked_root(root, ranks)
            whole = _host_copy_or_view(array) if ranks.rank == root else None
        with ranks.together(f"scatters from rank {root} along axis {axis}"):
            dtype, shape = ranks.collect(None if whole is None else (whole.dtype, whole.shape))[root]
            axis = _checked_axis(axis, shape)
            held = np.empty(_with_rows(shape, axis, 0), dtype) if whole is None else whole
            on_root = cls(held, axis, tuple(shape[axis] * (rank > root) for rank in range(ranks.size + 1)), ranks)
            return moved(on_root, axis, even_bounds(shape[axis], ranks.size))

    @property
    def local(self) -> Any:
        """This rank's block. Writing to it changes the array."""
        return self._local

    @property
    def axis(self) -> int:
        return self._axis

    @property
    def bounds(self) -> tuple[int, ...]:
        """Rank `r` holds the positions from `bounds[r]` up to `bounds[r + 1]` along the axis."""
        return self._bounds

    @property
    def rows(self) -> slice:
        """This rank's positions along the axis."""
        return slice(*self._bounds[self._ranks.rank : self._ranks.rank + 2])

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the whole array."""
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    def gather(self, root: int | None = 0) -> HostArray | None:
        """The whole as a new NumPy array on `root`, and None on the other ranks. With `root=None`, all get it."""
        ranks, everything = self._ranks, tuple(map(range, self._shape))
        with ranks.preparing():
            root = None if root is None else _checked_root(root, ranks)
            transfer = Transfer(ranks, _host_copy_or_view(self._local), self._axis, self._bounds)
            whole = np.empty(self._shape, self._dtype) if root in (None, ranks.rank) else None
        with ranks.together(f"gathers {described(self)} on {'all ranks' if root is None else f'rank {root}'}"):
            if whole is None:
                assert root is not None
                transfer.offer(root, everything)
            elif root is None:
                transfer.to_all(everything, whole)
            else:
                transfer.request(everything, whole)
            transfer.run()
        return whole

    def save(self, path: str | os.PathLike[str]) -> None:
        """Each rank writes its block to one .npy file. An earlier file stays as it is until all have succeeded."""
        from sdflow.runtime.mpi import npy

        with self._ranks.preparing():
            path, block = Path(path), _host_copy_or_view(self._local)
        npy.write_rows(path, self._ranks, block, self._shape, self._axis, self.rows.start)

    def __repr__(self) -> str:
        own = f"rank {self._ranks.rank} of {self._ranks.size} holds {self.rows.start}:{self.rows.stop}"
        return f"<DistributedArray {dtype_name(self._dtype)}{list(self._shape)}; {own} of axis {self._axis}>"

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        remedy = "Pass it to a program, or take its .local or its .gather()."
        raise ArgumentError("NumPy cannot see all of a distributed array.", remedy=remedy)

    def __reduce__(self) -> NoReturn:
        remedy = "Take its .local or its .gather(). For a copy, give from_local a copy of its .local."
        raise ArgumentError("A distributed array cannot be pickled or copied by one rank.", remedy=remedy)


def ranks_holding(array: DistributedArray) -> Ranks:
    return array._ranks


def described(array: DistributedArray) -> str:
    """Alike on all ranks, and short on any number of them."""
    cuts = array.bounds if len(array.bounds) < 10 else f"#{hash(array.bounds) % 16**8:08x}"
    return f"{array.dtype}{list(array.shape)} cut at {cuts} along axis {array.axis}"


def moved(array: DistributedArray, axis: int, bounds: Bounds) -> DistributedArray:
    """A copy on the host that is cut in another way. The ranks must be together."""
    ranks = ranks_holding(array)
    boxes: list[Box] = [box_of(array.shape, axis, range(*ends)) for ends in itertools.pairwise(bounds)]
    block = np.empty(tuple(map(len, boxes[ranks.rank])), array.dtype)
    Transfer(ranks, _host_copy_or_view(array.local), array.axis, array.bounds).to_each(boxes, block)
    return DistributedArray(block, axis, bounds, ranks)


def _view(value: Any) -> Array:
    library = library_of(value)
    if library is None:
        raise ArgumentError(f"A distributed array is made of arrays, not of {type(value).__name__}.")
    view = library.view(value)
    if view.dtype.hasobject or not view.dtype.isnative:
        raise ArgumentError(f"An array of {view.dtype} cannot be distributed.", remedy="Convert it with astype.")
    return view


def _host_copy_or_view(value: Any) -> HostArray:
    if not isinstance(view := _view(value), DeviceArray):
        return view
    caller = Caller()
    caller.view(value)
    ordering = caller.ordering()
    with ordering.context():
        return on_host(view, ordering.stream)


def _with_rows(shape: tuple[int, ...], axis: int, rows: int) -> tuple[int, ...]:
    return (*shape[:axis], rows, *shape[axis + 1 :])


def _checked_axis(axis: int, shape: tuple[int, ...]) -> int:
    if not -len(shape) <= operator.index(axis) < len(shape):
        raise ArgumentError(f"An array of shape {shape} has no axis {axis} to distribute.")
    return int(axis) % len(shape)


def _checked_root(root: int, ranks: Ranks) -> int:
    if not 0 <= operator.index(root) < ranks.size:
        raise ArgumentError(f"There is no rank {root}: they go from 0 to {ranks.size - 1}.")
    return int(root)
