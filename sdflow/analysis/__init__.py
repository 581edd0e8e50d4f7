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
from sdflow.analysis.cost.counts import Cost, cost_of, value_at
from sdflow.analysis.dependence import carried_dependence, exposed_symbols, jumps_out, race
from sdflow.analysis.integers import as_expr, implied
from sdflow.analysis.memory_accesses import MemoryAccess, Mode, accesses
from sdflow.analysis.propagation import box_around, footprint
from sdflow.analysis.schedules import enclosing_maps, maps_from, on_gpu, schedule_of
from sdflow.analysis.updates import collides, colliding_maps
from sdflow.analysis.validation import Guard, bounds_guards, nests_in, problems, schedule_problems, validate

__all__ = [
    "ALWAYS",
    "Conflict",
    "Cost",
    "Guard",
    "MemoryAccess",
    "Mode",
    "Relation",
    "accesses",
    "as_expr",
    "bounds_guards",
    "box_around",
    "carried_dependence",
    "collides",
    "colliding_maps",
    "commute",
    "conflict",
    "cost_of",
    "differ",
    "enclosing_maps",
    "exposed_symbols",
    "facts_at",
    "facts_inside",
    "follows",
    "footprint",
    "implied",
    "jumps_out",
    "maps_from",
    "nests_in",
    "on_gpu",
    "overlap",
    "precedes",
    "primed",
    "problems",
    "race",
    "schedule_of",
    "schedule_problems",
    "validate",
    "value_at",
]
