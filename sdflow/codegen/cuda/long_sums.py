"""Keeps the rounding error of a thread's own sums from growing with their length."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from sdflow.analysis.gpu.parts import Part, Use
from sdflow.codegen.cuda.cursor import Cursor
from sdflow.codegen.spelling import ctype
from sdflow.ir import Map, Storage
from sdflow.symbolic import Expr, product

_MOST_PLAIN_TERMS = 2048
_MOST_SUMS = 8


@contextmanager
def carrying(here: Cursor, part: Part) -> Iterator[Cursor]:
    """Around a rolled loop: gives each long sum in registers a second accumulator, for `carry` to move it to."""
    carries = {name: here.fresh(f"{name}_carried") for name in sorted(part.uses.updates) if _is_long(here, part, name)}
    for name, carried in carries.items():
        place = here.places[name]
        here.out.line(f"sd::Carried<{ctype(place.dtype)}, {place.span or 1}> {carried};")
    yield replace(here, carries={**here.carries, **carries})
    for name, carried in carries.items():
        here.out.line(f"{carried}.finish({here.places[name].pointer});")


def carry(here: Cursor, part: Part) -> None:
    """The end of one trip of a rolled loop."""
    for name, carried in here.carries.items():
        if name in part.uses.updates:
            here.out.line(f"{carried}.step({here.places[name].pointer});")


def _is_long(here: Cursor, part: Part, name: str) -> bool:
    place, uses = here.places[name], part.accesses_to(name)
    if name in here.carries or place.storage != Storage.REGISTER or place.dtype.name not in ("float32", "float64"):
        return False
    sums = place.span.offset if place.span else 1
    staged = any(stage.tensor.name == name for c in part.children for p in c.walk() for stage in here.layout.stages(p))
    adds = all(use.combiner and use.combiner.operator == "add" for use in uses)
    return (
        adds
        and not staged
        and sums <= _MOST_SUMS
        and any(_terms(here, part, use) > _MOST_PLAIN_TERMS * sums for use in uses)
    )


def _terms(here: Cursor, part: Part, use: Use) -> float:
    trips = product(p.trips for p in use.part.up_to(part.parent) if not here.layout.teams.is_parallel(p))
    if trips.symbols & part.names:
        return float("inf")
    return min(here.interval(trips).high, _longest_segment(part, trips))


def _longest_segment(part: Part, trips: Expr) -> float:
    """The hint of the offsets that a number of trips is read from."""
    maps = (outer.statement for outer in part.ancestors if isinstance(outer.statement, Map))
    loads = (load for map_ in maps for b in map_.bindings if b.name in trips.symbols for load in b.value.loads)
    return max((part.tensor(load.tensor).longest or math.inf for load in loads), default=math.inf)
