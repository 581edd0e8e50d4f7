"""The facts about kernels that plans and explanations need."""

from __future__ import annotations

from dataclasses import dataclass

from sdflow.analysis.gpu.kernel import analyze
from sdflow.analysis.schedules import schedule_of
from sdflow.analysis.tiles.kernel import is_tile_kernel, tile_kernel
from sdflow.ir import Element, Map, maps_below
from sdflow.symbolic import Expr, expr


@dataclass(frozen=True)
class Geometry:
    """A launch: `blocks` of `threads` threads, in clusters of `cluster` blocks."""

    blocks: Expr
    threads: int
    cluster: int
    shared_bytes: Expr


def kernels(scope: Element) -> list[Map]:
    """The outermost GPU maps in a graph, or in a part of one."""
    return [found for node in maps_below(scope) for found in ([node] if schedule_of(node).on_gpu else kernels(node))]


def geometry(kernel: Map) -> Geometry:
    if is_tile_kernel(kernel):
        tiles = tile_kernel(kernel)
        return Geometry(tiles.blocks, tiles.threads, 1, expr(tiles.shared_bytes))
    analysis = analyze(kernel)
    return Geometry(analysis.teams.blocks, analysis.teams.threads, analysis.teams.cluster, analysis.shared_bytes)
