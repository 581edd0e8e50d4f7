"""TACO's schedule commands, carried out by the public transformations."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sdflow.analysis import problems
from sdflow.api.index_commands import Scheduler
from sdflow.api.variants import GPU_TARGETS
from sdflow.errors import Refusal, Refused
from sdflow.frontend.index import Lowered, parse_schedule
from sdflow.frontend.index.commands import arguments_of
from sdflow.frontend.index.parsing import Command
from sdflow.ir import Graph
from sdflow.transformations import GpuOffload, together
from sdflow.transformations.auto.expanding import expand, has_routine


def implies_gpu(schedule: str | Iterable[str]) -> bool:
    calls = [(command.name, arguments_of(command)) for command in parse_schedule(schedule)]
    return any(name == "parallelize" and arguments[1].startswith("GPU") for name, arguments in calls)


def apply_schedule(graph: Graph, lowered: Lowered, schedule: str | Iterable[str], target: str = "cpu") -> None:
    """Leave a graph fresh from `lower` ready to compile, or raise Refused at the illegal command and change nothing."""
    commands = parse_schedule(schedule)
    on_gpu = (implies_gpu(schedule) and target != "cpu") or target in GPU_TARGETS
    try:
        _carry_out(graph, lowered, commands, on_gpu)
    except Refused as refused:
        if any(refused.refusal.location is command.location for command in commands):
            raise
        # Schedules are checked together, at the end. The culprit follows the last command that leaves a valid graph.
        valid = (n for n in reversed(range(len(commands))) if _is_legal(graph, lowered, commands[:n], on_gpu))
        if (count := next(valid, None)) is None:
            raise
        raise Refused(_blaming(commands[count], refused.refusal)) from None


def _carry_out(graph: Graph, lowered: Lowered, commands: Sequence[Command], on_gpu: bool) -> None:
    with together(graph):
        scheduler = Scheduler(graph, lowered, on_gpu)
        for command in commands:
            try:
                getattr(scheduler, command.name)(*arguments_of(command))
            except Refused as refused:
                raise Refused(_blaming(command, refused.refusal)) from None
        if on_gpu:
            expand(graph, has_routine)
            GpuOffload().apply(graph, graph)
        if found := problems(graph):
            raise Refused(found[0])


def _is_legal(graph: Graph, lowered: Lowered, commands: Sequence[Command], on_gpu: bool) -> bool:
    try:
        with graph.journal.trial():
            _carry_out(graph, lowered, commands, on_gpu)
    except Refused:
        return False
    return True


def _blaming(command: Command, refusal: Refusal) -> Refusal:
    return replace(refusal, reason=f"{command.name} is refused. {refusal.reason}", location=command.location)
