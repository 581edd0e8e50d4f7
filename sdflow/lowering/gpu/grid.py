"""A kernel from outside: how many launches its grid takes, and what its compiler is promised."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sdflow.analysis import facts_at
from sdflow.analysis.gpu.kernel import KernelAnalysis
from sdflow.analysis.gpu.reductions import ThreadReduction
from sdflow.ir import Graph, Map
from sdflow.lowering.gpu.placement import TensorPlacement, of_argument
from sdflow.lowering.gpu.tiles import Tile
from sdflow.lowering.repeats import Repeat
from sdflow.symbolic import Expr, expr, maximum, minimum, total

_MOST_BLOCKS = 2**31 - 1
_SCRATCH_BYTES_A_LAUNCH = 256 << 20
_FEW_GATHERED_BYTES = 64
_RESIDENT_THREADS, _RESIDENT_BLOCKS = 1024, 16
_LIGHT_BYTES, _LIGHT_ACCESSES = 160, 100
"""The data in registers, and the accesses, that should still fit the 64 registers of so many resident threads."""


@dataclass(frozen=True, eq=False)
class Grid:
    """The decisions for a kernel as a whole. `analysis` has its teams, storage, reductions and barriers.

    arguments        the tensors that it is given
    restricted       those among them that the compiler may take to be reached by no other way
    blocks_at_once   set if the grid may take several launches, being too large itself or in its temporaries
    resident_blocks  set if the compiler should aim at so many blocks on a multiprocessor
    """

    analysis: KernelAnalysis
    arguments: Mapping[str, TensorPlacement]
    restricted: frozenset[str]
    blocks_at_once: Expr | None
    resident_blocks: int | None

    @property
    def blocks_a_launch(self) -> Expr:
        blocks = self.analysis.teams.blocks
        return blocks if self.blocks_at_once is None else minimum(blocks, self.blocks_at_once)

    def __str__(self) -> str:
        teams = self.analysis.teams
        parts = [f"a kernel of {teams.blocks} blocks of {teams.threads} threads"]
        parts += [f"in clusters of {teams.cluster}"] * (teams.cluster > 1)
        parts += [f"with {self.analysis.shared_bytes} bytes of shared memory"] * (self.analysis.shared_bytes != 0)
        parts += [f"at most {self.blocks_at_once} a launch"] * (self.blocks_at_once is not None)
        return ", ".join(parts)


def grid_of(analysis: KernelAnalysis, arguments: Mapping[str, TensorPlacement], tiles: Sequence[Tile]) -> Grid:
    return Grid(
        analysis, arguments, _restricted(analysis), _blocks_at_once(analysis), _resident_blocks(analysis, tiles)
    )


def serves(repeat: Repeat, kernel: Map, graph: Graph) -> bool:
    """Whether a kernel's tensors are as aligned as those of an equal one, and may be read as far."""
    grid, tiles = repeat.original.decision(Grid), [t for map_ in repeat.original.all(Map) for t in map_.decided(Tile)]
    overread = {load.element.tensor for tile in tiles if tile.ragged != () for load in tile.loads if load.overreads}
    for theirs, (mine, offset) in repeat.tensors.items() if grid else ():
        assert grid is not None
        tensor, alignment = kernel.tensor(mine), grid.arguments[theirs].alignment
        is_aligned = of_argument(tensor, graph, facts_at(kernel)).alignment >= alignment
        if not is_aligned or offset * tensor.dtype.itemsize % alignment != 0 or (offset != 0 and theirs in overread):
            return False
    return grid is not None


def _restricted(analysis: KernelAnalysis) -> frozenset[str]:
    """Across a barrier, the compiler would keep in a register what it was told no other pointer can change."""
    uses, barriers, reductions = analysis.kernel.uses, analysis.barriers, analysis.reductions
    waits = barriers.before or barriers.opening or any(map(analysis.takes_ticket, analysis.teams.over_grid))
    return uses.tensors - uses.changes if waits or reductions.rooted or reductions.atomic else uses.tensors


def _blocks_at_once(analysis: KernelAnalysis) -> Expr | None:
    teams = analysis.teams
    bytes_a_block = total(
        analysis.pitch(owner, name) * (analysis.scratch_slices(owner, name) or 0) * piece.tensor.dtype.itemsize
        for (owner, name), piece in analysis.ownership.slices.items()
    )
    most = expr(_MOST_BLOCKS) if bytes_a_block == 0 else _SCRATCH_BYTES_A_LAUNCH // bytes_a_block
    at_once = maximum(most // teams.cluster, 1) * teams.cluster
    excess = analysis.kernel.facts_outside.bounds(teams.blocks - at_once)[1]
    return None if excess is not None and excess <= 0 else at_once


def _resident_blocks(analysis: KernelAnalysis, tiles: Sequence[Tile]) -> int | None:
    """Unless it is told how many threads are enough, the assembler spills a light kernel to fit in more."""
    pieces = (piece for piece in analysis.ownership.slices.values() if piece.in_registers and piece.tensor.ndim)
    arrays = sum(piece.size.offset * piece.tensor.dtype.itemsize for piece in pieces if piece.size)
    reductions = (each for rooted in analysis.reductions.rooted.values() for each in rooted)
    kept = arrays + sum(
        each.size * each.tensor.dtype.itemsize for each in reductions if isinstance(each, ThreadReduction)
    )
    loaded = max((tile.early_bytes for tile in tiles), default=0)
    if any(tile.gathers and tile.ends_in_data for tile in tiles) and kept + loaded <= _FEW_GATHERED_BYTES:
        return None  # It waits for memory several times in turn, and gains from every resident thread.
    live = kept + loaded * (loaded != arrays)  # Loads that fill the kept arrays need no registers of their own.
    is_light = live <= _LIGHT_BYTES and len(analysis.kernel.accesses) <= _LIGHT_ACCESSES
    return min(_RESIDENT_THREADS // analysis.teams.threads, _RESIDENT_BLOCKS) if is_light else None
