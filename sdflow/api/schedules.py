"""A user's schedule for a program. It is kept as records, so that a warm cache needs no transformation imported."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, TypeAlias

from sdflow.errors import SdflowError
from sdflow.ir import Record

if TYPE_CHECKING:
    from sdflow.transformations import Recipe

Schedule: TypeAlias = "Recipe | str | os.PathLike[str] | None"


def steps_of(schedule: Schedule) -> tuple[Record, ...]:
    if schedule is None:
        return ()
    if isinstance(schedule, str | os.PathLike):
        from sdflow.api.files import load

        return load(schedule).history
    if not isinstance(schedule, type(as_recipe(()))):
        remedy = "Pass Recipe.of(graph), or the path of a saved graph."
        raise SdflowError(f"A {type(schedule).__name__} is no schedule.", remedy=remedy)
    return schedule.records


def as_recipe(steps: tuple[Record, ...]) -> Recipe:
    from sdflow.transformations import Recipe

    return Recipe(steps)


def needs_gpu(steps: tuple[Record, ...]) -> bool:
    moves = [step.transformation for step in steps if step.transformation in ("GpuOffload", "ReturnToHost")]
    return moves[-1:] == ["GpuOffload"]
