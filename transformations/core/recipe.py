"""The history of a graph as a recipe: list it, change it, undo it, print it as a script, replay it."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sdflow.analysis import problems
from sdflow.errors import Refusal, Refused, SdflowError
from sdflow.ir import Graph, Record
from sdflow.ir.graph import require_graph
from sdflow.ir.journal import Transaction
from sdflow.ir.plain import from_plain, to_plain
from sdflow.transformations.core.base import Transformation, catalog, parameter_types
from sdflow.transformations.core.checks import together
from sdflow.transformations.core.matching import Matcher
from sdflow.transformations.core.scripts import call_text, script_of
from sdflow.transformations.core.stages import in_stage


@dataclass(frozen=True, repr=False)
class Recipe:
    """The steps that were applied to a graph. It can be sliced, and prints as a numbered list.

    Methods take a step by its number in that list, or by the name of its transformation if it occurs once.
    """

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
        return "\n".join(f"{number}. {call_text(step)} at {record.summary}" for number, (step, record) in pairs)

    def steps(self) -> list[Transformation[Any]]:
        """The transformations, with their parameters."""
        known = catalog()
        return [_step_of(record, known) for record in self.records]

    def script(self) -> str:
        """Python that defines `schedule(graph)`, which takes the same steps on a fresh graph."""
        return script_of(self.steps(), self.records)

    def changed(self, step: int | str, /, **parameters: Any) -> Recipe:
        """The recipe with other values for some parameters of one step."""
        at = self._position(step)
        old = self[at].steps()[0]
        if unknown := sorted(parameters.keys() - (names := parameter_types(type(old))).keys()):
            cause = f"{type(old).__name__} has no parameter {unknown[0]}."
            raise SdflowError(cause, remedy=f"It has: {', '.join(names) or 'none'}.")
        record = dataclasses.replace(self.records[at], parameters=to_plain(dataclasses.replace(old, **parameters)))
        return Recipe((*self.records[:at], record, *self.records[at + 1 :]))

    def without(self, *steps: int | str) -> Recipe:
        gone = set(map(self._position, steps))
        return Recipe(tuple(record for at, record in enumerate(self.records) if at not in gone))

    def replay(self, graph: Graph) -> Graph:
        """Take the steps on a fresh graph of the program, at any sizes and after edits of its source, and return it.

        Every step is checked again. If one is refused, the graph stays as it was.
        """
        require_graph(graph, "replay")
        matcher = Matcher(graph)
        with together(graph):
            for number, (step, record) in enumerate(zip(self.steps(), self.records, strict=True), 1):
                try:
                    _take(step, record, graph, matcher)
                except Refused as error:
                    reason = f"Step {number} of the recipe, at {record.summary}: {error.refusal.reason}"
                    raise Refused(dataclasses.replace(error.refusal, reason=reason)) from None
        return graph

    def attempt(self, graph: Graph) -> dict[int, Refusal]:
        """As `replay`, but pass over the steps that do not apply, and return their refusals by number."""
        require_graph(graph, "attempt")
        blamed: dict[int, Refusal] = {}
        while True:
            try:
                with together(graph):
                    refusals = self._take_what_applies(graph, blamed, lambda number: None)
                return dict(sorted(refusals.items()))
            except Refused as error:
                if (number := self._culprit(graph, blamed)) is None:
                    raise
                blamed[number] = error.refusal

    def _take_what_applies(
        self, graph: Graph, left_out: Mapping[int, Refusal], after_each: Callable[[int], object]
    ) -> dict[int, Refusal]:
        matcher, known, refusals = Matcher(graph), catalog(), dict(left_out)
        for number, record in enumerate(self.records, 1):
            if number in refusals:
                continue
            try:
                _take(_step_of(record, known), record, graph, matcher)
            except Refused as error:
                refusals[number] = error.refusal
            except SdflowError as error:
                refusals[number] = Refusal(error.cause, remedy=error.remedy)
            else:
                after_each(number)
        return refusals

    def _culprit(self, graph: Graph, left_out: Mapping[int, Refusal]) -> int | None:
        """Schedules are checked after the last step. The blame is on the step from which on they were never legal."""
        suspects: list[int] = []

        def judge(number: int) -> None:
            suspects[:] = [*suspects, number] if problems(graph) else []

        with contextlib.suppress(Refused), together(graph), graph.journal.trial():
            self._take_what_applies(graph, left_out, judge)
        return next(iter(suspects), None)

    def _position(self, step: int | str) -> int:
        found = [at for at, record in enumerate(self.records) if step in (at + 1, record.transformation)]
        if len(found) > 1:
            numbers = ", ".join(str(at + 1) for at in found)
            raise SdflowError(f"The steps {numbers} are all {step}.", remedy="Give the number of one.")
        if not found:
            raise SdflowError(f"The recipe has no step {step!r}.", remedy=f"It has {len(self)}; print it to see them.")
        return found[0]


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


def _step_of(record: Record, known: Mapping[str, type[Transformation[Any]]]) -> Transformation[Any]:
    if record.transformation not in known:
        name = record.transformation[:60]
        raise SdflowError(f"There is no transformation {name!r}.", remedy="Import the module that defines it.")
    step: Transformation[Any] = from_plain(dict(record.parameters), known[record.transformation])
    return step


def _take(step: Transformation[Any], record: Record, graph: Graph, matcher: Matcher) -> None:
    with in_stage(record.stage):
        step.apply(graph, matcher.site(record))
    matcher.learn(record.created, graph.history[-1].created)
