"""What scalar operations cost."""

from __future__ import annotations

from sdflow.ir import Cast, Op, Scalar

_SLOW_OPERATIONS = {
    4: "divide sqrt rough_exp2",
    12: "exp exp2 expm1 log log2 log10 log1p hypot floor_divide remainder fmod",
    20: "sin cos tan tanh sinh cosh erf erfc cbrt arcsin arccos arctan arctan2 arcsinh arccosh arctanh",
    40: "power logaddexp logaddexp2 gamma lgamma gcd lcm",
}
_COSTS = {name: cost for cost, names in _SLOW_OPERATIONS.items() for name in names.split()}


def arithmetic(value: Scalar) -> int:
    """The cost of computing a value, in additions."""
    nodes = [node for node in value.bottom_up() if isinstance(node, Op | Cast)]
    return sum(_COSTS.get(node.name, 1) if isinstance(node, Op) else 1 for node in nodes)
