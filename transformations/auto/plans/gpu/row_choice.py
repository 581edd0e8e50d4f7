"""Choose a RowPlan."""

from __future__ import annotations

from dataclasses import replace

from sdflow.analysis.cost.shape import Shape
from sdflow.ir import WARP_SIZE, Device, Storage
from sdflow.transformations.auto.plans.gpu.rows import RowPlan
from sdflow.transformations.auto.plans.gpu.runs import Run, chunk_count, run_of, unpeeled_run, unroll_for
from sdflow.transformations.auto.plans.gpu.sizing import (
    BLOCK_THREADS,
    HALF_BYTES,
    LARGE_BLOCK,
    LINE_BYTES,
    SECTOR_BYTES,
    SHORT_SWEEP,
    SMALL_BLOCK,
    VECTOR_BYTES,
    WORD_BYTES,
    blocks_for,
    ceiling,
    power_of_two,
    repeat_for,
    resident_threads,
)
from sdflow.transformations.auto.plans.gpu.sweeps import (
    is_cached,
    is_short,
    is_straight,
    proved_chunks,
    reread,
    rows_per_block,
    runs_once,
    shared_updates,
    team_sweeps,
)

_KEPT_BYTES = 256
"""How much of a row one thread can hold in registers."""

_EASY_SHARE, _AMPLE_SHARE = 1 / 2, 5 / 8
"""How much of that leaves registers for any arithmetic, and how much for most."""

_LONG_ROW = 4096
"""From so many chunks, large blocks read faster: memory then serves fewer rows at once."""

_ROWS_FOR_WIDE_BLOCKS = 4
"""With so many long rows for each multiprocessor, a row gets the widest block that it keeps busy."""

_BUSY = 0.9
"""A team is busy if this share of its loads is of chunks that exist."""

_BATCHES_TO_SHARE = 4
"""A row is shared among blocks only if each thread of one block would make this many batches of loads."""

_LINE_TEAM, _SECTOR_TEAM = LINE_BYTES // VECTOR_BYTES, 4
"""The threads that read a whole line together, and the most that it takes to write a whole sector."""

_NARROW_HALVES = 4
"""How many halves a chunk has where eight would take too many registers."""

_LONE_BLOCK = 640
"""The fewest threads that keep a multiprocessor busy, for a block that has it to itself."""

_SHORT_SHARE = 4
"""A team may be halved only while each thread has at most this many chunks."""

_MOSTLY_BUSY = 3 / 4
"""With a smaller share of useful loads, a smaller team is tried."""

_MOST_JAMMED, _FEW_JAMMED = 4, 2
"""How many rows go through a sweep together: if their vectors are short, and if those would fill the registers."""

_JAMMED_LOAD_BYTES, _JAMMED_UNROLLS = 256, range(2, 9)
"""What a thread loads in one batch of an all-pairs sweep, and how many vectors that may be."""

_THREADS_FOR_PAIRS = 1 / 4
"""The share of the resident threads that an all-pairs kernel needs, since it hardly waits for memory."""

_PAIRS_PER_THREAD = 8
"""Threads that share a row each get at least this many pairs. In all there are at most this many times enough."""


def choose_rows(shape: Shape, device: Device) -> RowPlan:
    sweep = max(team_sweeps(shape), key=lambda sweep: sweep.work)
    if any(tensor.shape and tensor.storage == Storage.REGISTER for tensor in shape.map.tensors.values()):
        return _in_one_thread(shape, sweep, device)
    if shared_updates(shape):
        return _with_workers(shape, sweep, device)
    return _keeping(shape, sweep, device) or _jamming(shape, sweep, device) or _streaming(shape, sweep, device)


def _in_one_thread(shape: Shape, sweep: Shape, device: Device) -> RowPlan:
    """For a row that has arrays of its own in registers."""
    run = unpeeled_run(sweep)
    unroll = SHORT_SWEEP if sweep.trips <= SHORT_SWEEP else unroll_for(sweep, run)
    return RowPlan(1, rows_per_block(shape, 1, device), run.width, unroll)


