"""UnwrapMap."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from sdflow.analysis import accesses, facts_at
from sdflow.errors import Refusal
from sdflow.ir import Axis, Graph, Map, Memlet, Rewriter, clone, title
from sdflow.symbolic import Expr, Func, Range, Subset, at_least, at_most, maximum, minimum, product, total
from sdflow.symbolic.expr import Atom, call
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive
from sdflow.transformations.core.editing import Place


class _Wrap(NamedTuple):
    """A remainder that is `i + shift` until that reaches `period`, and then `i + shift - period`."""

    remainder: Func
    shift: Expr
    period: Expr


@dataclass(frozen=True)
class UnwrapMap(Transformation[Map]):
    """Cut the range of a map's last parameter where a periodic subscript wraps, so that no part needs the remainder.

    before: map i in 0:N: y[i] = x[(i + 1) % N]
    after:  map i in 0:N - 1: y[i] = x[i + 1]; map i in N - 1:N: y[i] = x[i + 1 - N]

    Returns the maps.
    """

    def sites(self, graph: Graph) -> Iterator[Map]:
        return (node for node in graph.all(Map) if any(remainders(node)))

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        if any(inner.derived for inner in site.all(Map)):
            return Refusal(f"indices are derived in {title(site)}.", remedy="Unwrap first, then split.")
        if _first_wrap(site) is None:
            return Refusal(f"no subscript in {title(site)} is proved to wrap at most once along the last parameter.")
        return schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: Map) -> tuple[Map, ...]:
        wrap, facts, axis = _first_wrap(site), facts_at(site), site.params[-1]
        assert wrap is not None
        start, stop, cut = axis.range.start, axis.range.stop, wrap.period - wrap.shift
        parts = []
        for low, high, back in (start, minimum(stop, cut), 0), (maximum(start, cut), stop, wrap.period):
            if not facts.proves(at_most(high, low)):
                straighten = partial(with_value, wrap.remainder, axis.index + wrap.shift - back)
                part = Rewriter(moves=dict.fromkeys(site.uses.tensors, straighten)).apply(clone(site))
                part.params = (*site.params[:-1], Axis(axis.name, Range.of(facts.simplify(low), facts.simplify(high))))
                parts.append(part)
        Place(site).fill(parts or [site])
        return tuple(parts)


def remainders(node: Map) -> list[Func]:
    """Those in subscripts whose dividend goes up by one with the map's last parameter."""
    if not node.params or node.params[-1].range.step != 1:
        return []
    indices = (index for access in accesses(node) for index in access.subset.indices)
    found = dict.fromkeys(func for index in indices for func in functions_in(index) if func.kind == "mod")
    return [func for func in found if func.args[0].coefficient(node.params[-1].name) == 1]


def functions_in(value: Expr) -> Iterator[Func]:
    for atoms, _ in value.terms:
        for atom in atoms:
            if isinstance(atom, Func):
                yield from (inner for argument in atom.args for inner in functions_in(argument))
                yield atom


def _first_wrap(node: Map) -> _Wrap | None:
    facts = facts_at(node)
    for remainder in remainders(node):
        axis, (dividend, period) = node.params[-1], remainder.args
        offset = dividend - axis.index
        is_fixed = (offset.symbols | period.symbols) <= node.uses.symbols
        if is_fixed and facts.proves(at_least(axis.range.start, 0)) and facts.proves(at_most(axis.range.stop, period)):
            for shift in offset, offset + period, offset % period:
                # With a period of 0 the map is empty, so that anything may be assumed.
                if all(map(facts.assuming(at_least(period, 1)).proves, (at_least(shift, 0), at_most(shift, period)))):
                    return _Wrap(remainder, shift, period)
    return None


def with_value(old: Func, new: Expr, memlet: Memlet) -> Memlet:
    def of_expr(value: Expr) -> Expr:
        return total(product(map(of_atom, atoms)) * factor for atoms, factor in value.terms)

    def of_atom(atom: Atom) -> Expr:
        if atom == old:
            return new
        return call(atom.kind, map(of_expr, atom.args)) if isinstance(atom, Func) else Expr({(atom,): 1})

    return replace(memlet, subset=Subset(tuple(map(of_expr, memlet.indices)), memlet.shape))
