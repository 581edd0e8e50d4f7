"""OnePassMoments."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sdflow.analysis import facts_at
from sdflow.errors import Refusal
from sdflow.ir import Assign, Builder, Const, Graph, Map, Op, Scalar, op, scalar, where
from sdflow.ir.combiner import moments
from sdflow.ir.dtypes import FLOAT32, FLOAT64
from sdflow.symbolic import Condition, less
from sdflow.transformations.algebra.two_passes import TwoPasses, two_passes, without_casts
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.maps.nesting import maps_with_several_sweeps


@dataclass(frozen=True)
class OnePassMoments(Transformation[Map]):
    """Find a mean and the sum of squared deviations from it in one sweep instead of two.

    For float32 the sweep adds up `x - x0` and its square in float64, where `x0` is the first input: cancellation
    then costs fewer bits than the wider type has to spare. For float64 it merges (count, mean, squares) by Chan's rule.

    before: (map k: s += x[k]); (map k: q += (x[k] - s / n) ** 2)
    after:  (map k: both); s = ...; q = ...

    Returns the map.
    """

    def sites(self, graph: Graph) -> Iterator[Map]:
        return maps_with_several_sweeps(graph)

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        if _find(site):
            return None
        return Refusal("the map has no sweep that only sums the squared deviations from an earlier sweep's mean.")

    def rewrite(self, graph: Graph, site: Map) -> Map:
        found = _find(site)
        assert found is not None
        passes, centre = found
        is_shifted = passes.x.dtype == FLOAT32 and _assume_inputs(graph, passes.first)
        parts = [Builder(namer, passes.total.location) for namer in [graph.namer()] * 3]
        count, mean, squares = (_shifted_sums if is_shifted else _chans_rule)(passes, *parts)
        parts[2].assign(passes.gather.element, passes.gather.element + (count * mean).astype(passes.x.dtype))
        site.declare(*parts[0].tensors.values(), *parts[2].tensors.values())
        passes.first.declare(*parts[1].tensors.values())
        # The program's own mean is rounded, and its deviations are from that.
        error = mean - centre.astype(mean.dtype)
        before, gather, after = ([step for step in part.statements if isinstance(step, Assign)] for part in parts)
        passes.merge(before, gather, after, where(count > 0, squares + count * error * error, 0))
        return site


def _find(node: Map) -> tuple[TwoPasses, Scalar] | None:
    for passes in two_passes(node):
        wcr, base = passes.gather.target.wcr, _base_of_square(passes.term)
        centre = passes.centre_in(base) if base else None
        if centre and wcr and wcr.operator == "add" and passes.x.dtype in (FLOAT32, FLOAT64):
            # Only around the mean does an infinite input make the result NaN, as it does here.
            match passes.origin(centre):
                case Op("divide", (total, count)) if without_casts(total) == passes.gather.element and not count.loads:
                    return passes, centre
    return None


def _base_of_square(value: Scalar) -> Scalar | None:
    match value:
        case Op("multiply", (base, other)) if base == other:
            return base
        case Op("power", (base, Const(2))):
            return base
    return None


def _assume_inputs(graph: Graph, sweep: Map) -> bool:
    """Make sure that the sweep has a first input, if that can be known or checked at each call."""
    tests = [less(0, axis.length) for axis in sweep.params]
    unproved = [test for test in tests if not facts_at(sweep).proves(test)]

    def is_expected(test: Condition) -> bool:
        return test.symbols <= graph.hints.keys() - graph.body.uses.assigned and test.holds(graph.hints)

    if not all(map(is_expected, unproved)):
        return False
    graph.assume(*unproved)
    return True


def _shifted_sums(passes: TwoPasses, before: Builder, inside: Builder, after: Builder) -> tuple[Scalar, Scalar, Scalar]:
    x, sweep = passes.x.astype(FLOAT64), passes.first
    first = before.register("first", FLOAT64, x.substitute({axis.name: axis.range.start for axis in sweep.params}))
    shift = before.register("shift", FLOAT64, where(op("isfinite", first), first, 0))
    sums, squares = before.register("sums", FLOAT64, 0), before.register("squares", FLOAT64, 0)
    shifted = inside.register("shifted", FLOAT64, passes.gather.value.astype(FLOAT64) - shift)
    inside.assign(sums, shifted, "add")
    inside.assign(squares, shifted * shifted, "add")
    count = scalar(sweep.trips, FLOAT64)
    offset = after.register("offset", FLOAT64, sums / count)
    return count, shift + offset, op("maximum", squares - sums * offset, 0)


def _chans_rule(passes: TwoPasses, before: Builder, inside: Builder, after: Builder) -> tuple[Scalar, Scalar, Scalar]:
    combiner = moments(FLOAT64)
    state = before.register("moments", combiner.dtype, combiner.identity)
    inside.assign(state, combiner.lifted(inside.register("x", FLOAT64, passes.gather.value), scalar(0)), combiner)
    return state.field(0), state.field(1), state.field(2)
