"""Remove the checks that cannot fail, and the flags that nothing asks for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from sdflow.frontend.arrays.drafts import Draft, Fork, Item, Nested
from sdflow.frontend.python.checks import Check, raises
from sdflow.frontend.python.ranges import LARGEST_SIZE, Definition, Ranges, Survey
from sdflow.frontend.python.tracer import Tracer
from sdflow.frontend.python.walking import bodies_from, bodies_in, tensors_in
from sdflow.ir import Assign, Break, Loop, Op, Tensor, const
from sdflow.ir.dtypes import BOOL, INT64
from sdflow.symbolic import sym
from sdflow.symbolic.condition import within

_LIMITS = (1 << 63, LARGEST_SIZE, 1 << 31, 1 << 20, 1 << 15, 1 << 12, 0)
"""For arguments and sizes, the mildest first. The first is no limit, and the last leaves only their examples."""


def prune_checks(t: Tracer) -> None:
    """Where that takes a limit on an argument or a size, the graph assumes it, and a call beyond it traces again."""
    survey = Survey().add(t.root)
    forks = [
        (fork, nests) for fork, nests in survey.forks if raises(fork) or (isinstance(fork, Check) and fork.then.items)
    ]
    cycles = survey.cycles(Definition(tree, nests) for f, nests in forks for tree in _operations(f) or [f.condition])
    ranges_under = cache(lambda limit: Ranges(survey, cycles, t.guards, limit))
    limits: dict[str, int] = {}
    for fork, nests in forks:
        if not _operations(fork) and not ranges_under(_LIMITS[0]).of(fork.condition, nests).high:
            fork.then.items.clear()
        for ranges in map(ranges_under, _LIMITS if _operations(fork) else ()):
            results = [ranges.exact(operation, nests) for operation in _operations(fork)]
            if all(result.fits(INT64) for result in results):
                fork.then.items.clear()
                for name in frozenset().union(*(result.given for result in results)):
                    limits[name] = min(limits.get(name, _LIMITS[0]), ranges.largest(name))
                break
    for name, limit in sorted(limits.items()):
        t.guards.assume(within(sym(name), limit))
    _tidy(t.root)


def prune_flags(t: Tracer, results: Iterable[str]) -> None:
    """A flag that a loop computes from its last value would keep the trips in order, even if nothing else reads it."""
    bodies = list(bodies_from(t.root))
    items = [item for body in bodies for item in body.items]
    unused = {item.name for item in items if isinstance(item, Tensor) and item.dtype == BOOL and not item.shape}
    sources, needed = defaultdict[str, set[str]](set), [*results]
    for item in items:
        if isinstance(item, Assign) and item.target.name in unused:
            sources[item.target.name] |= tensors_in(item)
        else:
            needed += tensors_in(item)
    while needed:
        unused.discard(name := needed.pop())
        needed += sources.pop(name, ())
    for body in bodies:
        body.items = [item for item in body.items if _defined_by(item) not in unused]


def _defined_by(item: Item) -> str | None:
    return item.name if isinstance(item, Tensor) else item.target.name if isinstance(item, Assign) else None


def _operations(fork: Fork) -> tuple[Op, ...]:
    return (fork.operations or ()) if isinstance(fork, Check) else ()


def _tidy(draft: Draft) -> None:
    """Drop empty branches. A `while` whose test no longer needs statements gets it as its condition."""
    for item in draft.flat():
        for body in bodies_in(item):
            _tidy(body)
        if isinstance(item, Nested) and isinstance(item.nest, Loop) and item.nest.condition == const(True):
            match item.body.items:
                case [Fork(then=then, otherwise=otherwise) as test, *rest] if then.is_empty:
                    if [*map(type, otherwise.items)] == [Break]:
                        item.nest.condition, item.body.items = test.condition, rest
    draft.items = [i for i in draft.flat() if not (isinstance(i, Fork) and i.then.is_empty and i.otherwise.is_empty)]
