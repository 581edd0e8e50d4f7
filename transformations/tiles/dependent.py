"""FuseDependentReductions."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, replace
from functools import reduce

from sdflow.analysis import facts_at
from sdflow.analysis.tiles.formulas import Formula
from sdflow.ir import Cast, Const, Load, Op, Scalar, const, op, uses_of, where
from sdflow.ir.dtypes import FLOAT32, FLOAT64, is_half, kind_of, widened
from sdflow.symbolic import at_least
from sdflow.transformations.tiles.groups import refused
from sdflow.transformations.tiles.streaming import StreamAxis, Sweep, Weight

_REMEDY = "Leave the reduction that needs it out of the tile."


@dataclass(frozen=True)
class FuseDependentReductions(StreamAxis):
    """Go through an axis once, although sums along it need a maximum along it, or one another.

    Each term of such a sum must be `exp(x - m) * g * h`, where `m` is the maximum of `x`, `g` needs no total, and `h`
    is the same all along the axis. The sum is rescaled whenever `m` grows, and multiplied by `h` at the end. A cast to
    a half thus rounds the term without `h`. Infinite maxima give NaN, as they do in two passes.

    before: (map j: m (maximum)= x[j]); (map j: s (add)= exp(x[j] - m))
    after:  for t: old = m; (map j: m (maximum)= x[64*t + j]); s *= exp(old - m); (map j: s (add)= ...)

    axis   its name; by default the longest that is reduced
    size   of a step
    parts  as in StreamAxis, like `wide`
    rough  take float32 exponentials by the GPU's one instruction, where terms below 2**-126 of the largest vanish

    Returns the loop.
    """

    rough: bool = False

    def resolve(self, sweep: Sweep) -> None:
        totals, maxima = sweep.totals, dict[str, _Maximum]()
        finishing, inside = [], []
        for formula in sweep.inside:
            if formula.reads.isdisjoint(totals):
                inside.append(formula)
                continue
            _check_is_sum_from_zero(sweep, formula)
            power, top = _power_in(sweep, formula)
            running = maxima[top.name] = maxima.get(top.name) or self._running(sweep, top)
            value, scales = _Term(sweep, formula, power, running).separated()
            inside += [_scaled(formula, running.scale), replace(formula, value=value)]
            sweep.weights[formula.name] = Weight(running.update.name, running.since)
            lost = where(op("equal", running.update.target, -math.inf), math.nan, const(1, formula.target.dtype))
            scale = sweep.tile("scale", running.update.kept, reduce(operator.mul, scales, lost), formula)
            finishing += [scale, _scaled(formula, scale.target)]
        sweep.inside = [new for f in inside for new in (maxima[f.name].formulas if f.name in maxima else [f])]
        finishing[:0] = [formula for running in maxima.values() for formula in running.finish]
        sweep.after[:0] = [formula.statement() for formula in finishing]

    def _running(self, sweep: Sweep, update: Formula) -> _Maximum:
        if not facts_at(sweep.scope).proves(at_least(sweep.axis.length, 1)):
            raise refused(f"{sweep.axis.name} may be empty.", f"Assume that {sweep.axis.length} >= 1.")
        return _Maximum(sweep, update, self.rough)


class _Maximum:
    """The formulas that take the place of the update of a maximum, and leave the exponentials in a tile.

    A constant factor of the values is left out until `finish`, and joins the exponent.
    """

    def __init__(self, sweep: Sweep, update: Formula, rough: bool) -> None:
        self.update, self.dtype = update, widened(update.target.dtype)
        self.rough = rough and self.dtype == FLOAT32
        value, self.factor = (
            _without_factor(update.value) if _starts_at(sweep, update, -math.inf) else (update.value, 1.0)
        )
        x = sweep.tile("x", update.axes, value.astype(self.dtype), update)
        old = sweep.tile("old", update.kept, update.target, update)
        centre = sweep.tile("centre", update.kept, self._centre, update)
        scale = sweep.tile("rescale", update.kept, self._exp(old.target, centre.target), update)
        terms = sweep.tile("e", update.axes, self._exp(x.target, centre.target), update)
        self.formulas = [x, old, replace(update, value=x.target.astype(update.target.dtype)), centre, scale, terms]
        self.finish = [_scaled(update, const(self.factor, self.dtype))] * (self.factor != 1)
        self.scale, self.terms = scale.target, terms.target

    @property
    def _centre(self) -> Scalar:
        """While all so far is -inf, any finite centre gives terms of zero."""
        top = self.update.target.astype(self.dtype)
        return where(op("equal", top, -math.inf), 0, top)

    def _exp(self, value: Scalar, centre: Scalar) -> Scalar:
        difference, factor = value.astype(self.dtype) - centre, self.factor * (math.log2(math.e) if self.rough else 1)
        return op("rough_exp2" if self.rough else "exp", difference if factor == 1 else difference * factor)

    def since(self, earlier: Scalar) -> Scalar:
        return self._exp(earlier, self._centre)


def _scaled(update: Formula, factor: Scalar) -> Formula:
    return replace(update, axes=update.kept, value=update.target * factor.astype(update.target.dtype), wcr=None)


def _without_factor(value: Scalar) -> tuple[Scalar, float]:
    """`x` and `c` of `c * x`, masked or not, where multiplying by `c` keeps the order of values and cannot overflow."""
    match value:
        case Op(name="multiply", args=(x, Const(value=c)) | (Const(value=c), x)) if 0 < c <= 1 and not is_half(x.dtype):
            return x, c
        case Op(name="where", args=(mask, inner, Const(value=low))) if low == -math.inf:
            x, c = _without_factor(inner)
            return where(mask, x, low), c
    return value, 1.0


def _starts_at(sweep: Sweep, update: Formula, first: float) -> bool:
    writers = [step for step in sweep.before if update.name in uses_of(step).changes]
    start = Formula.of(writers[0]) if len(writers) == 1 else None
    return bool(start and not start.wcr and isinstance(start.value, Const) and start.value.value == first)


def _check_is_sum_from_zero(sweep: Sweep, formula: Formula) -> None:
    early = min(formula.reads & sweep.totals.keys())
    if formula.name not in sweep.totals or getattr(formula.wcr, "operator", None) != "add":
        raise refused(f"{formula.name} needs the finished {early}, and is no sum along {sweep.axis.name}.", _REMEDY)
    if not _starts_at(sweep, formula, 0) or formula.target.dtype not in (FLOAT32, FLOAT64):
        raise refused(f"{formula.name} is no sum of floats that starts at zero.", _REMEDY)


def _power_in(sweep: Sweep, formula: Formula) -> tuple[Scalar, Formula]:
    """The node `exp(x - m)` of a term, and the update that makes `m` the maximum of the same `x`."""
    for node in formula.value.walk():
        difference = _bare(node.args[0]) if isinstance(node, Op) and node.name == "exp" else None
        if isinstance(difference, Op) and difference.name == "subtract":
            x, top = (_bare(operand, exactly=True) for operand in difference.args)
            update = sweep.totals.get(top.tensor) if isinstance(top, Load) else None
            is_maximum = (
                update and getattr(update.wcr, "operator", None) == "maximum" and update.reads.isdisjoint(sweep.totals)
            )
            if update and is_maximum and _bare(update.value, exactly=True) == x and len(update.axes) == 2:
                return node, update
    early = min(formula.reads & sweep.totals.keys())
    raise refused(f"the terms of {formula.name} need {early}, but have no factor exp(x - maximum of x).", _REMEDY)


def _bare(value: Scalar, *, exactly: bool = False) -> Scalar:
    """Without outer casts between floats; if `exactly`, only without those that lose nothing."""
    while isinstance(value, Cast) and kind_of(value.dtype) == kind_of(value.operand.dtype) == "f":
        if exactly and value.dtype.itemsize <= value.operand.dtype.itemsize:
            break
        value = value.operand
    return value


@dataclass
class _Term:
    """Splits a term into the factors that vary along the axis, with the running power, and the scales that do not."""

    sweep: Sweep
    formula: Formula
    power: Scalar
    running: _Maximum

    def separated(self) -> tuple[Scalar, list[Scalar]]:
        scales: list[Scalar] = []
        return self._varying(self.formula.value, scales), scales

    def _varying(self, node: Scalar, scales: list[Scalar]) -> Scalar:
        if node == self.power:
            return self.running.terms.astype(node.dtype)
        if isinstance(node, Cast) and kind_of(node.dtype) == "f":
            inner = self._varying(node.operand, scales)
            return (
                self.running.terms
                if _bare(inner) == self.running.terms and self._is_summed_alone(node)
                else inner.astype(node.dtype)
            )
        if isinstance(node, Op) and node.name in ("multiply", "divide"):
            at = int(node.name == "multiply" and self.power not in node.args[0].bottom_up())
            other, inner = node.args[1 - at], self._varying(node.args[at], scales)
            if self._is_final(other):
                return node.with_operands([inner, other] if at == 0 else [other, inner])
            if set(self.formula.axes_in(other)) <= set(self.running.update.kept):
                wide = other.astype(self.formula.target.dtype)
                scales.append(wide if node.name == "multiply" else 1 / wide)
                return inner
        raise refused(
            f"the terms of {self.formula.name} do not separate into exp(x - maximum) and other factors.", _REMEDY
        )

    def _is_final(self, value: Scalar) -> bool:
        return all(load.tensor not in self.sweep.totals for load in value.loads)

    def _is_summed_alone(self, node: Scalar) -> bool:
        """Halves are summed in float32, so the way there through a half can be saved."""
        return node == self.formula.value and node.dtype == self.running.terms.dtype