def _streaming(shape: Shape, sweep: Shape, device: Device) -> RowPlan:
    """Teams grow until they fill the device, and then blocks share a row."""
    run = run_of(sweep, 1) if sweep.sweeps else run_of(sweep)
    chunks, unroll, outputs = chunk_count(sweep, run), unroll_for(sweep, run), shape.trips
    batches_each = 1 if is_cached(shape) else 2
    threads = _team_for(chunks, batches_each * unroll, BLOCK_THREADS) if chunks < _LONG_ROW else LARGE_BLOCK
    while outputs * threads < resident_threads(device) and threads < min(chunks, BLOCK_THREADS):
        threads *= 2
    blocks, batches = 1, chunks // (threads * unroll)
    if batches >= _BATCHES_TO_SHARE and runs_once(sweep, shape) and threads >= BLOCK_THREADS:
        blocks = blocks_for(outputs, threads, batches, device, is_cheap=True)
    if blocks == 1 and chunks >= _LONG_ROW and outputs >= _ROWS_FOR_WIDE_BLOCKS * device.multiprocessors:
        teams = (2 * LARGE_BLOCK, LARGE_BLOCK)
        busy = (team for team in teams if chunks >= _BUSY * team * unroll * ceiling(chunks, team * unroll))
        threads = next(busy, BLOCK_THREADS)
    rows = 1 if blocks > 1 else rows_per_block(shape, threads, device)
    bytes_each = ceiling(chunks, threads) * run.width * run.itemsize
    repeat = 1 if rows == 1 or sweep.sweeps else repeat_for(outputs * threads, bytes_each, device)
    return RowPlan(threads, rows, run.width, unroll, blocks, repeat=repeat)


def _keeping(shape: Shape, sweep: Shape, device: Device) -> RowPlan | None:
    """A row is read once for all its sweeps, if it fits on the chip."""
    tensors = reread(shape)
    if not tensors:
        return None
    sweep = replace(sweep, leader=tensors[0])
    run, narrow = run_of(sweep), run_of(sweep, _NARROW_HALVES)
    plan = _kept_in_chunks(shape, sweep, run, device)
    if plan is None or run.itemsize > HALF_BYTES or plan.threads > BLOCK_THREADS or plan.blocks > 1:
        return plan
    # A row that does not divide evenly needs extra code, and so registers. Eight halves widened at once leave too few.
    is_uneven = run.peel or chunk_count(sweep, run) % plan.threads
    has_weights = any(not s.written and s.tensor not in tensors for part in shape.sweeps for s in part.accesses)
    narrows = is_uneven and (has_weights or (run.peel and not narrow.peel))
    return _kept_in_chunks(shape, sweep, narrow, device) if narrows else plan


def _kept_in_chunks(shape: Shape, sweep: Shape, run: Run, device: Device) -> RowPlan | None:
    chunks, room = proved_chunks(shape, sweep, run), _room(run, len(reread(shape)))
    if chunks is None:
        return None
    threads = max(_team_for(chunks, unroll_for(sweep, run), BLOCK_THREADS), _team_to_hold(chunks, room))
    threads, blocks = _team_for_kept(threads, chunks, run), 1
    easy, ample = max(int(room * _EASY_SHARE), 1), max(int(room * _AMPLE_SHARE), 1)
    if chunks > threads * room:
        # Small blocks share a multiprocessor, so that one computes while another loads.
        blocks = power_of_two(chunks / (BLOCK_THREADS * easy), most=device.blocks_per_cluster)
        threads = BLOCK_THREADS if chunks <= blocks * BLOCK_THREADS * ample else threads
        if chunks > blocks * threads * room:
            return None
    elif run.itemsize == HALF_BYTES and chunks > threads * easy:
        # A block that has a multiprocessor to itself needs more warps for the arithmetic of so many elements.
        sizes = (WARP_SIZE * ceiling(chunks, WARP_SIZE * each) for each in (ample, easy))
        threads = next((size for size in sizes if _LONE_BLOCK <= size <= device.threads_per_block), threads)
    rows = 1 if blocks > 1 else rows_per_block(shape, threads, device)
    unroll = ceiling(chunks, threads * blocks)
    has_one_load = rows > 1 and threads > 1 and unroll * run.width * run.itemsize <= VECTOR_BYTES
    repeat = min(repeat_for(shape.trips * threads, VECTOR_BYTES, device), 2) if has_one_load else 1
    return RowPlan(threads, rows, run.width, unroll, blocks, keep=True, repeat=repeat)


