"""One call of a distributed graph: from the whole arrays that it is about to this rank's blocks, and back."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from sdflow.errors import Unsupported
from sdflow.ir import Blocked, Result, Results
from sdflow.ir.graph import flatten_results
from sdflow.runtime.calling.arrays import Array, DeviceArray, is_row_major, is_writable
from sdflow.runtime.calling.call import Call, nested
from sdflow.runtime.calling.caller import Caller
from sdflow.runtime.calling.shortcuts import native
from sdflow.runtime.calling.signature import ArgumentError, Binding, Signature
from sdflow.runtime.executables import Executable
from sdflow.runtime.gpu.queue import Stream
from sdflow.runtime.mpi.array import DistributedArray, described, moved, ranks_holding
from sdflow.runtime.mpi.messages import running_on
from sdflow.runtime.mpi.ranks import ALONE, Ranks
from sdflow.runtime.mpi.rows import Bounds, assign, even_bounds, on_host
from sdflow.runtime.mpi.stand_ins import StandIns
from sdflow.runtime.mpi.world import ranks_of


def ranks_for(values: Iterable[Any]) -> Ranks:
    """Those that hold a call's distributed arrays, or else all."""
    found = {ranks_holding(value) for value in values if isinstance(value, DistributedArray)}
    if len(found) > 1:
        raise ArgumentError("The arrays are distributed over different communicators.", remedy="Give them one comm=.")
    return found.pop() if found else ranks_of()


