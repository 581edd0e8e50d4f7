"""What can be proved about a graph: facts, footprints, dependences, schedules, validity and cost."""

from sdflow.analysis.conflicts import (
    ALWAYS,
    Conflict,
    Relation,
    commute,
    conflict,
    differ,
    follows,
    overlap,
    precedes,
    primed,
)
from sdflow.analysis.context import facts_at, facts_inside
from sdflow.analysis.dependence import carried_dependence, exposed_symbols, jumps_out, race
from sdflow.analysis.integers import as_expr, implied
from sdflow.analysis.propagation import box_around, footprint
from sdflow.analysis.schedules import enclosing_maps, on_gpu, schedule_of
from sdflow.analysis.touchpoints import Mode, Touchpoint, accesses
from sdflow.analysis.updates import Lowering, Method, collides, lowering

__all__ = [
    "ALWAYS",
    "Conflict",
    "Lowering",
    "Method",
    "Mode",
    "Relation",
    "Touchpoint",
    "accesses",
    "as_expr",
    "box_around",
    "carried_dependence",
    "collides",
    "commute",
    "conflict",
    "differ",
    "enclosing_maps",
    "exposed_symbols",
    "facts_at",
    "facts_inside",
    "follows",
    "footprint",
    "implied",
    "jumps_out",
    "lowering",
    "on_gpu",
    "overlap",
    "precedes",
    "primed",
    "race",
    "schedule_of",
]
