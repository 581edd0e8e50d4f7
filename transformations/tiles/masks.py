"""SkipMaskedTiles."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from sdflow.analysis import as_expr
from sdflow.analysis.tiles.formulas import Formula
from sdflow.errors import Refusal
from sdflow.ir import (
    Binding,
    Branch,
    Builder,
    Cast,
    Const,
    Graph,
    Load,
    Loop,
    Map,
    Op,
    Scalar,
    Schedule,
    StateGraph,
    Storage,
    op,
    scalar,
    where,
)
from sdflow.symbolic import ZERO, Expr, Range, ceil_div, maximum, minimum, sym
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.editing import Place
from sdflow.transformations.tiles.groups import refused
from sdflow.transformations.tiles.tiling import refusal_of, tile_scopes

_MARGINS = {"greater_equal": (1, 0), "greater": (1, -1), "less_equal": (-1, 0), "less": (-1, -1)}
_REMEDY = "Apply it to the loop that FuseDependentReductions gives."


@dataclass(frozen=True)
class SkipMaskedTiles(Transformation[Loop]):
    """Leave out the trips whose tile an affine mask sets all to -inf, and test the mask only in tiles that it cuts.

    A skipped term is zero times its other factors. So one pass first checks that the arrays which hold those are
    finite, and if they are not, every trip runs.

    before: for t in 0:n: (map i, j: x[i, j] = where(row >= 64*t + j, s[i, j], -inf)); ...
    after:  for t in 0:last: (if the tile is cut: as before; else: map i, j: x[i, j] = s[i, j]); ...

    Returns the loop.
    """

    def sites(self, graph: Graph) -> Iterator[Loop]:
        return (scope for scope in tile_scopes(graph) if isinstance(scope, Loop) and _masked(scope))

    def check(self, graph: Graph, site: Loop) -> Refusal | None:
        return refusal_of(self, graph, site)

    def rewrite(self, graph: Graph, site: Loop) -> Loop:
        node, masked = site.enclosing(Map), _masked(site)
        if masked is None or node is None or site.axis is None or site.axis.range.step != 1:
            raise refused("no formula of this loop is `where(mask, value, -inf)`.", _REMEDY)
        condition, value, _ = masked.value.operands
        margins, others = _margins(condition, masked)
        factors = _other_factors(site, masked)
        start, stop = site.axis.range.start, site.axis.range.stop
        for margin in (_extreme(margin, masked, site, most=True) for margin in margins):
            slope, rest = margin.coefficient(site.axis.name), margin.substitute({site.axis.name: 0})
            if slope is not None and slope.is_constant and slope.offset:
                start = maximum(start, ceil_div(-rest, slope)) if slope.offset > 0 else start
                stop = minimum(stop, rest // -slope + 1) if slope.offset < 0 else stop
        whole = site.axis.range
        if (start, stop) == (whole.start, whole.stop):
            raise refused(f"the mask rules out no values of {site.axis.name}.", "Leave the loop as it is.")
        if factors:
            flag = _check_finite(graph, node, factors)
            start = maximum(whole.start, minimum(start, whole.stop - flag * whole.stop))
            stop = minimum(whole.stop, maximum(stop, flag * whole.stop))
        site.axis = replace(site.axis, range=Range(start, stop))
        is_open = scalar(minimum(*(_extreme(margin, masked, site, most=False) for margin in margins))) >= 0
        plain = replace(masked, value=where(reduce(operator.and_, others), value, -math.inf) if others else value)
        arms = (StateGraph.of([formula.statement()]) for formula in (plain, masked))
        branch = Branch(is_open, then=next(arms), otherwise=next(arms), location=masked.location)
        site.body.set_statements([branch if Formula.of(step) == masked else step for step in site.body.statements()])
        return site


def _masked(loop: Loop) -> Formula | None:
    for formula in filter(None, map(Formula.of, loop.body.statements())):
        match formula.value:
            case Op(name="where", args=(_, _, Const(value=low))) if low == -math.inf and formula.name in loop.tensors:
                return None if formula.wcr else formula
    return None


def _margins(condition: Scalar, formula: Formula) -> tuple[list[Expr], list[Scalar]]:
    """The parts of a conjunction: values that must not be negative and are linear along the axes, and the others."""
    if isinstance(condition, Op) and condition.name in ("logical_and", "bitwise_and"):
        (a, b), (c, d) = (_margins(operand, formula) for operand in condition.args)
        return a + c, b + d
    if isinstance(condition, Op) and condition.name in _MARGINS and condition.args[0].dtype.kind == "i":
        left, right = map(as_expr, condition.args)
        if left is not None and right is not None:
            sign, shift = _MARGINS[condition.name]
            margin = sign * (left - right) + shift
            slopes = [margin.coefficient(axis.name) for axis in formula.axes]
            if all(slope is not None and slope.is_constant for slope in slopes):
                return [margin], []
    return [], [condition]


def _extreme(margin: Expr, formula: Formula, loop: Loop, *, most: bool) -> Expr:
    """The margin at that corner of the whole tile where it is greatest, or least."""
    sides = zip(formula.axes, loop.tensors[formula.name].shape, strict=True)
    rises = {axis.name: (margin.coefficient(axis.name) or ZERO).offset > 0 for axis in formula.axes}
    return margin.substitute({axis.name: side - 1 if rises[axis.name] == most else ZERO for axis, side in sides})


def _other_factors(loop: Loop, masked: Formula) -> list[Load]:
    """Follows a tile of -inf through a trip, which must then change nothing if the returned elements are finite."""
    formulas = [Formula.of(step) for step in loop.body.statements() if not isinstance(step, Loop)]
    if None in formulas or not all(step.uses.changes <= loop.tensors.keys() for step in loop.body.all(Loop)):
        raise refused("the loop holds more than formulas.", _REMEDY)
    known: dict[Scalar, Scalar] = {}
    tops, zeros, factors = set[Scalar](), set[Scalar](), list[Load]()
    for formula in filter(None, formulas):
        value, combine = formula.value.map(lambda node: known.get(node, node)), getattr(formula.wcr, "operator", None)
        centres = {where(op("equal", top, -math.inf), 0, top) for top in tops}
        if formula.name in loop.tensors:
            if len(formula.axes) == 1:
                known[formula.target] = value
            elif any(_is_power(value, masked.target, centre) for centre in centres):
                zeros.add(formula.target)
        elif combine == "maximum" and value == masked.target:
            tops.add(formula.target)
        elif combine == "add" and (rest := _beside(zeros, value)) is not None:
            factors += rest
        elif formula.wcr or not _only_rescales(formula.target, value, tops):
            raise refused(f"a trip whose tile is all -inf may change {formula.name}.", _REMEDY)
    return factors


def _is_power(value: Scalar, x: Scalar, centre: Scalar) -> bool:
    """Whether it is a power of `x - centre` that grows with it."""
    match value:
        case Op(name="exp" | "rough_exp2", args=(Op(name="multiply", args=(exponent, Const(value=factor))),)):
            return bool(factor > 0 and exponent == x - centre)
    return value == op("exp", x - centre)


def _only_rescales(target: Load, value: Scalar, tops: set[Scalar]) -> bool:
    """From one maximum to the same. The factor is 1, or else the total is zero or NaN already."""
    if not isinstance(value, Op) or value.name != "multiply" or value.args[0] != target:
        return False
    return any(_is_power(value.args[1], top, where(op("equal", top, -math.inf), 0, top)) for top in tops)


def _beside(zeros: set[Scalar], term: Scalar) -> list[Load] | None:
    """The elements that a zero is multiplied by, if the term is such a product."""
    if isinstance(term, Cast):
        return _beside(zeros, term.operand)
    if isinstance(term, Op) and term.name == "multiply":
        for zero, other in (term.args, term.args[::-1]):
            factor = (
                other.operand
                if isinstance(other, Cast) and other.dtype.itemsize > other.operand.dtype.itemsize
                else other
            )
            if (rest := _beside(zeros, zero)) is not None and isinstance(factor, Load):
                return [*rest, factor]
    return [] if term in zeros else None


def _check_finite(graph: Graph, node: Map, factors: Sequence[Load]) -> Expr:
    """A symbol of the map that is 1 if any element of these arrays is not finite, and otherwise 0."""
    names = dict.fromkeys(load.tensor for load in factors)
    if any(name not in node.uses.reads or name in node.uses.changes for name in names):
        raise refused("a skipped term has a factor that the map itself computes.", "Leave the loop as it is.")
    build, schedule = Builder(graph.namer(), node.location), Schedule.GPU_THREAD if node.has_gpu_schedule else None
    flag = build.tensor("any_not_finite", bool, storage=Storage.GPU_GLOBAL if schedule else Storage.HOST)
    with build.over((), schedule=schedule):
        found = build.register("found", bool, False)
        for tensor in map(node.tensor, names):
            with build.over(tensor.shape) as index:
                build.assign(found, ~op("isfinite", tensor[index]), "logical_or")
        build.assign(flag[()], found)
    binding = Binding(build.namer.fresh("runs_all"), flag[()].astype("int64"))
    node.bindings += (binding,)
    Place(node).fill([*build.statements, node], [flag])
    return sym(binding.name)
