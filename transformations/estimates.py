"""Rough sizes and costs, for deciding whether a rewrite pays. They come from hints, so no proof may use them."""

from __future__ import annotations

import math
from collections.abc import Iterable

from sdflow.ir import Cast, Element, Nest, Op, Scalar, cached_on_graph
from sdflow.symbolic import Expr
from sdflow.transformations.auto.plans.shape import Estimates

_SLOW_OPERATIONS = {
    4: "divide sqrt",
    12: "exp exp2 expm1 log log2 log10 log1p hypot floor_divide remainder fmod",
    20: "sin cos tan tanh sinh cosh erf erfc cbrt arcsin arccos arctan arctan2 arcsinh arccosh arctanh",
    40: "power logaddexp logaddexp2 gamma lgamma gcd lcm",
}
_COSTS = {name: cost for cost, names in _SLOW_OPERATIONS.items() for name in names.split()}


def estimate(extents: Iterable[Expr], place: Element) -> int:
    """The likely product of some extents; at least one."""
    values = _typical_values(place.enclosing(Nest) or place)
    return math.prod(max(extent.evaluate(values), 1) for extent in extents)


@cached_on_graph
def _typical_values(scope: Element) -> Estimates:
    return Estimates(scope)


def arithmetic(value: Scalar) -> int:
    """The cost of computing a value, in additions."""
    nodes = [node for node in value.walk() if isinstance(node, Op | Cast)]
    return sum(_COSTS.get(node.name, 1) if isinstance(node, Op) else 1 for node in nodes)