class Share:
    """`values` go by the graph's names, and `caller` has viewed the plain arrays among them.

    A plain array may stand for a blocked argument: each rank then works on its part of it, and gets the others' writes.
    If no argument is distributed, neither is a result. The ranks must be `preparing`.
    """

    def __init__(self, signature: Signature, values: Mapping[str, Any], caller: Caller, ranks: Ranks) -> None:
        self.signature, self.caller, self.given, self.ranks = signature, caller, values, ranks
        self._blocked = {tensor.name: tensor.blocked for tensor in signature.inputs if tensor.blocked}
        self._whole = signature.whole.unify(self._as_whole())
        self.partitions = self._partitions()
        self._blocks = {name: self._block(name, blocked) for name, blocked in self._blocked.items()}
        views = {name: caller.view(block.local) for name, block in self._blocks.items()}
        self.binding = signature.bind({**self._whole.arrays, **views, **self._whole.symbols, **self._own_symbols()})

    def run(self, executable: Executable, binding: Binding, out: Any, version: str = "") -> Any:
        """`executable` is this rank's variant of the graph, whose `version` must be the same on all."""
        results = list(flatten_results(self.signature.results))
        outs = list(out) if isinstance(out, tuple | list) else [out] * (out is not None)
        blocks_of_out = [self._out(*pair) for pair in zip(results, outs, strict=False)] + outs[len(results) :]
        call = Call(_Agreeing(executable, self.ranks), self.caller, binding, None if out is None else blocks_of_out)
        with self.ranks.together(self._doing(version)), running_on(self.ranks, self.partitions):
            returned = list(_flattened(self.signature.results, native.in_pool(call.run)))
        for name in self.signature.written:
            if name in self._blocked:
                self._write_back(name)
        homes = {name: self._origin(value) for name, value in self.given.items()}
        for at, (result, value) in enumerate(zip(results, returned, strict=True)):
            if outs and outs[at] is not None:
                returned[at] = outs[at]
            elif blocked := self.signature.tensors[result.tensor].blocked:
                if result.tensor not in homes:
                    homes[result.tensor] = self._result(value, blocked)
                returned[at] = homes[result.tensor]
        return nested(self.signature.results, iter(returned))

    # ---- Arguments ----

    def _as_whole(self) -> dict[str, Any]:
        values, stand_ins = dict(self.given), StandIns()
        for name, value in self.given.items():
            if name in self._blocked and isinstance(value, DistributedArray | np.ndarray | DeviceArray):
                values[name] = stand_ins.whole(value)
            elif isinstance(value, DistributedArray):
                remedy = f"Pass {name}.gather(root=None), or name {name} in the axes of Distribute."
                raise ArgumentError(f"{self.signature.name} needs all of {name} on every rank.", remedy=remedy)
        return values

    def _partitions(self) -> dict[str, Bounds]:
        """Each is cut as the largest argument on it is, or else evenly."""
        assert self.signature.distribution is not None
        partitions = {
            partition.start: even_bounds(partition.extent.evaluate(self._whole.symbols), self.ranks.size)
            for partition in self.signature.distribution.partitions
        }
        for name in sorted(self._blocked, key=lambda name: self.given[name].size):
            value, blocked = self.given[name], self._blocked[name]
            if isinstance(value, DistributedArray) and value.axis == blocked.axis:
                partitions[blocked.partition] = value.bounds
        return partitions

    def _own_symbols(self) -> dict[str, int]:
        distribution, rank = self.signature.distribution, self.ranks.rank
        assert distribution is not None
        symbols = {distribution.first: int(rank == 0), distribution.last: int(rank == self.ranks.size - 1)}
        for partition in distribution.partitions:
            start, stop = self.partitions[partition.start][rank : rank + 2]
            symbols |= {partition.start: start, partition.length: stop - start}
        return symbols

    def _block(self, name: str, blocked: Blocked) -> DistributedArray:
        """The argument as the graph takes it: a copy, if it is cut or laid out in another way."""
        value, axis, bounds = self.given[name], blocked.axis, self.partitions[blocked.partition]
        if not isinstance(value, DistributedArray):
            whole = self._origin(value) if isinstance(value, DeviceArray) else value
            value = DistributedArray(_rows(whole, axis, *bounds[self.ranks.rank :][:2]), axis, bounds, self.ranks)
        view, is_cut_alike = Caller().view(value.local), (value.axis, value.bounds) == (axis, bounds)
        if name in self.signature.written and not is_writable(view):
            raise ArgumentError(f"{self.signature.name} writes to {name}, which is read-only.", remedy="Pass a copy.")
        if isinstance(view, DeviceArray):
            if not is_cut_alike or (isinstance(self.given[name], DeviceArray) and self.ranks.size > 1):
                remedy = f"Pass a distributed array that is cut at {bounds} along axis {axis}."
                raise Unsupported(f"{name} is on a GPU, and is not cut as {self.signature.name} needs.", remedy=remedy)
            return value
        if is_cut_alike:
            return value if is_row_major(view) else DistributedArray(view.copy(), axis, bounds, self.ranks)
        with self.ranks.together(f"moves {name}, which is {described(value)}"):
            return moved(value, axis, bounds)

    def _write_back(self, name: str) -> None:
        given, block = self.given[name], self._blocks[name]
        if isinstance(given, np.ndarray):
            given[...] = block.gather(root=None) if self.ranks.size > 1 else block.local
            self.caller.write_back(given)
        elif isinstance(given, DistributedArray) and block is not given:
            with self.ranks.together(f"moves {name} back"):
                Caller().view(given.local)[...] = moved(block, given.axis, given.bounds).local

    def _origin(self, value: Any) -> Any:
        origin = self.caller.origins.get(id(value))
        return origin.value if origin else value

    def _doing(self, version: str) -> str:
        """Ranks that differ in this would wait for each other for ever, or compute on different values."""
        values = {**self._whole.arrays, **self.given, **self._whole.symbols}
        names = dict.fromkeys((*self.signature.arguments, *sorted(self._whole.symbols)))
        shown = (f"{name} = {_summary(values[name])}" for name in names if name in values and self.ranks.size > 1)
        return f"calls {self.signature.name} with {', '.join(shown)}" + (version and f" (graph {version[:8]})")

    # ---- Results ----

    def _placed(self, blocked: Blocked) -> tuple[Bounds, int]:
        """The bounds of a result's rows, and how many spare rows this rank's block has before its own."""
        runs, symbols, rank = self.partitions[blocked.partition], self._whole.symbols, self.ranks.rank
        offset, extent = blocked.offset.evaluate(symbols), max(blocked.extent.evaluate(symbols), 0)
        bounds = (0, *(min(max(position - offset, 0), extent) for position in runs[1:-1]), extent)
        return bounds, max(bounds[rank] + offset - (runs[rank] if rank else -blocked.before), 0)

    def _result(self, block: Any, blocked: Blocked) -> Any:
        bounds, spare = self._placed(blocked)
        own = _rows(block, blocked.axis, spare, spare + bounds[self.ranks.rank + 1] - bounds[self.ranks.rank])
        result = DistributedArray(own, blocked.axis, bounds, self.ranks)
        if any(isinstance(value, DistributedArray) for value in self.given.values()):
            return result
        return result.gather(root=None) if self.ranks.size > 1 else own

    def _out(self, result: Result, out: Any) -> Any:
        blocked = self.signature.tensors[result.tensor].blocked
        if out is None or not (blocked or isinstance(out, DistributedArray)):
            return out
        if blocked is None:
            raise ArgumentError(f"Every rank gets all of {result.tensor}.", remedy="Pass a plain array as out=.")
        bounds, _ = self._placed(blocked)
        if bounds != self.partitions[blocked.partition] or blocked.before or blocked.after or blocked.offset != 0:
            raise Unsupported(f"The rows of {result.tensor} are shifted, so it has no out=.", remedy="Leave it out.")
        if isinstance(out, DistributedArray) and (out.axis, out.bounds) == (blocked.axis, bounds):
            return out.local
        if isinstance(out, DistributedArray) or self.ranks.size > 1:
            raise ArgumentError(f"out= has to be distributed along axis {blocked.axis}, and cut at {bounds}.")
        return out


