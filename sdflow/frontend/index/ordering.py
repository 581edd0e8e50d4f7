"""The order of the loops, and the operands that have to be converted to fit it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product
from typing import NamedTuple

import networkx as nx

from sdflow.frontend.index.formats import Format
from sdflow.frontend.index.notation import Access, Expression, Sum, accesses, as_sum, children, terms

Before = tuple[str, str]


class Arrangement(NamedTuple):
    order: tuple[str, ...]
    converted: Mapping[Access, Format]


def arrange(
    expression: Expression, result: Access, formats: Mapping[str, Format], forced: Sequence[Before] = ()
) -> Arrangement:
    """Each level's coordinates come after the levels above it. Of operands that disagree, the earlier has its way."""
    needs: nx.DiGraph[str] = nx.DiGraph()
    needs.add_nodes_from(index for access in (result, *accesses(expression)) for index in access.indices)
    needs.add_edges_from(forced)
    for term in map(as_sum, terms(expression)):
        needs.add_edges_from(_nesting(term.operand, (*result.indices, *term.indices)))
    sparse = [access for access in accesses(expression) if not formats[access.tensor].is_dense]
    misfits = []
    for access in sparse:
        trial = needs.copy()
        trial.add_edges_from(_descents(access, formats[access.tensor]))
        if nx.is_directed_acyclic_graph(trial):
            needs = trial
        else:
            misfits.append(access)
    walks = [by_level(access, formats[access.tensor]) for access in accesses(expression)]
    leading = [index for a in sparse if a not in misfits for index in by_level(a, formats[a.tensor])]
    order = _preferred(needs, leading, [result.indices, *walks])
    return Arrangement(order, {access: _fitted(access, formats[access.tensor], order) for access in misfits})


def by_level(access: Access, format_: Format) -> tuple[str, ...]:
    return tuple(access.indices[mode] for mode in format_.order)


def _nesting(expression: Expression, outer: tuple[str, ...]) -> Iterator[Before]:
    """A sum inside a term is computed for each place of the loops around it."""
    own = expression.indices if isinstance(expression, Sum) else ()
    yield from product(outer, own)
    for child in children(expression):
        yield from _nesting(child, outer + own)


def _descents(access: Access, format_: Format) -> Iterator[Before]:
    indices = by_level(access, format_)
    for level, index in enumerate(indices):
        if format_.has_coordinates(level) and index not in indices[:level]:
            yield from ((above, index) for above in indices[:level])


def _preferred(needs: nx.DiGraph[str], leading: Sequence[str], walks: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """The sparse operands' indices first, and then those that take the longest strides through the dense ones."""
    order: list[str] = []
    pairs = [pair for indices in walks for pair in combinations(indices, 2)]

    def rank(index: str) -> tuple[int, int]:
        overtaken = sum(later == index != earlier and earlier not in order for earlier, later in pairs)
        return leading.index(index) if index in leading else len(leading), overtaken

    while ready := [i for i in needs if i not in order and all(before in order for before in needs.predecessors(i))]:
        order.append(min(ready, key=rank))
    return tuple(order)


def _fitted(access: Access, format_: Format, order: Sequence[str]) -> Format:
    return Format(format_.levels, tuple(sorted(format_.order, key=lambda mode: order.index(access.indices[mode]))))
