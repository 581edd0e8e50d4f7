"""The history of a graph as a recipe: list it, undo it, print it as a script, replay it."""

from __future__ import annotations

import dataclasses
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sdflow.errors import Refusal, Refused, SdflowError
from sdflow.ir import Graph, Record
from sdflow.ir.graph import require_graph
from sdflow.ir.journal import Transaction
from sdflow.ir.plain import from_plain, to_plain
from sdflow.transformations.core.base import Transformation, catalog
from sdflow.transformations.core.checks import together

_PACKAGE = "sdflow.transformations"


@dataclass(frozen=True, repr=False)
class Recipe:
    """The steps that were applied to a graph. It can be sliced, and prints as a numbered list."""

    records: tuple[Record, ...]

    @classmethod
    def of(cls, graph: Graph) -> Recipe:
        require_graph(graph, "Recipe.of")
        return cls(graph.history)

    def __len__(self) -> int:
        return len(self.records)

    def __iter__(self) -> Iterator[Record]:
        return iter(self.records)

    def __getitem__(self, part: slice | int) -> Recipe:
        return Recipe(self.records[part] if isinstance(part, slice) else (self.records[part],))

    def __repr__(self) -> str:
        pairs = enumerate(zip(self.steps(), self.records, strict=True), 1)
        return "\n".join(f"{number}. {_call(step)} at {record.summary}" for number, (step, record) in pairs)

    def steps(self) -> list[Transformation[Any]]:
        """The transformations, with their parameters."""
        known = catalog()
        for record in self.records:
            if record.transformation not in known:
                name = record.transformation[:60]
                raise SdflowError(f"There is no transformation {name!r}.", remedy="Import the module that defines it.")
        return [from_plain(dict(record.parameters), known[record.transformation]) for record in self.records]

    def script(self) -> str:
        """Python that defines `schedule(graph)`, which takes the same steps on the graph as it was at first."""
        steps = self.steps()
        imports = {_PACKAGE: {"together"}}
        for kind in map(type, steps):
            module = _PACKAGE if kind.__module__.startswith(_PACKAGE) else kind.__module__
            imports.setdefault(module, set()).add(kind.__name__)
        lines = [f"from {module} import {', '.join(sorted(names))}" for module, names in sorted(imports.items())]
        calls = [
            f"{_call(step)}.apply(graph, {_site_text(record.site)})  # {_one_line(record.summary)}"
            for step, record in zip(steps, self.records, strict=True)
        ]
        body = (f"        {call}" for call in calls or ["pass"])
        return "\n".join([*lines, "", "", "def schedule(graph):", "    with together(graph):", *body, ""])

    def replay(self, graph: Graph) -> Graph:
        """Take the steps on a fresh graph of the same program, of any sizes, and return it.

        Every step is checked again. If one is refused, the graph stays as it was.
        """
        require_graph(graph, "replay")
        ids = _Ids()
        with together(graph):
            for number, (step, record) in enumerate(zip(self.steps(), self.records, strict=True), 1):
                try:
                    step.apply(graph, _site_from(record.site, lambda old: _element(graph, ids[old])))
                except Refused as error:
                    reason = f"Step {number} of the recipe, at {record.summary}: {error.refusal.reason}"
                    raise Refused(dataclasses.replace(error.refusal, reason=reason)) from None
                ids.learn(record.created, graph.history[-1].created)
        return graph


def undo(graph: Graph, steps: int = 1) -> None:
    """Take back the last steps of the history, and any edits made since."""
    require_graph(graph, "undo")
    journal, length = graph.journal, len(graph.history) - steps
    if not 0 <= steps <= len(graph.history):
        raise SdflowError(f"Cannot undo {steps} steps: {graph.name} has {len(graph.history)} in its history.")
    if not steps:
        return
    marks = [(t, at) for t in journal.done for at, change in enumerate(t.changes) if change.attribute == "history"]
    if len(marks) < steps:
        raise SdflowError(
            f"Only {len(marks)} steps were taken since {graph.name} was loaded or copied.",
            remedy=f"Replay Recipe.of(graph)[:{length}] on a fresh graph of the program.",
        )
    if len(marks) > steps and marks[-steps - 1][0] is marks[-steps][0]:
        # Steps that were taken together are one transaction, so it is cut after the last step that stays.
        transaction, at = marks[-steps - 1]
        position = next(k for k, other in enumerate(journal.done) if other is transaction)
        journal.done.insert(position + 1, Transaction(transaction.label, transaction.changes[at + 1 :]))
        del transaction.changes[at + 1 :]
    while len(graph.history) > length:
        journal.undo()


class _Ids:
    """Where the ids of a recipe lie in another graph. At other sizes a step may make more elements, or fewer."""

    def __init__(self) -> None:
        self._old, self._new = [0], {0: 0}

    def learn(self, old: Sequence[int], new: Sequence[int]) -> None:
        if len(old) == len(new):
            self._new.update(zip(old, new, strict=True))
            self._old = sorted(self._new)

    def __getitem__(self, old: int) -> int:
        nearest = self._old[max(bisect_right(self._old, old) - 1, 0)]
        return self._new[nearest] + old - nearest


def _element(graph: Graph, element_id: int) -> object:
    element = graph.find(element_id)
    if element is None:
        reason = f"{graph.name} has no such site."
        raise Refused(Refusal(reason, remedy="Replay on a graph of the same program, before any other step."))
    return element


def _site_from(ids: Any, find: Callable[[int], object]) -> Any:
    if isinstance(ids, list | tuple):
        return tuple(_site_from(part, find) for part in ids)
    return find(ids) if isinstance(ids, int) else ids


def _site_text(ids: Any) -> str:
    if isinstance(ids, list | tuple):
        return f"({', '.join(map(_site_text, ids))}{',' * (len(ids) == 1)})"
    return f"graph.find({ids})" if isinstance(ids, int) else repr(ids)


def _call(step: Transformation[Any]) -> str:
    """A transformation as one would write it, without the parameters that have their defaults."""
    usual = type(step)()
    names = [
        field.name for field in dataclasses.fields(step) if getattr(step, field.name) != getattr(usual, field.name)
    ]
    return f"{type(step).__name__}({', '.join(f'{name}={_literal(to_plain(getattr(step, name)))}' for name in names)})"


def _literal(value: Any) -> str:
    return repr(tuple(value) if isinstance(value, list) else value)


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)
