"""What the communication nodes do."""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from sdflow.ir import Communication
from sdflow.ir.library import AllGather, AllReduce, ExclusiveScan, HaloExchange
from sdflow.ir.library.communication import RowTransfer
from sdflow.runtime.calling.arrays import Array
from sdflow.runtime.gpu.queue import Queue
from sdflow.runtime.gpu.routines.launcher import Launcher
from sdflow.runtime.mpi.combining import fill_with_identity
from sdflow.runtime.mpi.ranks import ALONE, Ranks
from sdflow.runtime.mpi.rows import Bounds, Transfer, assign, box_of, on_host

_running: ContextVar[tuple[Ranks, Mapping[str, Bounds]] | None] = ContextVar("running", default=None)


@contextlib.contextmanager
def running_on(ranks: Ranks, partitions: Mapping[str, Bounds]) -> Iterator[None]:
    """Says whom the nodes talk to meanwhile. Outside it, a rank is alone."""
    token = _running.set((ranks, partitions))
    try:
        yield
    finally:
        _running.reset(token)


def run(node: Communication, *operands: Array) -> None:
    _communicate(node, operands, None)


def run_on_gpu(node: Communication, gpu: Launcher, *operands: Array) -> None:
    _communicate(node, operands, gpu.queue)


def _communicate(node: Communication, operands: Sequence[Any], queue: Queue | None) -> None:
    """The node's corner, if it has one, is the last operand. With a queue, any of them may be on its device."""
    ranks, partitions = _running.get() or (ALONE, {})
    x, out = operands[:2]
    if not isinstance(node, RowTransfer):
        _collective(node, ranks, x, out, queue)
        return
    runs = partitions.get(node.partition) or (0, x.shape[node.axis] - node.before - node.after)
    transfer = Transfer(ranks, x, node.axis, (-node.before, *runs[1:-1], runs[-1] + node.after), queue)
    if isinstance(node, HaloExchange):
        _halo(transfer, runs[:-1], node.low_from, out)
        _halo(transfer, runs[1:], node.high_from, operands[2])
        transfer.run()
        return
    wanted = tuple(range(at, at + extent) for at, extent in zip(operands[2].tolist(), out.shape, strict=True))
    if isinstance(node, AllGather):
        transfer.to_all(wanted, out)
    else:
        transfer.to_each(ranks.collect(wanted), out)


def _collective(node: Communication, ranks: Ranks, x: Array, out: Array, queue: Queue | None) -> None:
    values = on_host(x, queue)
    if isinstance(node, ExclusiveScan):
        ranks.exclusive_scan(values, node.combiner)
        if ranks.rank == 0:
            fill_with_identity(node.combiner, values)
    elif isinstance(node, AllReduce):
        ranks.all_reduce(values, node.combiner)
    else:
        ranks.broadcast(values)
    assign(out, values, queue)


def _halo(transfer: Transfer, ends: Bounds, distance: int, out: Array) -> None:
    """Rank `r` wants the rows that begin at `distance` from `ends[r]`. Only those nearby are looked at."""
    own, depth = transfer.ranks.rank, out.shape[transfer.axis]
    low, high = transfer.bounds[own : own + 2]
    nearby = range(bisect.bisect_right(ends, low - distance - depth), bisect.bisect_left(ends, high - distance))
    for rank in {*nearby, own} if depth else ():
        wanted = box_of(out.shape, transfer.axis, range(ends[rank] + distance, ends[rank] + distance + depth))
        if rank == own:
            transfer.request(wanted, out)
        else:
            transfer.offer(rank, wanted)
