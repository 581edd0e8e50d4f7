"""OnlineSoftmax."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sdflow.errors import Refusal
from sdflow.ir import Assign, Graph, Map, Memlet, Op, Scalar, Storage, Tensor, op, scalar, where
from sdflow.ir.combiner import online_softmax
from sdflow.ir.dtypes import kind_of, widened
from sdflow.transformations.algebra.two_passes import TwoPasses, two_passes, without_casts
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.maps.nesting import maps_with_several_sweeps


@dataclass(frozen=True)
class OnlineSoftmax(Transformation[Map]):
    """Find a maximum and the sum of `exp(x - maximum)` in one sweep, rescaling the sum whenever the maximum grows.

    It takes one `exp` for each input, as the two sweeps do. An infinite maximum still makes the sum NaN.

    before: (map k: m max= x[k]); (map k: s += exp(x[k] - m))
    after:  (map k: both); m = ...; s = ...

    Returns the map.
    """

    def sites(self, graph: Graph) -> Iterator[Map]:
        return maps_with_several_sweeps(graph)

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        if _find(site):
            return None
        return Refusal("the map has no sweep that only sums exp(x - m) for the maximum m of an earlier sweep.")

    def rewrite(self, graph: Graph, site: Map) -> Map:
        found = _find(site)
        assert found is not None
        passes, centre = found
        combiner, place = online_softmax(widened(passes.x.dtype)), passes.gather.location
        assert combiner.identity is not None
        tensor = Tensor(graph.namer().fresh("running"), combiner.dtype, storage=Storage.REGISTER)
        site.declare(tensor)
        state, maximum = tensor[()], passes.gather.element
        top, total = state.field(0), state.field(1)
        passes.merge(
            [Assign(Memlet.of(state), combiner.identity, place)],
            [Assign(Memlet.of(state, combiner), combiner.lifted(passes.gather.value, scalar(0)), place)],
            [Assign(Memlet.of(maximum), op("maximum", maximum, top.astype(maximum.dtype)), place)],
            where(op("equal", total, 0), 0, total * op("exp", top - centre)),
        )
        return site


def _find(node: Map) -> tuple[TwoPasses, Scalar] | None:
    for passes in two_passes(node):
        wcr, term = passes.gather.target.wcr, without_casts(passes.term)
        if not (wcr and wcr.operator == "maximum" and isinstance(term, Op) and term.name == "exp"):
            continue
        is_exact = kind_of(term.dtype) == "f" and passes.term.dtype == widened(term.dtype)
        centre = passes.centre_in(term.args[0])
        if is_exact and centre and passes.origin(centre) == passes.gather.element:
            return passes, centre
    return None
