"""The edits themselves, without a window."""

import contextlib
import random
from dataclasses import replace

import numpy as np
import pytest

import sdflow
from sdflow import ir
from sdflow.analysis import problems
from sdflow.errors import SdflowError
from sdflow.files import dumps, loads
from sdflow.files.pictures.scene import lay_out
from sdflow.gui.model import declaring, drawing, moving, notes, timeline
from sdflow.gui.model.document import Document, Sheet
from sdflow.gui.work import transforming
from sdflow.symbolic import sym
from sdflow.transformations import ExpandReduce, TileMap
from tests.files.graphs import GRAPHS, nested_row_max
from tests.gui.driver import wait_until

X = np.random.default_rng(0).normal(size=(4, 5)).astype(np.float32)


def random_edit(graph, rng):
    elements = list(graph.walk())

    def any_of(kind=ir.Element):
        return rng.choice([element for element in elements if isinstance(element, kind)] or elements)

    def some():
        first = any_of(ir.Node | ir.Block)
        return [first, *(e for e in elements if e.parent is first.parent and rng.random() < 0.3)]

    def retype():
        scope = any_of(ir.Nest)
        for name, tensor in list(scope.tensors.items())[:1]:
            change = rng.choice([{"dtype": np.dtype("int32")}, {"shape": (sym("K"),)}, {"name": f"{name}x"}])
            declaring.set_tensor(scope, name, replace(tensor, **change))

    edits = [
        lambda: drawing.add(rng.choice(list(drawing.stamps().values())), any_of()),
        lambda: drawing.add(drawing.stamps()[rng.choice(["Tasklet", "Temporary", "Map"])], any_of()),
        lambda: drawing.link(any_of(ir.Node), any_of(ir.Node), rng.random() < 0.2),
        lambda: drawing.link(any_of(ir.Access), any_of(ir.Tasklet)),
        lambda: drawing.link(any_of(ir.Block), any_of()),
        lambda: drawing.delete([any_of()]),
        lambda: notes.pin(graph, {any_of(ir.Node).id: (rng.randrange(99), 7)}),
        lambda: moving.move_into(some(), any_of()),
        lambda: moving.wrap_in_map(some()),
        lambda: moving.paste(moving.copied(some()), any_of()),
        lambda: declaring.set_property(any_of(), "label", "note"),
        retype,
    ]
    return rng.choice(edits)


@pytest.mark.parametrize("seed", range(12))
def test_random_edits_all_undone_give_back_the_same_file(workers, seed):
    rng, document = random.Random(seed), Document(workers)
    document.open(Sheet(list(GRAPHS.values())[seed % len(GRAPHS)]()))
    files = [dumps(document.graph)]
    for _ in range(40):
        with contextlib.suppress(SdflowError):
            document.edit("Random", random_edit(document.graph, rng))
        text = dumps(document.graph)
        files[len(document.sheet.done) :] = [text] if len(document.sheet.done) == len(files) else files[-1:]
        assert text == files[-1], "an edit that is refused changes nothing"
    assert len(files) > 15
    problems(document.graph)
    assert lay_out(loads(files[-1])).parts
    for expected in reversed(files[:-1]):
        document.undo()
        assert dumps(document.graph) == expected
    assert not document.sheet.modified
    while document.sheet.undone:
        document.redo()
    wait_until(lambda: document.text)
    assert document.text == files[-1]


def row_max_of(graph):
    return sdflow.compile(graph, "interpreter")(X)


def expanded():
    graph = nested_row_max()
    ExpandReduce().apply(graph)
    return graph


@pytest.mark.parametrize("chosen", [slice(None), slice(0, 2), slice(1, 3), slice(1, 2)], ids=str)
def test_wrapping_in_a_map_keeps_the_meaning(chosen):
    graph = expanded()
    state = graph.all(ir.Tasklet)[0].parent
    (border,) = moving.wrap_in_map([ir.node_of(step) for step in state.steps()[chosen]])
    assert border.parent is state
    np.testing.assert_array_equal(row_max_of(graph), X.max(axis=1))


def test_deleting_an_edge_takes_all_its_pieces():
    for position in (0, -2):
        graph = nested_row_max()
        drawing.delete([graph.all(ir.Edge)[position]])
        assert [edge.memlet.tensor for edge in graph.all(ir.Edge)] == ["y", "y"]
        drawing.link(graph.all(ir.Access)[0], graph.all(ir.Reduce)[0])
        np.testing.assert_array_equal(row_max_of(graph), X.max(axis=1))


def test_pasting_into_another_graph_brings_the_declarations():
    graph = ir.Graph()
    moving.paste(moving.copied(expanded().all(ir.Map)[:1]), graph)
    declaring.set_role(graph, "x", "argument")
    declaring.set_role(graph, "y", "result")
    np.testing.assert_array_equal(row_max_of(graph), X.max(axis=1))


def test_types_follow_a_tensor():
    graph = nested_row_max()
    for name in "xy":
        declaring.set_tensor(graph, name, replace(graph.tensors[name], dtype=np.dtype("int64")))
    large = np.array([[2**60 + 1, 2**60]])
    assert sdflow.compile(graph, "interpreter")(large) == [2**60 + 1]


def test_a_name_that_is_taken_is_refused():
    with pytest.raises(SdflowError, match="taken"):
        declaring.rename(nested_row_max(), "x", "i")


def test_a_history_with_edits_between_its_steps_can_be_walked():
    first = loads(transforming.applied(dumps(nested_row_max()), ExpandReduce(), None))
    first.name = "edited"
    rows = first.all(ir.Map)[0].id
    second = loads(transforming.applied(dumps(first), TileMap((2,)), rows))
    last = loads(transforming.applied(dumps(second), TileMap((2,)), second.all(ir.Map)[0].id))
    assert timeline.checkpoints(last) == [0, 1]
    for count, expected in enumerate((nested_row_max(), first, second, last)):
        assert str(timeline.graph_at(last, count)) == str(expected)


def test_steps_from_elsewhere_say_why_they_cannot_be_walked():
    with pytest.raises(SdflowError, match="outside the editor"):
        timeline.graph_at(loads(dumps(expanded())), 0)