def binding_alone(signature: Signature, values: Mapping[str, Any], caller: Caller) -> Binding:
    """For tools that repeat parts of a call, as they please."""
    if any(isinstance(value, DistributedArray) for value in values.values()):
        remedy = "Pass plain arrays, to time one rank alone; or time whole calls."
        raise Unsupported("A call on distributed arrays cannot be profiled or tuned.", remedy=remedy)
    return Share(signature, values, caller, ALONE).binding


class _Agreeing(Executable):
    """Leaves the first rank's bits in all that is replicated, since each rank's plan may round in its own way."""

    def __init__(self, inner: Executable, ranks: Ranks) -> None:
        super().__init__(inner.signature)
        self.inner, self.ranks, self.needs_gpu = inner, ranks, inner.needs_gpu

    def wants_on_device(self, name: str) -> bool:
        return self.inner.wants_on_device(name)

    def run(
        self, arrays: Mapping[str, Array], symbols: Mapping[str, int], stream: Stream | None, stack: ExitStack
    ) -> dict[str, Array]:
        resized = self.inner.run(arrays, symbols, stream, stack)
        for name in self.signature.written if self.ranks.size > 1 else ():
            tensor, array = self.signature.tensors[name], {**arrays, **resized}[name]
            if tensor.blocked is None:
                values = on_host(array, stream)
                self.ranks.broadcast(values)
                assign(array, values, stream)
        return resized


def _rows(array: Any, axis: int, start: int, stop: int) -> Any:
    is_all = (start, stop) == (0, array.shape[axis])
    return array if is_all else array[(*[slice(None)] * axis, slice(start, stop))]


def _flattened(results: Results, value: Any) -> Iterable[Any]:
    if isinstance(results, tuple):
        return [leaf for pair in zip(results, value, strict=True) for leaf in _flattened(*pair)]
    return [] if results is None else [value]


def _summary(value: Any) -> str:
    if isinstance(value, DistributedArray):
        return described(value)
    if isinstance(value, DeviceArray):
        return f"{value.dtype}{list(value.shape)}"
    if isinstance(value, np.ndarray) and value.ndim:
        checksum = zlib.crc32(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        return f"{value.dtype}{list(value.shape)} with checksum {checksum:08x}"
    return str(value)
