"""The steps as the user has arranged them: the graph's history, and those that are off or do not apply."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from sdflow.gui.model.notes import read_note, write_note
from sdflow.gui.model.timeline import graph_at, last_checkpoint, recording
from sdflow.gui.units import counted
from sdflow.ir import Graph, Record
from sdflow.transformations import Recipe

_STEPS = "editor.steps"


@dataclass(frozen=True)
class Step:
    """`failure` says why an enabled step is not in the history."""

    record: Record
    enabled: bool = True
    failure: str = ""

    @property
    def is_applied(self) -> bool:
        return self.enabled and not self.failure


def steps_of(graph: Graph) -> list[Step]:
    """While some step is idle, the others keep the sites that they were taken at, and return to them with it."""
    noted: list[Step] = list(read_note(graph, _STEPS, tuple[Step, ...]) or ())
    applied = [step.record.transformation for step in noted if step.is_applied]
    if applied != [record.transformation for record in graph.history[: len(applied)]]:
        return list(map(Step, graph.history))
    return [*noted, *map(Step, graph.history[len(applied) :])]


def applied_counts(steps: Sequence[Step]) -> list[int]:
    """The length of the history before the first step, and after each."""
    return [0, *accumulate(int(step.is_applied) for step in steps)]


def unchanged_steps(graph: Graph, steps: Sequence[Step]) -> int:
    """How many steps of the graph's history come before the first difference."""
    old = steps_of(graph)
    same = next((at for at, pair in enumerate(zip(old, steps, strict=False)) if pair[0] != pair[1]), None)
    return applied_counts(old)[min(len(old), len(steps)) if same is None else same]


def revised(graph: Graph, steps: Sequence[Step]) -> Graph:
    """A new graph with these steps in place of its own."""
    start = last_checkpoint(graph, unchanged_steps(graph, steps))
    kept = applied_counts(steps_of(graph)).index(start)
    return continued(graph_at(graph, start), steps[:kept], steps[kept:])


def continued(graph: Graph, taken: Sequence[Step], steps: Sequence[Step]) -> Graph:
    """Take the further steps that apply, in place."""
    wanted = [at for at, step in enumerate(steps) if step.enabled]
    with recording(graph):
        refusals = Recipe(tuple(steps[at].record for at in wanted)).attempt(graph)
    failures = {wanted[number - 1]: f"{why.reason} {why.remedy}".strip() for number, why in refusals.items()}
    outcome = (*taken, *(replace(step, failure=failures.get(at, "")) for at, step in enumerate(steps)))
    write_note(graph, _STEPS, None if all(step.is_applied for step in outcome) else outcome)
    return graph


def outcome_of(graph: Graph) -> str:
    """For the status bar, after a replay."""
    failed = sum(bool(step.failure) for step in steps_of(graph))
    remark = f" The history marks {counted(failed, 'step')} that could not be taken." * bool(failed)
    return f"{counted(len(graph.history), 'step')} replayed.{remark}"
