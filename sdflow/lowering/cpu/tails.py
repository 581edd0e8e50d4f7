"""Where a tiled loop can stop early, instead of testing its tail guards in each iteration."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sdflow.analysis import facts_at
from sdflow.ir import Axis, Map, declared_names
from sdflow.lowering.indices import limit_on, resolved_guards
from sdflow.symbolic import ZERO, Condition, Expr, Range, less, minimum

_NOT_WORTH_CLAMPING = range(5)


@dataclass(frozen=True)
class ClampedLoop:
    """The map's last parameter runs over `axis`, within which the guards `settled` hold."""

    axis: Axis
    settled: tuple[Condition, ...]
    is_shorter: bool

    def __str__(self) -> str:
        return f"{self.axis.name} stops at {self.axis.range.stop}" if self.is_shorter else ""


def clamped_loop(map_: Map) -> ClampedLoop | None:
    if not map_.params or map_.params[-1].range.step != 1 or map_.params[-1].length.constant in _NOT_WORTH_CLAMPING:
        return None
    last, outside = map_.params[-1], facts_at(map_)
    derived = {axis.name for axis in map_.axes} - {axis.name for axis in map_.params}
    limits = {guard: limit_on(last.name, in_params) for guard, in_params in resolved_guards(map_.derived)}
    usable = {guard: limit for guard, limit in limits.items() if limit is not None and not limit.symbols & derived}
    facts = outside.assuming(*(bound for axis in map_.params for bound in axis.bounds))
    inner = [limit for limit in _limits_below(map_) if not facts.proves(less(last.index, limit))]
    stop = outside.simplify(minimum(last.range.stop, *usable.values(), *inner))
    return ClampedLoop(Axis(last.name, Range(last.range.start, stop)), tuple(usable), stop != last.range.stop)


def _limits_below(map_: Map) -> Iterator[Expr]:
    """Values of the last parameter from which even the first iteration of the nest inside is skipped."""
    nest = [map_]
    while nest[-1].body.structured and not nest[-1].bindings:
        statements = nest[-1].body.statements()
        if len(statements) != 1 or not isinstance(statements[0], Map):
            break
        nest.append(statements[0])
    axes = [axis for inner in nest[1:] for axis in inner.params if axis.range == Range.of(axis.range.stop)]
    unknown = declared_names(map_).difference(axis.name for axis in map_.params)
    for _, guard in resolved_guards([derivation for inner in nest for derivation in inner.derived]):
        starts = {axis.name: ZERO for axis in axes if limit_on(axis.name, guard) is not None}
        limit = limit_on(map_.params[-1].name, guard.substitute(starts)) if starts else None
        if limit is not None and not limit.symbols & unknown:
            yield limit
