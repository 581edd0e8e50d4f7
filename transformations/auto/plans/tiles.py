"""What the CPU's and the GPU's plans for fused products share: which statements fuse, and which axes go in steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from sdflow.analysis.cost.sizes import estimate
from sdflow.analysis.tiles.formulas import Formula
from sdflow.analysis.tiles.kernel import LONGEST_SIDE, PANEL_BYTES
from sdflow.errors import Refused
from sdflow.ir import Axis, Call, Graph, Loop, Map, Node, body_around, node_of
from sdflow.transformations.cleanup import RemoveDeadCode
from sdflow.transformations.core.checks import together
from sdflow.transformations.core.statements import attempt, statement_of
from sdflow.transformations.tiles import FuseDependentReductions, FuseTiles, SkipMaskedTiles, StreamAxis
from sdflow.transformations.tiles.tiling import side_for


class Plan(Protocol):
    def apply(self, graph: Graph, site: tuple[Node, ...]) -> Map: ...


Choice = Callable[[Graph, tuple[Node, ...], Sequence[Call | Map]], Plan | None]


def fuse_longest_rows(graph: Graph, choose: Choice) -> None:
    """For each product in turn, fuse the longest row of statements for which `choose` has a plan."""
    sites = list(FuseTiles().sites(graph))
    order = {first: at for at, first in enumerate(dict.fromkeys(site[0] for site in sites))}
    chosen: dict[object, Plan | None] = {}
    for site in sorted(sites, key=lambda site: (order[site[0]], -len(site))):
        if all(node.attached for node in site):
            steps = [step for step in map(statement_of, site) if isinstance(step, Call | Map)]
            if _stores_a_copy(steps):
                continue
            if (alike := tuple(map(_outline, steps))) not in chosen:
                chosen[alike] = choose(graph, site, steps)
            if plan := chosen[alike]:
                with suppress(Refused), together(graph):
                    plan.apply(graph, site)
    if any(chosen.values()):
        RemoveDeadCode().apply_everywhere(graph)


def _stores_a_copy(steps: Sequence[Call | Map]) -> bool:
    """Whether the row ends with an array as large as a product that RecomputeProducts copied so as not to store it."""
    body, copies = (
        body_around(node_of(steps[0])),
        (step for step in steps if isinstance(step, Call) and step.node.label),
    )
    shapes = {body.tensor(call.memlets["out"].name).shape for call in copies}
    unread = frozenset().union(*(step.uses.changes for step in steps)).difference(*(step.uses.reads for step in steps))
    return any(body.tensor(name).shape in shapes for name in unread)


def _outline(step: Call | Map) -> object:
    """The same for the like statements of equal layers, which then share one search."""
    tensors = map(node_of(step).tensor, step.uses.tensors)
    return type(step), len(node_of(step).all(Map)), frozenset((tensor.dtype, tensor.shape) for tensor in tensors)


def depth_of(product: Call | Map) -> int:
    depth = product.memlets["a"].shape[-1] if isinstance(product, Call) else product.all(Map)[-1].trips
    return estimate([depth], node_of(product))


def formulas_in(scope: Map | Loop) -> list[Formula]:
    return [formula for formula in map(Formula.of, scope.body.statements()) if formula]


def stream_long_axes(graph: Graph, node: Map, columns: int, parts: int = 1) -> None:
    """Go along each long axis in steps of `columns`, or in panels if it is only a depth, and skip what masks empty."""
    _stream(graph, node, columns, parts)
    for loop in node.all(Loop):
        attempt(SkipMaskedTiles(), graph, loop)


def _stream(graph: Graph, scope: Map | Loop, columns: int, parts: int = 1) -> None:
    """Axes along which a tile lies come first, so that the depth of its product is the inner loop."""
    formulas = formulas_in(scope)
    itemsize = min((f.factors[0].dtype.itemsize for f in formulas if f.factors), default=4)
    across = dict.fromkeys(axis for formula in formulas for axis in formula.kept[1:])
    depths = dict.fromkeys(axis for formula in formulas for axis in formula.reduced if axis not in across)
    for axis in sorted(across, key=lambda axis: -estimate([axis.length], scope)) + list(depths):
        side = side_for(axis.length).constant
        is_short = side is not None and side <= LONGEST_SIDE
        size = columns if axis in across else PANEL_BYTES // itemsize
        size = side if side and is_short and side <= 2 * columns else size
        if not any(axis in formula.axes for formula in formulas_in(scope)):
            continue
        if _has_dependent_reductions(formulas, axis):
            step: StreamAxis = FuseDependentReductions(axis.name, size, parts, rough=True)
            if is_short and step.check(graph, scope):
                continue
        elif is_short:
            continue
        else:
            step = StreamAxis(axis.name, size, parts, wide=itemsize > 2)
        _stream(graph, step.apply(graph, scope), columns)
        parts = 1


def _has_dependent_reductions(formulas: Sequence[Formula], axis: Axis) -> bool:
    totals = {formula.name for formula in formulas if axis in formula.reduced}
    return any(axis in formula.axes and formula.reads & totals for formula in formulas)
