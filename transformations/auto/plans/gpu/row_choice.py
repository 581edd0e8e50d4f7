"""Choose a RowPlan. The thresholds come from timing neighbouring plans on an H100."""

from __future__ import annotations

from dataclasses import replace

from sdflow.analysis.cost.shape import Shape
from sdflow.ir import WARP_SIZE, Device, Storage
from sdflow.transformations.auto.plans.gpu.lanes import (
    BLOCK_THREADS,
    SECTOR_BYTES,
    Run,
    blocks_for,
    ceiling,
    chunk_count,
    power_of_two,
    repeat_for,
    resident_threads,
    run_of,
    unpeeled_run,
    unroll_for,
)
from sdflow.transformations.auto.plans.gpu.rows import RowPlan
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
"""How much of a row one thread can hold in registers. Half of that is comfortable."""
_SHORT_SWEEP = 32
_JAMMED_BLOCK, _LONE_BLOCK = 128, 640
_LONG_ROW = 4096
"""From so many chunks, large blocks read faster: memory then serves fewer rows at once."""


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
    unroll = _SHORT_SWEEP if sweep.trips <= _SHORT_SWEEP else unroll_for(sweep, run)
    return RowPlan(1, rows_per_block(shape, 1, device), run.width, unroll)


def _streaming(shape: Shape, sweep: Shape, device: Device) -> RowPlan:
    """Teams grow until they fill the device, and then blocks share a row."""
    run = run_of(sweep, 1 if sweep.sweeps else 16)
    chunks, unroll, outputs = chunk_count(sweep, run), unroll_for(sweep, run), shape.trips
    each = unroll if is_cached(shape) else 2 * unroll
    threads = _team_for(chunks, each, BLOCK_THREADS) if chunks < _LONG_ROW else 512
    while outputs * threads < resident_threads(device) and threads < min(chunks, BLOCK_THREADS):
        threads *= 2
    blocks = 1
    if chunks >= 4 * threads * unroll and runs_once(sweep, shape) and threads >= BLOCK_THREADS:
        blocks = blocks_for(outputs, threads, chunks // (threads * unroll), device, is_cheap=True)
    if blocks == 1 and chunks >= _LONG_ROW and outputs >= 4 * device.multiprocessors:
        fills = (team for team in (1024, 512) if chunks >= 0.9 * team * unroll * ceiling(chunks, team * unroll))
        threads = next(fills, BLOCK_THREADS)
    rows = 1 if blocks > 1 else rows_per_block(shape, threads, device)
    asked = ceiling(chunks, threads) * run.width * run.itemsize
    repeat = 1 if rows == 1 or sweep.sweeps else repeat_for(outputs * threads, asked, device)
    return RowPlan(threads, rows, run.width, unroll, blocks, repeat=repeat)


def _keeping(shape: Shape, sweep: Shape, device: Device) -> RowPlan | None:
    """A row is read once for all its sweeps, if it fits on the chip."""
    tensors = reread(shape)
    if not tensors:
        return None
    sweep = replace(sweep, leader=tensors[0])
    run, narrow = run_of(sweep), run_of(sweep, 4)
    plan = _kept_in_chunks(shape, sweep, run, device)
    if plan is None or run.itemsize > 2 or plan.threads > BLOCK_THREADS or plan.blocks > 1:
        return plan
    # The code for a ragged end takes registers, and eight halves that are widened at once leave too few.
    is_ragged = run.peel or chunk_count(sweep, run) % plan.threads
    has_weights = any(not s.written and s.tensor not in tensors for part in shape.sweeps for s in part.streams)
    narrows = is_ragged and (has_weights or (run.peel and not narrow.peel))
    return _kept_in_chunks(shape, sweep, narrow, device) if narrows else plan


def _kept_in_chunks(shape: Shape, sweep: Shape, run: Run, device: Device) -> RowPlan | None:
    chunks, room = proved_chunks(shape, sweep, run), _room(run, len(reread(shape)))
    if chunks is None:
        return None
    threads = max(_team_for(chunks, unroll_for(sweep, run), BLOCK_THREADS), power_of_two(2 * chunks / room, most=512))
    threads, blocks = _team_for_kept(threads, chunks, run), 1
    easy, ample = max(room // 2, 1), max(5 * room // 8, 1)
    if chunks > threads * room:
        # Small blocks share a multiprocessor, so that one computes while another loads.
        blocks = power_of_two(chunks / (BLOCK_THREADS * easy), most=device.blocks_per_cluster)
        threads = BLOCK_THREADS if chunks <= blocks * BLOCK_THREADS * ample else threads
        if chunks > blocks * threads * room:
            return None
    elif run.itemsize == 2 and chunks > threads * easy:
        # A block that has a multiprocessor to itself needs more warps for the arithmetic of so many elements.
        sizes = (WARP_SIZE * ceiling(chunks, WARP_SIZE * each) for each in (ample, easy))
        threads = next((size for size in sizes if _LONE_BLOCK <= size <= device.threads_per_block), threads)
    rows = 1 if blocks > 1 else rows_per_block(shape, threads, device)
    unroll = ceiling(chunks, threads * blocks)
    is_light = rows > 1 and threads > 1 and unroll * run.width * run.itemsize <= 16
    repeat = min(repeat_for(shape.trips * threads, 16, device), 2) if is_light else 1
    return RowPlan(threads, rows, run.width, unroll, blocks, keep=True, repeat=repeat)


def _jamming(shape: Shape, sweep: Shape, device: Device) -> RowPlan | None:
    """For all pairs of two sets of short vectors, where loads from the cache would take most of the time."""
    vectors = sweep.sweeps or (sweep,)
    is_pairs = len(shape.sizes) + bool(sweep.sweeps) >= 2 and is_cached(shape)
    if not (is_pairs and is_straight(shape) and all(map(is_short, vectors))):
        return None
    run, enough = run_of(max(vectors, key=lambda vector: vector.work)), resident_threads(device) // 4
    size = run.length * run.itemsize
    threads, jam = 1, 4 if size <= 16 or run.itemsize > 4 or not sweep.sweeps else 2
    # Threads that share a row each load another vector, which is dear if it is long.
    if sweep.sweeps and shape.trips < (enough // 2 if size > 32 else 2 * enough):
        threads = power_of_two(min(8 * enough * jam / max(shape.trips, 1), sweep.trips / 8), most=_JAMMED_BLOCK)
    while jam > 1 and (shape.trips * threads < enough * jam or jam > shape.sizes[shape.memory_order()[0]]):
        jam //= 2
    if shape.trips * threads < enough // 2:
        return None
    if sweep.sweeps:
        return RowPlan(threads, _JAMMED_BLOCK // threads, 1, min(max(256 // max(size, 1), 2), 8), jam=jam)
    return RowPlan(1, _JAMMED_BLOCK, run.width, max(chunk_count(sweep, run), 1), jam=jam)


def _with_workers(shape: Shape, sweep: Shape, device: Device) -> RowPlan:
    """One wave of teams. Their partials are in registers, or else in shared memory, or else in the cache."""
    run, arrays = unpeeled_run(sweep), max(len(reread(shape)), 1)
    arrays += sum(ceiling(shape.map.tensor(name).dtype.itemsize, run.itemsize) for name in shared_updates(shape))
    most, room, unroll = proved_chunks(shape, sweep, run), _room(run, arrays), unroll_for(sweep, run)
    chunks = most or chunk_count(sweep, run)
    threads = max(_team_for(chunks, unroll, 512), power_of_two(2 * chunks / room, most=512))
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
    return max(_KEPT_BYTES // (max(run.width * run.itemsize, 4) * arrays), 1)


def _team_for(chunks: int, each: int, most: int) -> int:
    """Threads for about `each` chunks apiece, but where there are many, at least the eight that read a whole line."""
    return power_of_two(chunks / each, least=8 if chunks >= 16 else 4 if chunks > 8 >= each else 1, most=most)


def _team_for_kept(threads: int, chunks: int, run: Run) -> int:
    """A team writes whole sectors. Idle lanes and the ragged ends of a row cost instructions, which halves lack."""

    def slots(team: int) -> int:
        return team * (ceiling(chunks, team) + 2 * bool(run.peel))

    if chunks * run.width * run.itemsize >= SECTOR_BYTES and threads < 4:
        return max(threads, min(SECTOR_BYTES // (run.width * run.itemsize), 4))
    is_wasteful = run.itemsize == 2 or 4 * chunks < 3 * threads * ceiling(chunks, threads)
    can_halve = 8 <= threads <= BLOCK_THREADS and chunks <= 4 * threads
    return threads // 2 if is_wasteful and can_halve and slots(threads // 2) < 0.9 * slots(threads) else threads
