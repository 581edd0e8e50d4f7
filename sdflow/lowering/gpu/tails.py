"""Which tail guards of a map in a kernel are tested."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import takewhile

from sdflow.analysis import facts_at
from sdflow.ir import Derivation, Map, Split, cached_on_graph
from sdflow.lowering.indices import guards
from sdflow.symbolic import Condition, Range, at_least, equal


@dataclass(frozen=True)
class TailGuards:
    """An index in `covered` may be past its range, but then a later one fails its test."""

    tested: tuple[Condition, ...]
    covered: tuple[Derivation, ...]

    def __str__(self) -> str:
        return f"iterations are skipped unless {' and '.join(map(str, self.tested))}" if self.tested else ""


@cached_on_graph
def tail_guards(map_: Map) -> TailGuards:
    facts = facts_at(map_).assuming(*(bound for axis in map_.params for bound in axis.bounds))
    covered = tuple(derivation for derivation in map_.derived if _is_covered(map_, derivation))
    tested: list[Condition] = []
    for derivation in map_.derived:
        unproved = [guard for guard in guards(derivation) if not facts.proves(guard)]
        if not unproved or derivation not in covered:
            tested += unproved
            facts = facts.assuming(*(bound for axis in derivation.axes for bound in axis.bounds))
        if isinstance(derivation, Split):
            facts = facts.assuming(equal(derivation.axis.index, derivation.values[0]))
    return TailGuards(tuple(tested), covered)


def _is_covered(map_: Map, derivation: Derivation) -> bool:
    later = takewhile(lambda each: isinstance(each, Split), map_.derived[map_.derived.index(derivation) + 1 :])
    if not isinstance(derivation, Split) or derivation.shift != 0:
        return False
    axis = derivation.axis
    return axis.range == Range.of(axis.length) and any(
        facts_at(map_).proves(at_least(axis.length * split.factor, split.axis.length + split.shift))
        for split in later
        if isinstance(split, Split) and split.outer == axis.name
    )
