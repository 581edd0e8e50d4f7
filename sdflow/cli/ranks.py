"""`sdflow run` as one of the ranks of an MPI job."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sdflow.cli.subjects import Job
from sdflow.errors import SdflowError
from sdflow.ir import Graph
from sdflow.runtime.mpi.array import DistributedArray
from sdflow.runtime.mpi.ranks import Ranks
from sdflow.runtime.mpi.stand_ins import stood_for


def distributed(job: Job, words: Sequence[str], ranks: Ranks) -> Job:
    """The job with a distributed graph. Of a .npy file for a blocked argument, this rank reads just its part."""
    from sdflow.transformations import Distribute
    from sdflow.transformations.auto import pipeline

    graph = job.graph
    if graph.distribution is None or words:
        graph = pipeline.distributed(graph, Distribute(dict(map(_axis, words)), ranks.size))
    return Job(graph, {name: _read(graph, name, value) for name, value in job.inputs.items()})


def _axis(word: str) -> tuple[str, int]:
    if match := re.fullmatch(r"(\w+)(?::(-?[0-9]{1,3}))?", word):
        return match[1], int(match[2] or 0)
    raise SdflowError(f"--distribute takes NAME or NAME:AXIS, not {word[:60]!r}.")


def _read(graph: Graph, name: str, value: Any) -> Any:
    stored = stood_for(value)
    if stored is value:
        return value
    blocked = graph.tensors[name].blocked if name in graph.tensors else None
    if blocked:
        return DistributedArray.load(str(stored.filename), blocked.axis)
    return np.array(stored, value.dtype, order="C")


def saved_in_parts(outputs: Mapping[str, Any], path: Path | None) -> bool:
    """A lone distributed output goes to a .npy file without passing through any one rank."""
    only = next(iter(outputs.values())) if len(outputs) == 1 else None
    if path is None or path.suffix != ".npy" or not isinstance(only, DistributedArray):
        return False
    only.save(path)
    return True


def on_first_rank(outputs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value.gather() if isinstance(value, DistributedArray) else value for name, value in outputs.items()}
