"""Which nests become functions of their own: to be called from several places, or to be compiled side by side."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sdflow.analysis import enclosing_maps, on_gpu
from sdflow.ir import Graph, Loop, Map, assignments_in, maps_below, node_of
from sdflow.lowering.repeats import Repeat, outer_symbols

_WORTH_A_CALL = 256
"""In a loop, a nest that runs fewer statements stays in line, where its values can stay in registers."""
_MAPS_A_PIECE = 24
"""So many maps take the compiler several times as long as its start and the headers do."""


@dataclass(frozen=True)
class Outlined:
    """The map's code is a function of these. `number` says in which piece of the source it is compiled."""

    tensors: tuple[str, ...]
    symbols: tuple[str, ...]
    number: int

    def __str__(self) -> str:
        return "in a function of its own"


@dataclass(frozen=True)
class Pieces:
    count: int

    def __str__(self) -> str:
        return f"the host's code is compiled in {self.count} pieces, side by side"


def can_outline(map_: Map) -> bool:
    if map_.enclosing(Map) or any(map(on_gpu, map_.all(Map))):
        return False
    return map_.enclosing(Loop) is None or bool(map_.all(Loop)) or _runs(map_) >= _WORTH_A_CALL


def outline(graph: Graph) -> None:
    """Repeated nests are outlined, and all others too if the program is large."""
    nests = [map_ for map_ in maps_below(graph) if can_outline(map_)]
    repeated = {repeat.original for map_ in nests for repeat in map_.decided(Repeat)}
    distinct = sorted((map_ for map_ in nests if not map_.decision(Repeat)), key=lambda map_: -len(map_.all(Map)))
    pieces = min(sum(len(map_.all(Map)) for map_ in distinct) // _MAPS_A_PIECE, len(distinct))
    at_once = min(pieces, graph.device.cpu_threads)
    graph.decide(Pieces(at_once) if at_once > 1 else None)
    outlined: Sequence[Map] = distinct if pieces > 1 else [map_ for map_ in distinct if map_ in repeated]
    for number, map_ in enumerate(outlined, 1):
        map_.decide(Outlined(tuple(sorted(map_.uses.tensors)), tuple(sorted(outer_symbols(map_))), number))


def _runs(map_: Map) -> float:
    trips = ([scope.trips.constant for scope in enclosing_maps(node_of(step))] for step in assignments_in(map_))
    return sum(math.prod(math.inf if count is None else max(count, 1) for count in counts) for counts in trips)
