"""Describe the elements of a site by what they are, and find them again in a graph that has changed."""

from __future__ import annotations

import difflib
import itertools
import re
from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from sdflow.errors import Refusal, Refused
from sdflow.ir import Element, Graph, Map, Nest, Record, State, StateGraph, Traits
from sdflow.ir.sources import function_of
from sdflow.transformations.core.selecting import select, source_of, uses_inside

_MOST_TENSORS = 8
_SIMILAR_TEXT = 0.6
_SERIAL_NUMBER = re.compile(r"_\d+$")


def traits_of(element: Element) -> Traits:
    """It reads only the element, so its cost does not grow with the graph."""
    if isinstance(element, Graph):
        return Traits("Graph")
    is_body = isinstance(element, State | StateGraph)
    return Traits(
        type(element).__name__,
        _variables(element.enclosing(Nest) if is_body else element),
        () if is_body else tuple(sorted(uses_inside(element).changes)[:_MOST_TENSORS]),
        function_of(element),
        source_of(element),
        element.label,
    )


def with_selector(traits: Traits, element: Element, graph: Graph) -> Traits:
    """Add the fewest criteria with which `select` finds just this element. This searches the whole graph."""
    if element is graph:
        return traits
    needed, optional = _criteria(traits, isinstance(element, Nest))
    rivals = select(graph, type(element), **needed)
    for count in range(len(optional) + 1):
        for extra in map(dict, itertools.combinations(optional.items(), count)):
            if len(select(rivals, type(element), **extra)) == 1:
                return replace(traits, criteria=(*needed, *extra))
    rivals = select(rivals, type(element), **optional)
    return replace(traits, criteria=(*needed, *optional), rank=rivals.index(element))


def recorded_criteria(traits: Traits, is_nest: bool) -> dict[str, Any]:
    """Keywords for `select`: those that were found to be enough, or else all but the text, which changes most."""
    needed, optional = _criteria(traits, is_nest)
    chosen = ("label", "variable", "tensor") if traits.criteria is None else traits.criteria
    return {name: value for name, value in (needed | optional).items() if name in chosen}


def _criteria(traits: Traits, is_nest: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """The criteria that are always worth giving, and those that only tell rivals apart.

    An index that the tracer made up would fit the next array statement that the user writes, so it is not enough.
    """
    variable = traits.variables[0] if traits.variables and is_nest else ""
    tensor = next(iter(traits.tensors), "")
    known = {"label": traits.label, "variable": variable, "tensor": tensor, "source": traits.source}
    is_traced_index = re.fullmatch(r"[a-z]\d+(_\d+)?", variable) is not None
    always = ("label", "variable", "tensor") if is_traced_index else ("label", "variable")
    needed = {name: value for name, value in known.items() if value and name in always}
    return needed, {name: value for name, value in known.items() if value and name not in always}


class Matcher:
    """Finds the sites of a recipe in a graph, one step after the other.

    What an element is decides. Its id, followed through the steps that made it, only settles doubts.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph, self._first_new_id = graph, graph.next_id
        self._known = {0: 0}
        self._known_in_order = [0]

    def site(self, record: Record) -> Any:
        """A record without traits, from a file of an earlier release, has only the ids."""
        traits, taken = iter(record.traits), list[Element]()

        def find(ids: Any) -> Any:
            if isinstance(ids, list | tuple):
                return tuple(map(find, ids))
            if not isinstance(ids, int):
                return ids
            taken.append(self._element(ids, next(traits, None), taken))
            self.learn([ids], [taken[-1].id])
            return taken[-1]

        return find(record.site)

    def learn(self, old: Sequence[int], new: Sequence[int]) -> None:
        """At other sizes a step may make more elements, or fewer. Then nothing is learnt."""
        if len(old) == len(new):
            self._known.update(zip(old, new, strict=True))
            self._known_in_order = sorted(self._known)

    def _likely_id(self, old: int) -> int:
        nearest = self._known_in_order[max(bisect_right(self._known_in_order, old) - 1, 0)]
        return self._known[nearest] + old - nearest

    def _element(self, old: int, wanted: Traits | None, taken: Collection[Element]) -> Element:
        graph, likely = self._graph, self._likely_id(old)
        by_id = graph.find(likely)
        if wanted is None:
            if by_id is None:
                remedy = "Replay on a graph of the same program, before any other step."
                raise Refused(Refusal(f"{graph.name} has no such site.", remedy=remedy))
            return by_id
        if by_id and wanted.rank is None and traits_of(by_id) == replace(wanted, criteria=None):
            return by_id
        same = by_id if old in self._known or likely < self._first_new_id else None
        rivals = (element for element in graph.walk() if type(element).__name__ == wanted.kind)
        scores = {e: _likeness(wanted, traits_of(e), e is same) for e in rivals if e not in taken}
        most = max(scores.values(), default=0)
        if not most:
            raise Refused(Refusal(f"there is no {_described(wanted)}.", remedy="Take the step again at another site."))
        best = [element for element, score in scores.items() if score == most]
        if len(best) > 1 and wanted.rank is not None and old not in self._known:
            ranked = select(graph, type(best[0]), **recorded_criteria(wanted, isinstance(best[0], Nest)))
            best = [element for element in ranked[wanted.rank : wanted.rank + 1] if element in best] or best
        return min(best, key=lambda element: abs(element.id - likely))


def _likeness(wanted: Traits, found: Traits, has_its_id: bool) -> float:
    """Zero unless both the indices and the work could be the same: a step must not move to a stranger."""
    variables, tensors = _overlap(wanted.variables, found.variables), _overlap(wanted.tensors, found.tensors)
    text = _resemblance(wanted.source, found.source)
    if not (variables or has_its_id) or not (text >= _SIMILAR_TEXT or (tensors and wanted.tensors)):
        return 0
    equal = (wanted.variables, wanted.tensors, wanted.source, wanted.function, wanted.label)
    theirs = (found.variables, found.tensors, found.source, found.function, found.label)
    return 3 * variables + 2 * tensors + 3 * text + sum(a == b for a, b in zip(equal, theirs, strict=True))


def _overlap(first: Iterable[str], second: Iterable[str]) -> float:
    """The share of names in common, whatever their serial numbers."""
    ours, theirs = ({_SERIAL_NUMBER.sub("", name) for name in names} for names in (first, second))
    return len(ours & theirs) / len(ours | theirs) if ours or theirs else 1.0


@lru_cache(maxsize=4096)
def _resemblance(first: str, second: str) -> float:
    return 1.0 if first == second else difflib.SequenceMatcher(None, first, second).ratio()


def _variables(element: Element | None) -> tuple[str, ...]:
    if isinstance(element, Map):
        return tuple(axis.name for axis in element.params)
    return element.indices if isinstance(element, Nest) else ()


def _described(traits: Traits) -> str:
    over = f" over {', '.join(traits.variables)}" if traits.variables else ""
    writing = f" that writes {', '.join(traits.tensors)}" if traits.tensors else ""
    return f"{traits.kind}{over}{writing}" + (f" in `{traits.source}`" if traits.source else "")
