"""Split a map where a row index wraps round, as in `np.roll`, so that each part reads at a fixed distance."""

from __future__ import annotations

from dataclasses import replace

from sdflow.analysis import facts_at
from sdflow.analysis.integers import axis_conditions
from sdflow.ir import Axis, Index, Map, Memlet, Rewriter, clone, substitute
from sdflow.symbolic import Expr, Range, Subset, at_least, at_most, less, maximum, minimum
from sdflow.symbolic.expr import Func
from sdflow.transformations.core.statements import replace_statement
from sdflow.transformations.distribution.layout import NEAR, Decomposition
from sdflow.transformations.distribution.work import Work, perfect_nest


def unwrap(work: Work, layout: Decomposition) -> bool:
    """Whether the map was changed."""
    return _write_out_negative_index(work) or _split_at_wrap(work, layout)


def _write_out_negative_index(work: Work) -> bool:
    """`let k = i - 1 as index below n` is `(i - 1) % n`, if it cannot fail."""
    assert isinstance(work.step, Map)
    for node in perfect_nest(work.step):
        for binding in node.bindings:
            if not isinstance(binding.value, Index) or binding.limit is None:
                continue
            value, limit = binding.value.value, binding.limit
            facts = facts_at(node).assuming(*(condition for axis in node.params for condition in axis_conditions(axis)))
            if facts.proves(at_least(value, -limit)) and facts.proves(less(value, limit)):
                node.bindings = tuple(other for other in node.bindings if other is not binding)
                substitute(node, {binding.name: value % limit})
                return True
    return False


def _split_at_wrap(work: Work, layout: Decomposition) -> bool:
    """Whether the map had a row index `(i + shift) % extent`, with `i` below that extent."""
    if any(access.wcr and not access.wcr.reorderable for access in work.accessed):
        return False
    rows = (t.subset.indices[layout.blocked[t.tensor].axis] for t in work.accessed if t.tensor in layout.blocked)
    atoms = (atom for row in rows for atoms, _ in row.terms for atom in atoms if len(atoms) == 1)
    for wrap in (atom for atom in atoms if isinstance(atom, Func) and atom.kind == "mod"):
        value, extent = wrap.args
        for axis in work.axes if work.is_fixed(extent) else ():
            line, inside = work.line(value, axis), (at_least(axis.index, 0), less(axis.index, extent))
            if line and line[0] == 1 and axis.range.step == 1 and all(map(work.facts.proves, inside)):
                _split(work, axis, wrap, _within_one_turn(line[1], extent, layout))
                return True
    return False


def _within_one_turn(shift: Expr, extent: Expr, layout: Decomposition) -> Expr:
    """The shift as one in `0:extent + 1`. A short one is simpler if the array is known to be no shorter."""
    steps, graph = shift.constant, layout.graph
    if steps is not None and abs(steps) <= NEAR and layout.is_known_at_call(extent):
        is_long_enough = at_least(extent, abs(steps))
        if not extent.symbols <= graph.hints.keys() or is_long_enough.holds(graph.hints):
            graph.assume(*([] if extent.is_constant else [is_long_enough]))
            return shift + extent if steps < 0 else shift
    return shift % extent


def _split(work: Work, axis: Axis, wrap: Func, shift: Expr) -> None:
    assert isinstance(work.step, Map)
    extent, facts, values = wrap.args[1], facts_at(work.step), axis.range
    sides = (
        (values.start, minimum(values.stop, extent - shift), axis.index + shift),
        (maximum(values.start, extent - shift), values.stop, axis.index + shift - extent),
    )
    parts = [
        _part(work.step, Axis(axis.name, Range(facts.simplify(start), facts.simplify(stop))), wrap, unwrapped)
        for start, stop, unwrapped in sides
        if not facts.proves(at_most(stop, start))
    ]
    replace_statement(work.step, parts)


def _part(node: Map, axis: Axis, wrap: Func, unwrapped: Expr) -> Map:
    def plain(index: Expr) -> Expr:
        terms = dict(index.terms)
        factor = terms.pop((wrap,), 0)
        return Expr(terms) + unwrapped * factor

    def moved(memlet: Memlet) -> Memlet:
        return replace(memlet, subset=Subset(tuple(map(plain, memlet.indices)), memlet.shape))

    part = Rewriter(moves=dict.fromkeys(node.uses.tensors, moved)).apply(clone(node))
    for inner in perfect_nest(part):
        inner.params = tuple(axis if other.name == axis.name else other for other in inner.params)
    return part
