"""Find a sweep that sums a function of `x - centre`, after a sweep that found the centre from the same `x`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from sdflow.ir import Assign, Cast, Load, Map, Memlet, Op, Scalar, Statement, Uses, uses_of
from sdflow.transformations.core.statements import altered, needed, user_count

LARGEST_TREE = 400
"""Scalars that are used several times can make a tree exponentially larger than its statements."""


@dataclass(frozen=True)
class TwoPasses:
    """`first` holds `gather`, which combines `x`; all that `second` does is `total += term`.

    `x` and `term` are whole trees over the indices of `first`. `scalars` are those set between the sweeps.
    """

    node: Map
    first: Map
    gather: Assign
    x: Scalar
    second: Map
    total: Assign
    term: Scalar
    scalars: Mapping[Load, Scalar]

    def centre_in(self, difference: Scalar) -> Scalar | None:
        """`c`, if the value is `x - c` and `c` is the same all through the sweep."""
        if not isinstance(difference, Op) or difference.name != "subtract" or difference.args[0] != self.x:
            return None
        return difference.args[1] if difference.args[1].symbols.isdisjoint(self.first.indices) else None

    def origin(self, value: Scalar) -> Scalar:
        """A value with the scalars that were set between the sweeps written out, and without outer casts."""
        return without_casts(_written_out(value, self.scalars))

    def merge(self, before: Sequence[Assign], gather: Sequence[Assign], after: Sequence[Assign], total: Scalar) -> None:
        """Put steps around the first sweep and in the place of its update, and add `total` instead of the second."""
        steps = self.first.body.statements()
        self.first.body.set_statements([new for step in steps for new in (gather if step == self.gather else [step])])
        element = self.total.element
        last = Assign(Memlet.of(element), element + total.astype(element.dtype), self.total.location)
        changes: dict[Statement, list[Statement]] = {self.first: [*before, self.first, *after], self.second: [last]}
        statements = self.node.body.statements()
        self.node.body.set_statements([new for step in statements for new in changes.get(step, [step])])


def without_casts(value: Scalar) -> Scalar:
    return without_casts(value.operand) if isinstance(value, Cast) else value


def two_passes(node: Map) -> Iterator[TwoPasses]:
    statements = node.body.statements() if node.body.structured else ()
    sweeps = [(at, step) for at, step in enumerate(statements) if isinstance(step, Map) and _is_plain(step)]
    for (start, first), (stop, second) in combinations(sweeps, 2):
        if [axis.range for axis in first.params] != [axis.range for axis in second.params]:
            continue
        sums, between = _updates(second), statements[start + 1 : stop]
        if len(sums) != 1 or len(second.uses.changes) != 1 or not _has_operator(sums[0][0], "add"):
            continue
        total, term = sums[0]
        term = term.substitute({b.name: a.index for a, b in zip(first.params, second.params, strict=True)})
        changed = frozenset().union(*(altered(uses_of(step)) for step in between))
        for gather, x in _updates(first):
            is_steady = needed(Uses.of(x) | first.header_uses).isdisjoint(changed | first.uses.changes)
            if is_steady and gather.target.name not in changed:
                scalars = _definitions(step for step in between if _is_set_once(step, between))
                yield TwoPasses(node, first, gather, x, second, total, term, scalars)


def _is_plain(sweep: Map) -> bool:
    if sweep.derived or sweep.bindings or sweep.schedule or not sweep.params or not sweep.body.structured:
        return False
    steps = sweep.body.statements()
    are_scalar = all(not tensor.shape for tensor in sweep.tensors.values())
    private = [step for step in steps if not isinstance(step, Assign) or step.target.name in sweep.tensors]
    return are_scalar and all(_is_set_once(step, steps) for step in private)


def _is_set_once(step: Statement, among: Sequence[Statement]) -> bool:
    if not isinstance(step, Assign) or step.target.wcr or step.target.indices:
        return False
    return sum(step.target.name in uses_of(other).changes for other in among) == 1


def _has_operator(update: Assign, name: str) -> bool:
    return update.target.wcr is not None and update.target.wcr.operator == name


def _updates(sweep: Map) -> list[tuple[Assign, Scalar]]:
    """The sweep's updates of scalars that it does not otherwise use, each with its whole value."""
    steps = [step for step in sweep.body.statements() if isinstance(step, Assign)]
    own = _definitions(step for step in steps if step.target.name in sweep.tensors)
    updates = (step for step in steps if step.target.wcr and not step.target.indices)
    values = (
        (step, _written_out(step.value, own)) for step in updates if user_count(step.target.name, sweep.body) == 1
    )
    return [(step, value) for step, value in values if Uses.of(value).reads.isdisjoint(sweep.tensors)]


def _definitions(steps: Iterable[Statement]) -> dict[Load, Scalar]:
    known: dict[Load, Scalar] = {}
    for step in steps:
        assert isinstance(step, Assign)
        value = _written_out(step.value, known)
        if value.tree_size <= LARGEST_TREE:
            known[step.element] = value
    return known


def _written_out(value: Scalar, known: Mapping[Load, Scalar]) -> Scalar:
    return value.map(lambda node: known.get(node, node) if isinstance(node, Load) else node)
