"""The graph as it was at each step of its history.

The notes keep the graph from before the first step, and from before each step that followed an edit by hand.
All other states are replayed from those, so a history can be walked and changed after the file is opened again.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import re
from collections.abc import Callable, Iterator, Sequence

from sdflow.errors import Refused, SdflowError
from sdflow.files import dumps, loads
from sdflow.gui.model.notes import set_note, unpin
from sdflow.ir import Graph, Record
from sdflow.transformations import Recipe, together

SOURCE = "editor.source"
_CHECKPOINT = "editor.after_step."
_MEANING = "editor.meaning."
"""With a checkpoint: a digest of its graph that leaves out the source's comments and line numbers."""
_FINGERPRINT = "editor.last_result"
_EDITED = "editor.edited_first"


def checkpoints(graph: Graph) -> list[int]:
    """The numbers of steps after which the graph is kept, in order."""
    found = (re.fullmatch(re.escape(_CHECKPOINT) + "([0-9]{1,9})", name) for name in graph.notes)
    return sorted(count for match in found if match and (count := int(match[1])) <= len(graph.history))


@contextlib.contextmanager
def recording(graph: Graph) -> Iterator[None]:
    """Around transformations: keeps the graph from before them, unless a replay leads to it."""
    count, before, meaning = len(graph.history), _bare_text(graph), digest(str(graph))
    yield
    if len(graph.history) > count:
        is_edited = graph.notes.get(_FINGERPRINT) not in (None, digest(before))
        if is_edited and not checkpoints(graph):
            set_note(graph, _EDITED, "yes")
        if graph.notes.get(_FINGERPRINT) != digest(before) or not checkpoints(graph):
            set_note(graph, f"{_CHECKPOINT}{count}", before)
            set_note(graph, f"{_MEANING}{count}", meaning)
        mark_unedited(graph)
        unpin(graph)


def mark_unedited(graph: Graph) -> Graph:
    set_note(graph, _FINGERPRINT, digest(_bare_text(graph)))
    return graph


def is_edited_after(graph: Graph, count: int) -> bool:
    """Whether an edit by hand came later than the step that follows the first `count`."""
    is_edited_last = graph.notes.get(_FINGERPRINT) not in (None, digest(_bare_text(graph)))
    return any(kept > count for kept in checkpoints(graph)[1:]) or (count < len(graph.history) and is_edited_last)


def has_edits_by_hand(graph: Graph) -> bool:
    """Whether tracing its source and taking its steps would not lead to the graph."""
    return _EDITED in graph.notes or is_edited_after(graph, -1)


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
            set_note(copy, f"{_MEANING}{len(graph.history)}", digest(str(graph)))
    finally:
        for _ in range(undone):
            journal.redo()
    between = (journal.done[at] for at in range(len(steps) - undone, len(steps)) if not steps[at])
    if any(change.attribute not in ("device", "symbols") for done in between for change in done.changes):
        set_note(copy, _FINGERPRINT, "edited by the script")
    elif undone:
        mark_unedited(copy)
    return copy


def last_checkpoint(graph: Graph, count: int) -> int:
    """The nearest state from which the one after `count` steps can be reached."""
    kept = [kept for kept in checkpoints(graph) if kept <= count]
    if count == len(graph.history):
        return count
    if not kept:
        raise SdflowError(
            f"This file does not hold {graph.name} as it was after {count} steps.",
            remedy="The steps were taken outside the editor. Pass the graph to sdflow.edit to walk or change them.",
        )
    return kept[-1]


def graph_at(graph: Graph, count: int) -> Graph:
    """A new graph, as this one was after `count` steps."""
    if count == len(graph.history):
        return graph.copy()
    start = last_checkpoint(graph, count)
    past = loads(graph.notes[f"{_CHECKPOINT}{start}"], "The history")
    past.device = graph.device
    past.set_hints(graph.hints)
    past = unchecked(past, Recipe.of(graph)[start:count].replay)
    earlier = (f"{kind}{kept}" for kept in checkpoints(graph) if kept <= count for kind in (_CHECKPOINT, _MEANING))
    for name in (SOURCE, _EDITED, *earlier):
        set_note(past, name, graph.notes.get(name, ""))
    return mark_unedited(past)


def before_the_optimiser(graph: Graph) -> Graph:
    """A new graph without the optimiser's steps at the end of its history, if that loses no edit by hand."""
    count = len(graph.history)
    while count and graph.history[count - 1].stage:
        count -= 1
    is_in_reach = any(kept <= count for kept in checkpoints(graph)) and not is_edited_after(graph, count)
    return graph_at(graph, count) if is_in_reach else graph.copy()


def unchecked(graph: Graph, take_steps: Callable[[Graph], object]) -> Graph:
    """A copy after some steps, even if its schedules are not legal yet, as between steps that are taken together."""
    result = None
    try:
        with together(graph):
            take_steps(graph)
            result = graph.copy()
    except Refused:
        if result is None:
            raise
    assert result is not None
    return result


def state_keys(graph: Graph, history: Sequence[Record]) -> list[str]:
    """What names the graph after 0, 1, 2... steps of a history. It stays the same where the code would."""
    starts = {kept: graph.notes.get(f"{_MEANING}{kept}", "") for kept in checkpoints(graph)}
    keys = [starts.get(0, "")]
    for count, record in enumerate(history):
        site = [(traits.variables, traits.tensors, traits.rank) for traits in record.traits] or record.site
        before = starts.get(count, keys[-1])
        keys[-1] = keys[-1] or before
        step = json.dumps([before, record.transformation, dict(record.parameters), site], sort_keys=True)
        keys.append(before and digest(step))
    return keys


def state_key(graph: Graph) -> str:
    """That of the graph as it is, with any edits by hand."""
    is_replayed = graph.history and not is_edited_after(graph, len(graph.history) - 1)
    return (is_replayed and state_keys(graph, graph.history)[-1]) or digest(str(graph))


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _bare_text(graph: Graph) -> str:
    with graph.journal.trial():
        graph.notes = {name: note for name, note in graph.notes.items() if not name.startswith("editor.")}
        return dumps(graph)
