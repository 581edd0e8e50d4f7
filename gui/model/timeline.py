"""The graph as it was at each step of its history.

The notes keep the graph from before the first step, and from before each step that followed an edit by hand.
All other states are replayed from those, so a history can be walked after the file is opened again.
"""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Iterator

from sdflow.errors import Refused, SdflowError
from sdflow.files import dumps, loads
from sdflow.gui.model.notes import MOVED, set_note
from sdflow.ir import Graph
from sdflow.transformations import Recipe, together

_CHECKPOINT = "editor.after_step."
_FINGERPRINT = "editor.last_result"


def checkpoints(graph: Graph) -> list[int]:
    """The numbers of steps after which the graph is kept, in order."""
    found = (re.fullmatch(re.escape(_CHECKPOINT) + "([0-9]{1,9})", name) for name in graph.notes)
    return sorted(count for match in found if match and (count := int(match[1])) <= len(graph.history))


@contextlib.contextmanager
def recording(graph: Graph) -> Iterator[None]:
    """Around transformations: keeps the graph from before them, unless a replay leads to it."""
    count, before = len(graph.history), _bare_text(graph)
    yield
    if len(graph.history) > count:
        if graph.notes.get(_FINGERPRINT) != _fingerprint(before):
            set_note(graph, f"{_CHECKPOINT}{count}", before)
        set_note(graph, _FINGERPRINT, _fingerprint(_bare_text(graph)))
        set_note(graph, MOVED, "")


def has_edits_by_hand(graph: Graph) -> bool:
    """Whether the graph was edited after its first step, so that its steps alone do not lead to it."""
    last = graph.notes.get(_FINGERPRINT)
    return len(checkpoints(graph)) > 1 or last not in (None, _fingerprint(_bare_text(graph)))


def with_origin(graph: Graph) -> Graph:
    """A copy of a script's graph that keeps its state before the earliest step that its journal remembers."""
    copy, journal, undone = graph.copy(), graph.journal, 0
    steps = [any(change.attribute == "history" for change in done.changes) for done in journal.done]
    try:
        while any(steps[: len(journal.done)]):
            journal.undo()
            undone += 1
        if undone:
            set_note(copy, f"{_CHECKPOINT}{len(graph.history)}", _bare_text(graph))
    finally:
        for _ in range(undone):
            journal.redo()
    return copy


def graph_at(graph: Graph, count: int) -> Graph:
    """A new graph, as this one was after `count` steps."""
    if count == len(graph.history):
        return graph.copy()
    kept = [kept for kept in checkpoints(graph) if kept <= count]
    if not kept:
        raise SdflowError(
            f"This file does not hold {graph.name} as it was after {count} steps.",
            remedy="The steps were taken outside the editor. Pass the graph to sdflow.edit to walk them.",
        )
    past = _replayed(loads(graph.notes[f"{_CHECKPOINT}{kept[-1]}"], "The history"), Recipe.of(graph)[kept[-1] : count])
    for earlier in kept:
        set_note(past, f"{_CHECKPOINT}{earlier}", graph.notes[f"{_CHECKPOINT}{earlier}"])
    return past


def _replayed(graph: Graph, recipe: Recipe) -> Graph:
    """Between steps that were taken together, schedules need not be legal. Such a graph is still worth seeing."""
    result = None
    try:
        with together(graph):
            result = recipe.replay(graph).copy()
    except Refused:
        if result is None:
            raise
    assert result is not None
    return result


def _bare_text(graph: Graph) -> str:
    with graph.journal.trial():
        graph.notes = {name: note for name, note in graph.notes.items() if not name.startswith("editor.")}
        return dumps(graph)


def _fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
