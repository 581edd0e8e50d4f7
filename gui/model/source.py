"""The Python function that a graph was traced from."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sdflow.gui.model.notes import read_note
from sdflow.gui.model.timeline import SOURCE, digest
from sdflow.ir import Graph


@dataclass(frozen=True)
class Source:
    """`file` is a bare name, as all in a saved graph are.

    examples   of the arguments, as the user typed them
    digest     of the files as they were traced
    own_steps  how many steps the module itself took
    """

    file: str
    function: str
    examples: Mapping[str, str]
    digest: str
    own_steps: int = 0


def source_of(graph: Graph) -> Source | None:
    source: Source | None = read_note(graph, SOURCE, Source)
    return source if source and Path(source.file).name == source.file else None


def source_files(graph: Graph, module: Path) -> list[Path]:
    """The module, and those of its neighbours from which functions were traced."""
    neighbours = (module.parent / name for name in graph.sources if name != module.name and Path(name).name == name)
    return [module, *filter(Path.is_file, neighbours)]


def files_digest(graph: Graph, module: Path) -> str:
    with contextlib.suppress(OSError):
        return digest(repr([path.read_bytes() for path in source_files(graph, module)]))
    return ""
