"""`sdflow.sweep`: time a recipe with each value of one parameter."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from sdflow.api.compile import compile
from sdflow.api.precision import Reference, outputs_of
from sdflow.api.program import Program
from sdflow.api.schedules import Schedule, as_recipe, needs_gpu, steps_of
from sdflow.errors import Mismatch, SdflowError
from sdflow.ir import Graph
from sdflow.runtime.bench import Bench
from sdflow.runtime.calling.call import Call
from sdflow.transformations import Recipe

Prepare: TypeAlias = Callable[[Recipe], Call]


@dataclass(frozen=True)
class Point:
    """A value with its time, or with the reason why it has none."""

    value: Any
    seconds: float | None
    failure: str = ""


@dataclass(frozen=True, repr=False)
class Sweep:
    """`recipe` has the `best` value."""

    points: tuple[Point, ...]
    best: Any
    recipe: Recipe

    def __repr__(self) -> str:
        width = max(len(str(point.value)) for point in self.points)
        return "\n".join(f"{point.value!s:{width}}  {self._outcome(point)}" for point in self.points)

    def _outcome(self, point: Point) -> str:
        if point.seconds is None:
            return point.failure.partition("\n")[0]
        return f"{point.seconds * 1e6:12,.1f} µs" + "  best" * (point.value is self.best)


def sweep(
    program: Graph | Callable[..., Any],
    recipe: Schedule,
    step: int | str,
    parameter: str,
    values: Iterable[Any],
    /,
    *args: Any,
    **kwargs: Any,
) -> Sweep:
    """Replays a recipe with each value for one parameter of a step, and times it on these arguments.

    `program` is a function, a program or a graph before any step. `step` is a number in the recipe's list, or the name
    of a transformation. Results are checked against those of the recipe as it is. The arguments stay as they are.
    """
    steps = as_recipe(steps_of(recipe))
    target = getattr(program, "target", None) or ("cuda" if needs_gpu(steps.records) else None)
    graph = program if isinstance(program, Graph) else Program(program).resolve(args, kwargs).graph

    def prepare(schedule: Recipe) -> Call:
        if isinstance(program, Graph):
            return compile(schedule.replay(program.copy()), target).prepare(args, kwargs)
        return Program(program, target, schedule).prepare(args, kwargs)

    call = prepare(steps)
    reference = Reference(graph, {**call.binding.arrays, **call.binding.symbols}, outputs_of(call))
    points = tuple(timed_values(prepare, reference, steps, step, parameter, values))
    timed = [point for point in points if point.seconds is not None]
    if not timed:
        listing = "".join(f"\n    {point.value}: {point.failure}" for point in points)
        raise SdflowError(f"No value of {parameter} could be timed.{listing}", remedy="Give other values.")
    best = min(timed, key=lambda point: point.seconds or 0).value
    return Sweep(points, best, steps.changed(step, **{parameter: best}))


def timed_values(
    prepare: Prepare, reference: Reference, recipe: Recipe, step: int | str, parameter: str, values: Iterable[Any]
) -> Iterator[Point]:
    """A slip in the step, the parameter or a value's type is raised before anything is timed."""
    for value, changed in [(value, recipe.changed(step, **{parameter: value})) for value in values]:
        try:
            with contextlib.ExitStack() as stack:
                bench = Bench(prepare(changed), stack)
                if (verdict := reference.judge(bench.outputs())).kind == "differs":
                    raise Mismatch(f"The results differ: {verdict.difference}.")
                point = Point(value, bench.measure().seconds)
        except (SdflowError, MemoryError) as error:
            point = Point(value, None, str(error))
        yield point
