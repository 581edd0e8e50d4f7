"""FuseSumsOfProducts and FuseMultiplyAdds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from sdflow.analysis.cost.sizes import estimate
from sdflow.errors import Refusal
from sdflow.ir import Assign, Const, Graph, Loop, Map, Nest, Op, Scalar, Split, State, assignments_in, node_of, title
from sdflow.ir.combiner import fused_term
from sdflow.ir.dtypes import FLOAT32, FLOAT64
from sdflow.symbolic import Expr, expr
from sdflow.transformations.core.base import Transformation

_FEWEST_TERMS = 8
"""From this many terms on, NumPy's own sums are not in the written order."""


@dataclass(frozen=True)
class FuseSumsOfProducts(Transformation[Nest]):
    """Let each sum of 8 or more products add them without rounding them first.

    before: map k in 0:N: s (add)= a[k] * b[k]
    after:  map k in 0:N: s (add)= fma(a[k], b[k], -0.0)

    The sum takes the place of the zero, so a term costs one instruction. The site is the graph, or a scope in it.
    """

    def sites(self, graph: Graph) -> Iterable[Nest]:
        return [graph]

    def check(self, graph: Graph, site: Nest) -> Refusal | None:
        if any(_fused_sums(site)):
            return None
        return Refusal(f"{title(site)} has no sum of {_FEWEST_TERMS} or more products of floats.")

    def rewrite(self, graph: Graph, site: Nest) -> None:
        _put_back(_fused_sums(site))


@dataclass(frozen=True)
class FuseMultiplyAdds(Transformation[Nest]):
    """Round a product and the addition that takes it once, instead of twice. `optimize` never does this.

    before: y = a * b + c
    after:  y = fma(a, b, c)

    It changes the last bits, so that `a * b - a * b` is no longer zero. The site is the graph, or a scope in it.
    """

    def sites(self, graph: Graph) -> Iterable[Nest]:
        return [graph]

    def check(self, graph: Graph, site: Nest) -> Refusal | None:
        return None if any(_fused_everywhere(site)) else Refusal(f"{title(site)} adds no product of floats.")

    def rewrite(self, graph: Graph, site: Nest) -> None:
        _put_back(_fused_everywhere(site))


def _put_back(changed: Iterable[Assign]) -> None:
    by_state: dict[State, list[Assign]] = {}
    for step in changed:
        state = node_of(step).parent
        assert isinstance(state, State)
        by_state.setdefault(state, []).append(step)
    for state, steps in by_state.items():
        state.replace({node_of(step): [step] for step in steps})


def _fused_sums(scope: Nest) -> Iterator[Assign]:
    sums = [(step, factors) for step in assignments_in(scope) if _is_sum(step) and (factors := _factors(step.value))]
    totals = [(node_of(step).owner_of(step.target.name), step.target.name) for step, _ in sums]
    terms: Counter[object] = Counter()
    for (step, _), total in zip(sums, totals, strict=True):
        terms[total] += _runs(step, total[0])
    for (step, factors), total in zip(sums, totals, strict=True):
        node = node_of(step)
        if terms[total] >= _FEWEST_TERMS * estimate(node.tensor(step.target.name).shape, node):
            yield replace(step, value=fused_term(*factors))


def _runs(step: Assign, owner: object) -> int:
    """How often a statement is likely to run in one run of the body that owns its target."""
    node, lengths = node_of(step), dict[object, Expr]()
    for scope in reversed(list(takewhile(lambda scope: scope is not owner, node.ancestors()))):
        if isinstance(scope, Loop):
            lengths[scope] = scope.axis.length if scope.axis else expr(_FEWEST_TERMS)
        elif isinstance(scope, Map):
            lengths |= {axis.name: axis.length for axis in scope.params}
            for split in scope.derived:
                # The tiles of a range may have more places than the range has values.
                if isinstance(split, Split) and lengths.keys() >= {*split.sources}:
                    del lengths[split.outer], lengths[split.inner]
                    lengths[split.axis.name] = split.axis.length
    return estimate(lengths.values(), node)


def _fused_everywhere(scope: Nest) -> Iterator[Assign]:
    for step in assignments_in(scope):
        value = step.value.map(_fused)
        if _is_sum(step) and (factors := _factors(value)):
            value = fused_term(*factors)
        if value != step.value:
            yield replace(step, value=value)


def _fused(node: Scalar) -> Scalar:
    if not isinstance(node, Op) or node.name not in ("add", "subtract") or node.dtype not in (FLOAT32, FLOAT64):
        return node
    left, right = node.args[0], node.args[1] if node.name == "add" else -node.args[1]
    for product, addend in ((right, left), (left, right)):
        if factors := _factors(product):
            return Op("fma", (*factors, addend))
    return node


def _is_sum(step: Assign) -> bool:
    return step.target.wcr is not None and step.target.wcr.operator == "add"


def _factors(value: Scalar) -> tuple[Scalar, Scalar] | None:
    if value.dtype not in (FLOAT32, FLOAT64):
        return None
    match value:
        case Op("multiply", (left, right)):
            return left, right
        case Op("power", (base, Const(2))):
            return base, base
        case Op("negative", (operand,)) if factors := _factors(operand):
            return -factors[0], factors[1]
    return None
