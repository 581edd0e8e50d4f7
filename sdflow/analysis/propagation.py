"""The box of a tensor that a whole scope touches."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from sdflow.analysis.context import facts_at
from sdflow.analysis.memory_accesses import MemoryAccess, Mode, accesses
from sdflow.ir import Axis, Element, Fuse, Loop, Map, Split, declared_names
from sdflow.symbolic import ONE, ZERO, Expr, Func, Range, Subset, at_least, at_most, maximum, minimum, total
from sdflow.symbolic.estimates import atoms_of, linear_in, of_atom
from sdflow.symbolic.expr import call
from sdflow.symbolic.facts import Facts

Ends = tuple[Expr, Expr]


def footprint(scope: Element, tensor: str, mode: Mode | None = None) -> Subset:
    """A box, with one axis for each dimension, around all that a scope touches of a tensor in one mode or in any.

    It is in terms of the symbols outside the scope. A tile's box is whole even where the tail guard cuts the tile
    short, so it can reach past the tensor's end. A dimension that depends on data is taken whole.
    """
    accessed = [access for access in accesses(scope) if access.tensor == tensor and mode in (None, access.mode)]
    return box_around(accessed, scope, tensor)


def box_around(accessed: Iterable[MemoryAccess], scope: Element, tensor: str, narrowed: Iterable[Axis] = ()) -> Subset:
    """The footprint of some of a scope's accesses to a tensor. `narrowed` gives other ranges to some indices."""
    shape, facts = scope.tensor(tensor).shape, facts_at(scope)
    inner = varying_symbols(scope)
    ranges = {axis.name: axis.range for axis in narrowed}
    boxes = [_Elimination(access, inner, ranges).box(shape) for access in accessed]
    if not boxes:
        return Subset.of(*(Range(ZERO, ZERO) for _ in shape))
    lows = (_tidy(minimum(*(box[axis][0] for box in boxes)), facts) for axis in range(len(shape)))
    highs = (_tidy(maximum(*(box[axis][1] for box in boxes)), facts) for axis in range(len(shape)))
    return Subset.of(*(Range(low, high + 1) for low, high in zip(lows, highs, strict=True)))


def varying_symbols(root: Element) -> frozenset[str]:
    """The names that an element declares or assigns, at any depth."""
    uses = None if isinstance(root, Map) else getattr(root, "uses", None)
    return declared_names(root) | uses.assigned if uses else declared_names(root)


def _tidy(value: Expr, facts: Facts) -> Expr:
    return facts.simplify(value) if any(isinstance(atom, Func) for atom in atoms_of(value)) else value


class _Elimination:
    """Replaces the indices around an access by their first or last values, innermost first."""

    def __init__(self, access: MemoryAccess, inner: frozenset[str], ranges: Mapping[str, Range]) -> None:
        axes = [Axis(f"_{at}", Range.of(extent)) for at, extent in enumerate(access.subset.shape)]
        self.indices = access.subset.indices
        self.inner = inner | {axis.name for axis in axes}
        self.facts, self.ranges = access.facts, ranges
        self.ends: dict[str, Ends] = {}
        self._partial: set[str] = set()
        for scope in access.scopes:
            if isinstance(scope, Loop) and scope.axis and scope.axis.range.symbols.isdisjoint(scope.uses.assigned):
                self._sweep([scope.axis])
            elif isinstance(scope, Map):
                self._enter(scope)
        self._sweep(axes)

    def _enter(self, scope: Map) -> None:
        self._sweep(scope.params)
        for derivation in scope.derived:
            fixed = [name for name in derivation.sources if name not in self.inner or name in self._partial]
            if fixed and isinstance(derivation, Split | Fuse):
                for axis, value in zip(derivation.axes, derivation.values, strict=True):
                    self.ends[axis.name] = value, value
                    self._partial.add(axis.name)
            else:
                self._sweep(derivation.axes)

    def _sweep(self, axes: Iterable[Axis]) -> None:
        for axis in axes:
            span = self.ranges.get(axis.name, axis.range)
            last = span.at(span.length - 1) if span.step.is_constant else span.stop - 1
            self.ends[axis.name] = (last, span.start) if span.descends else (span.start, last)

    def box(self, shape: tuple[Expr, ...]) -> list[Ends]:
        found = [(self._extreme(index, False), self._extreme(index, True)) for index in self.indices]
        return [
            (ZERO, extent - ONE) if low is None or high is None else (low, high)
            for (low, high), extent in zip(found, shape, strict=True)
        ]

    def _extreme(self, value: Expr, highest: bool) -> Expr | None:
        for name in reversed(self.ends):
            moved = self._at_end(value, name, self.ends, highest)
            if moved is None:
                return None
            value = moved
        return value if value.symbols.isdisjoint(self.inner) else None

    def _at_end(self, value: Expr, name: str, ends: Mapping[str, Ends], highest: bool) -> Expr | None:
        """A bound on the value that is free of one index."""
        if name not in value.symbols:
            return value
        if ends[name][0] == ends[name][1]:
            return value.substitute({name: ends[name][0]})
        atom = next(a for a in atoms_of(value) if name in of_atom(a).symbols)
        slope, rest = linear_in(value, atom)
        rising = self.facts.suggests(at_least(slope, 0))
        if name in slope.symbols or not (rising or self.facts.suggests(at_most(slope, 0))):
            return None
        upper = rising == highest
        bound = ends[name][upper] if isinstance(atom, str) else self._function_at_end(atom, name, ends, upper)
        others = self._at_end(rest, name, ends, highest)
        return None if bound is None or others is None else total((slope * bound, others))

    def _function_at_end(self, func: Func, name: str, ends: Mapping[str, Ends], highest: bool) -> Expr | None:
        if func.kind in ("floordiv", "mod"):
            divisor = func.args[1]
            if name in divisor.symbols or not self.facts.suggests(at_least(divisor, 1)):
                return None
            if func.kind == "mod":
                return divisor - 1 if highest else ZERO
        args = [self._at_end(arg, name, ends, highest) for arg in func.args]
        return None if any(arg is None for arg in args) else call(func.kind, [arg for arg in args if arg is not None])
