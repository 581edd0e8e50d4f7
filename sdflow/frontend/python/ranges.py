"""The values that each variable of a traced program can have, whatever the order of its statements."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import networkx as nx

from sdflow.frontend.arrays.drafts import Draft, Fork, Nested
from sdflow.frontend.arrays.guards import Guards
from sdflow.frontend.python.bounds import Bounds, ends_of, exact_bounds, hull, node_bounds
from sdflow.frontend.python.walking import axes_of
from sdflow.ir import Assign, Binding, Block, Call, Index, Load, Loop, Map, Op, Scalar, Swap, Tensor, uses_of
from sdflow.ir.dtypes import BOOL, INT64
from sdflow.symbolic import Expr, sym
from sdflow.symbolic.expr import Atom

LARGEST_SIZE = 1 << 48
"""No array is longer."""

_MOST_STEPS = 1 << 52
"""No run executes a statement more often."""

_FUNCTIONS = {"min": "minimum", "max": "maximum", "floordiv": "floor_divide", "mod": "remainder"}

Nests = tuple[Loop | Map, ...]


class Definition(NamedTuple):
    value: Scalar
    nests: Nests


@dataclass
class Survey:
    """Where each variable is declared and what it is assigned, and the branches. `opaque` ones can hold anything."""

    declared: dict[str, Nests] = field(default_factory=dict)
    definitions: dict[str, list[Definition]] = field(default_factory=lambda: defaultdict(list))
    opaque: set[str] = field(default_factory=set)
    forks: list[tuple[Fork, Nests]] = field(default_factory=list)

    def add(self, draft: Draft, nests: Nests = ()) -> Survey:
        for item in draft.flat():
            match item:
                case Tensor() if item.dtype.kind in "iu" or (item.dtype.kind == "f" and not item.shape):
                    self.declared[item.name] = nests
                case Assign() if item.target.wcr is None:
                    self.definitions[item.target.name].append(Definition(item.value, nests))
                case Binding():
                    self.declared[item.name] = nests
                    ends = [item.value] if item.limit is None else [Index(item.limit * 0), Index(item.limit - 1)]
                    self.definitions[item.name] += [Definition(end.astype(INT64), nests) for end in ends]
                case Assign() | Call() | Map() | Block() if not isinstance(item, Swap):
                    self.opaque |= uses_of(item).changes
                case Swap():
                    self.opaque |= {item.first, item.second}
                case Nested(nest=nest):
                    self.add(item.body, (*nests, nest) if isinstance(nest, Loop | Map) else nests)
                case Fork():
                    self.forks.append((item, nests))
                    self.add(item.then, nests).add(item.otherwise, nests)
        return self

    def cycles(self, roots: Iterable[Definition]) -> list[set[str]]:
        """The variables that the roots depend on. Those that depend on one another are together, after the rest."""
        needs: nx.DiGraph[str] = nx.DiGraph()
        pending = [name for root in roots for name in self._read(root)]
        seen: set[str] = set()
        while pending:
            if (name := pending.pop()) not in seen:
                seen.add(name)
                sources = {source for one in self.definitions[name] for source in self._read(one)}
                needs.add_node(name)
                needs.add_edges_from((source, name) for source in sorted(sources))
                pending += sorted(sources)
        groups = nx.condensation(needs)
        return [groups.nodes[group]["members"] for group in nx.topological_sort(groups)] if seen else []

    def _read(self, definition: Definition) -> list[str]:
        names = {name for nest in definition.nests for axis in axes_of(nest) for name in axis.range.symbols}
        for node in definition.value.walk():
            names.update([node.tensor] if isinstance(node, Load) else node.symbols if isinstance(node, Index) else ())
        return sorted(n for n in names if n in self.declared and n in self.definitions and n not in self.opaque)


class _Step(NamedTuple):
    """A value is within `anew`, or differs from a variable of its own cycle by what is within `change`."""

    anew: Bounds | None
    change: Bounds | None = None


class Ranges:
    """The bounds that hold if no argument or size exceeds `limit`, or else its example."""

    def __init__(self, survey: Survey, cycles: Sequence[set[str]], guards: Guards, limit: int) -> None:
        self._survey, self._guards, self._limit = survey, guards, limit
        self._known: dict[str, Bounds] = {}
        for cycle in cycles:
            self._known |= dict.fromkeys(cycle, self._of_cycle(cycle))

    def largest(self, parameter: str) -> int:
        """The size that an argument is taken not to exceed."""
        given = self._guards.parameters[parameter]
        return max(self._limit, 1 << 31 if given.guessed else 1 << abs(given.example).bit_length())

    def of(self, tree: Scalar, nests: Nests) -> Bounds:
        return self._step(tree, nests, set()).anew or Bounds.of(tree.dtype)

    def exact(self, operation: Op, nests: Nests) -> Bounds:
        return exact_bounds(operation, [self.of(operand, nests) for operand in operation.args])

    def _of_cycle(self, cycle: set[str]) -> Bounds:
        """A variable that is only added to is bounded by its start, and by how often and how much is added."""
        depth = min(len(self._survey.declared[name]) for name in cycle)
        definitions = [one for name in sorted(cycle) for one in self._survey.definitions[name]]
        steps = [self._step(*one, cycle) for one in definitions]
        bounds = hull([step.anew for step in steps if step.anew] or [Bounds(-math.inf, math.inf, True)])
        for (value, nests), (_, change) in zip(definitions, steps, strict=True):
            if change is not None and change != Bounds(0, 0):
                times = self._times(nests, depth) if value.dtype.kind in "iu" else Bounds(0, math.inf)
                low, high = (end * times.high if end else 0 for end in (min(change.low, 0), max(change.high, 0)))
                bounds = Bounds(bounds.low + low, bounds.high + high, True, bounds.given | change.given | times.given)
        return bounds

    def _times(self, nests: Nests, depth: int) -> Bounds:
        """How often the body of the last nest runs, in one run of that at `depth`."""
        lengths = [self._expression(axis.range.length, nests) for nest in nests[depth:] for axis in axes_of(nest)]
        times = math.prod(max(length.high, 0) for length in lengths)
        if times >= _MOST_STEPS or not all(map(axes_of, nests[depth:])):
            return Bounds(0, _MOST_STEPS)
        return Bounds(0, times, given=frozenset().union(*(length.given for length in lengths)))

    def _step(self, tree: Scalar, nests: Nests, cycle: set[str]) -> _Step:
        def step(node: Scalar, operands: Sequence[_Step]) -> _Step:
            if isinstance(node, Load):
                return _Step(None, Bounds(0, 0)) if node.tensor in cycle else _Step(self._variable(node.tensor, node))
            if isinstance(node, Index):
                return _Step(self._expression(node.value, nests).wrapped(INT64))
            if isinstance(node, Op) and node.dtype != BOOL and (shifted := _shifted(node, operands)):
                return shifted
            pairs = zip(operands, node.operands, strict=True)
            return _Step(node_bounds(node, [(not s.change and s.anew) or Bounds.of(n.dtype) for s, n in pairs]))

        return tree.fold(step)

    def _variable(self, name: str, node: Scalar) -> Bounds:
        bounds = self._known.get(name, Bounds.of(node.dtype)).wrapped(node.dtype)
        return bounds._replace(nan=False) if node.dtype.kind in "iu" else bounds

    def _expression(self, value: Expr, nests: Nests) -> Bounds:
        terms = [Bounds(0, 0)]
        for atoms, factor in self._guards.normal(value).terms:
            factors = [self._atom(atom, nests) for atom in atoms]
            terms.append(reduce(lambda a, b: _combined("multiply", a, b), factors, Bounds(factor, factor)))
        return reduce(lambda a, b: _combined("add", a, b), terms)

    def _atom(self, atom: Atom, nests: Nests) -> Bounds:
        if not isinstance(atom, str):
            arguments = [self._expression(argument, nests) for argument in atom.args]
            return reduce(lambda a, b: _combined(_FUNCTIONS[atom.kind], a, b), arguments)
        if atom in self._guards.parameters:
            return self._parameter(atom)
        for depth, nest in enumerate(nests):
            for values in (axis.range for axis in axes_of(nest) if axis.name == atom):
                low, high = (values.stop + 1, values.start) if values.descends else (values.start, values.stop - 1)
                first, last = (self._expression(end, nests[:depth]) for end in (low, high))
                return Bounds(first.low, max(first.low, last.high), given=first.given | last.given).wrapped(INT64)
        is_size = atom not in self._survey.declared  # of a tensor that is allocated as the program runs
        return Bounds(0, LARGEST_SIZE) if is_size else self._variable(atom, Index(sym(atom)))

    def _parameter(self, name: str) -> Bounds:
        natural = Bounds(0, LARGEST_SIZE) if self._guards.parameters[name].nonnegative else Bounds.of(INT64)
        low = next((low for low in (1, 0) if self._guards.is_evident(sym(name) - low)), natural.low)
        if (size := self.largest(name)) >= natural.high:
            return natural._replace(low=low)
        return Bounds(max(low, -size), size, given=frozenset([name]))


def _combined(name: str, first: Bounds, second: Bounds) -> Bounds:
    ends = ends_of(name, True, first, second)
    assert ends is not None
    return Bounds(*ends, given=first.given | second.given)


def _shifted(node: Op, operands: Sequence[_Step]) -> _Step | None:
    """The step for a choice among variables of the cycle, or for one of them plus something else."""
    operands = operands[1:] if node.name == "where" else operands
    own = [step for step in operands if step.change]
    if own and node.name in ("where", "minimum", "maximum"):
        anew = [step.anew for step in operands if step.anew]
        return _Step(hull(anew) if anew else None, hull(step.change for step in own if step.change))
    if len(own) != 1 or not (node.name == "add" or (node.name == "subtract" and operands[0].change)):
        return None
    other = next(step.anew for step in operands if step.anew and not step.change)
    start, change = (part and exact_bounds(node, [part, other]) for part in own[0])
    return _Step(start and start.wrapped(node.dtype), change)