def _jamming(shape: Shape, sweep: Shape, device: Device) -> RowPlan | None:
    """For all pairs of two sets of short vectors, where loads from the cache would take most of the time."""
    vectors = sweep.sweeps or (sweep,)
    is_pairs = len(shape.sizes) + bool(sweep.sweeps) >= 2 and is_cached(shape)
    if not (is_pairs and is_straight(shape) and all(map(is_short, vectors))):
        return None
    run = run_of(max(vectors, key=lambda vector: vector.work))
    vector_bytes, enough = run.length * run.itemsize, int(resident_threads(device) * _THREADS_FOR_PAIRS)
    fills_registers = vector_bytes > VECTOR_BYTES and run.itemsize <= WORD_BYTES and bool(sweep.sweeps)
    threads, jam = 1, _FEW_JAMMED if fills_registers else _MOST_JAMMED
    # Threads that share a row each load another vector. That is slow for long vectors, so it takes fewer rows to pay.
    if sweep.sweeps and shape.trips < (enough // 2 if vector_bytes > SECTOR_BYTES else 2 * enough):
        wanted = _PAIRS_PER_THREAD * enough * jam / max(shape.trips, 1)
        threads = power_of_two(min(wanted, sweep.trips / _PAIRS_PER_THREAD), most=SMALL_BLOCK)
    while jam > 1 and (shape.trips * threads < enough * jam or jam > shape.sizes[shape.memory_order()[0]]):
        jam //= 2
    if shape.trips * threads < enough // 2:
        return None
    if not sweep.sweeps:
        return RowPlan(1, SMALL_BLOCK, run.width, max(chunk_count(sweep, run), 1), jam=jam)
    unroll = min(max(_JAMMED_LOAD_BYTES // max(vector_bytes, 1), _JAMMED_UNROLLS[0]), _JAMMED_UNROLLS[-1])
    return RowPlan(threads, SMALL_BLOCK // threads, 1, unroll, jam=jam)


def _with_workers(shape: Shape, sweep: Shape, device: Device) -> RowPlan:
    """One wave of teams. Their partial results are in registers, or else in shared memory, or else in the cache."""
    run, arrays = unpeeled_run(sweep), max(len(reread(shape)), 1)
    arrays += sum(ceiling(shape.map.tensor(name).dtype.itemsize, run.itemsize) for name in shared_updates(shape))
    most, room, unroll = proved_chunks(shape, sweep, run), _room(run, arrays), unroll_for(sweep, run)
    chunks = most or chunk_count(sweep, run)
    threads = max(_team_for(chunks, unroll, LARGE_BLOCK), _team_to_hold(chunks, room))
    keep = most is not None and most <= threads * room
    if keep:
        unroll = ceiling(chunks, threads)
    elif chunks >= _LONG_ROW:
        threads = device.threads_per_block
    workers = max(min(resident_threads(device) // threads, shape.trips), 1)
    rows = min(max(BLOCK_THREADS // threads, 1), workers)
    return RowPlan(threads, rows, run.width, unroll, keep=keep, workers=workers)


def _room(run: Run, arrays: int) -> int:
    """How many chunks of each of so many arrays a thread can hold."""
    return max(_KEPT_BYTES // (max(run.width * run.itemsize, WORD_BYTES) * arrays), 1)


def _team_to_hold(chunks: int, room: int) -> int:
    return power_of_two(chunks / (room * _EASY_SHARE), most=LARGE_BLOCK)


def _team_for(chunks: int, each: int, most: int) -> int:
    """Threads for about `each` chunks apiece, but for a row of several lines, enough to read a whole line or half."""
    fewest = _LINE_TEAM if chunks >= 2 * _LINE_TEAM else _LINE_TEAM // 2 if chunks > _LINE_TEAM >= each else 1
    return power_of_two(chunks / each, least=fewest, most=most)


def _team_for_kept(threads: int, chunks: int, run: Run) -> int:
    """A team is made large enough to write whole sectors, or is halved if many of its threads would have no chunk.

    Kernels on halves are limited by their instructions and not by memory, so there even a few idle threads matter.
    """

    def loads(team: int) -> int:
        partial_chunks = 2 if run.peel else 0
        return team * (ceiling(chunks, team) + partial_chunks)

    chunk_bytes = run.width * run.itemsize
    if chunks * chunk_bytes >= SECTOR_BYTES and threads < _SECTOR_TEAM:
        return max(threads, min(SECTOR_BYTES // chunk_bytes, _SECTOR_TEAM))
    is_wasteful = run.itemsize == HALF_BYTES or chunks < _MOSTLY_BUSY * threads * ceiling(chunks, threads)
    can_halve = _LINE_TEAM <= threads <= BLOCK_THREADS and chunks <= _SHORT_SHARE * threads
    return threads // 2 if is_wasteful and can_halve and loads(threads // 2) < _BUSY * loads(threads) else threads
