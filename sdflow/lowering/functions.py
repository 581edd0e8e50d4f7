"""Which routine computes a function, so that it has one value wherever a program takes it."""

from __future__ import annotations

from collections.abc import Iterator

from sdflow.analysis import on_gpu
from sdflow.ir import Branch, Const, Edge, Element, Graph, Loop, Op, Scalar, Tasklet, Transition, own_bindings
from sdflow.ir.dtypes import FLOAT32, FLOAT64, kind_of
from sdflow.ir.operations import ELEMENTARY

_SCALAR_ONLY = ("cbrt", "arcsinh", "arccosh", "arctanh", "erfc", "gamma", "lgamma", "logaddexp", "logaddexp2")
_LARGEST_SMALL_POWER = 4


def half_exponents(node: Op) -> int | None:
    """Twice the exponent of a small whole or half power. Products and a root give it many times faster than `pow`."""
    exponent = node.args[-1]
    if node.name != "power" or node.dtype not in (FLOAT32, FLOAT64) or not isinstance(exponent, Const):
        return None
    is_small = abs(exponent.value) <= _LARGEST_SMALL_POWER and float(2 * exponent.value).is_integer()
    return int(2 * exponent.value) if is_small else None


def is_approximate(node: Op) -> bool:
    """Whether two routines for the operation may differ in their last bits."""
    kind = kind_of(node.args[0].dtype)
    if kind == "c" and node.name in ("absolute", "sign", "sqrt"):
        return True
    return kind in "fc" and node.name in ELEMENTARY + _SCALAR_ONLY and half_exponents(node) is None


class HostMathInKernels:
    def __str__(self) -> str:
        return "kernels use the host's math routines instead of CUDA's, since both sides call the same function"


def choose_math_routines(graph: Graph) -> None:
    used: dict[bool, set[str]] = {False: set(), True: set()}
    for element in graph.walk():
        nodes = (node for value in _values(element) for node in value.walk())
        if names := {node.name for node in nodes if isinstance(node, Op) and is_approximate(node)}:
            used[on_gpu(element)] |= names
    graph.decide(HostMathInKernels() if used[False] & used[True] else None)


def _values(element: Element) -> Iterator[Scalar]:
    yield from (binding.value for binding in own_bindings(element))
    if isinstance(element, Tasklet):
        yield element.expression
    elif isinstance(element, Branch | Loop | Transition) and element.condition is not None:
        yield element.condition
    elif isinstance(element, Edge) and element.memlet.wcr:
        yield element.memlet.wcr.combine
