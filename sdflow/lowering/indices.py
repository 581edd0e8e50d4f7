"""Derived indices as arithmetic: their values in terms of parameters, and the tail guards that they need."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sdflow.ir import Derivation, Element, Fuse, Map, Search, Split, cached_on_graph
from sdflow.symbolic import ONE, ZERO, Condition, Expr, at_least, less, sym


@cached_on_graph
def derivations_in(element: Element) -> tuple[Derivation, ...]:
    """The derived indices that are defined inside an element, its own among them, outermost first."""
    outer = derivations_in(element.parent) if element.parent else ()
    return outer + element.derived if isinstance(element, Map) else outer


def guards(derivation: Derivation) -> tuple[Condition, ...]:
    """What must hold of a derivation's sources, or else the iteration is skipped."""
    if not isinstance(derivation, Split):
        return ()
    tail = less(derivation.position, derivation.axis.length)
    return (tail,) if derivation.shift == 0 else (at_least(derivation.position, 0), tail)


def rejoined(value: Expr, fuse: Fuse) -> Expr:
    """`n*i + j` as the one index that i and j were unravelled from. Other expressions stay as they are."""
    slopes = [value.coefficient(axis.name) for axis in fuse.axes]
    names = {axis.name for axis in fuse.axes}
    if slopes[-1] is None or slopes[-1] == 0:
        return value
    unit, span = slopes[-1] * fuse.axes[-1].range.step, ONE
    for axis, slope in zip(reversed(fuse.axes), reversed(slopes), strict=True):
        if slope is None or slope.symbols & names or (slope * axis.range.step != unit * span and axis.length != 1):
            return value
        span *= axis.length
    return value.substitute({axis.name: axis.range.start for axis in fuse.axes}) + unit * sym(fuse.source)


def simplified(value: Expr, derivations: Sequence[Derivation]) -> Expr:
    """The same value, without the divisions of fused indices where they cancel."""
    for derivation in reversed(derivations):
        if isinstance(derivation, Fuse) and derivation.axes and derivation.axes[-1].name in value.symbols:
            value = rejoined(value, derivation)
    return value


def resolved(value: Expr, derivations: Sequence[Derivation]) -> Expr:
    """The same value in terms of the derivations' sources. Searched indices stay."""
    for derivation in reversed(derivations):
        if not isinstance(derivation, Search) and any(axis.name in value.symbols for axis in derivation.axes):
            value = simplified(value, [derivation])
            value = value.substitute(dict(zip((a.name for a in derivation.axes), derivation.values, strict=True)))
    return value


def limit_on(name: str, guard: Condition) -> Expr | None:
    """The n for which a guard says `name < n`, if it has that form."""
    slope = guard.value.coefficient(name)
    if guard.relation != ">=" or slope is None or not slope.is_constant or slope.offset >= 0:
        return None
    return guard.value.substitute({name: ZERO}) // -slope + 1


def resolved_guards(derivations: Sequence[Derivation]) -> Iterable[tuple[Condition, Condition]]:
    """Each guard as it is written, and in terms of the sources of these derivations."""
    for position, derivation in enumerate(derivations):
        for guard in guards(derivation):
            yield guard, Condition(resolved(guard.value, derivations[:position]), guard.relation)
