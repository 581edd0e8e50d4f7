import pickle
import textwrap

import networkx as nx
import numpy as np
import pytest

from sdflow import ir
from sdflow.errors import SdflowError
from sdflow.ir import Access, GraphBuilder, Map, Memlet, State, Tasklet
from sdflow.runtime.interpreter import interpret


def row_max():
    build = GraphBuilder("row_max")
    m, n = build.symbol("M"), build.symbol("N")
    x, y = build.argument("x", "float32", m, n), build.tensor("y", "float32", m)
    with build.map(i=m) as i:
        best = build.register("best", "float32", 0)
        with build.map(j=n) as j:
            build.assign(best, x[i, j], wcr="maximum")
        build.assign(y[i], best)
    return build.finish(y)


def snapshot(graph):
    return [(element, element.parent, element.properties()) for element in graph.walk()]


def test_text_form():
    assert str(row_max()) == textwrap.dedent("""\
        graph row_max(x) -> y:
            symbols M, N
            x: float32[M, N]
            y: float32[M]
            map i in 0:M:
                best: float32 register
                best = 0.0
                map j in 0:N:
                    best (maximum)= x[i, j]
                y[i] = best""")


def test_a_write_is_ordered_after_earlier_readers_only():
    build = GraphBuilder()
    a, b, c = (build.argument(name, "int64")[()] for name in "abc")
    build.assign(b, a)
    build.assign(c, a)
    build.assign(a, 1)
    (state,) = build.finish().all(State)
    first, second, overwrite = state.all(Tasklet)
    assert nx.has_path(state.network, first, overwrite)
    assert nx.has_path(state.network, second, overwrite)
    assert not nx.has_path(state.network, first, second)


def test_rewiring_keeps_every_id():
    graph = row_max()
    before = snapshot(graph)
    for body in graph.all(ir.StateGraph):
        body.set_statements(body.statements())
    assert snapshot(graph) == before


def test_undo_redo_and_rollback_are_exact():
    graph = row_max()
    before = snapshot(graph)
    outer = graph.all(Map)[0]

    def edit():
        graph.body.set_statements([Map(body=ir.StateGraph.of([outer])), ir.clone(outer)])
        ir.rename(outer, {"i": "row", "best": "top"})

    with pytest.raises(KeyboardInterrupt), graph.journal.transaction("interrupted"):
        edit()
        raise KeyboardInterrupt
    assert snapshot(graph) == before
    with graph.journal.trial():
        edit()
    assert snapshot(graph) == before
    assert not graph.journal.done
    with graph.journal.transaction("edit"):
        edit()
    after, wrapper = snapshot(graph), graph.all(Map)[0]
    assert len({element.id for element in graph.walk()}) == len(after)
    graph.journal.undo()
    assert snapshot(graph) == before
    assert outer.attached
    assert not wrapper.attached
    graph.journal.redo()
    assert snapshot(graph) == after


def test_a_maps_edges_follow_its_body():
    graph = row_max()
    outer, inner = graph.all(Map)
    graph.declare(ir.Tensor("z", np.dtype("float32"), graph.tensor("x").shape))
    ir.redirect(inner, "x", lambda memlet: Memlet("z", memlet.subset))
    ir.reconnect([inner])
    assert [edge.memlet.tensor for edge in outer.parent.edges_into(outer)] == ["z"]


@pytest.mark.parametrize("copy", [ir.Graph.copy, lambda graph: pickle.loads(pickle.dumps(graph))])
def test_copies_are_equal_and_independent(copy):
    graph = row_max()
    other = copy(graph)
    assert [element.id for element in other.walk()] == [element.id for element in graph.walk()]
    assert str(other) == str(graph)
    other.all(Map)[0].schedule = ir.Schedule.CPU_THREAD
    assert str(other) != str(graph) == str(row_max())


def test_connect_crosses_map_borders():
    build = GraphBuilder()
    x, y = build.argument("x", "int64", 3, 4), build.argument("y", "int64", 3)
    with build.map(i=3) as i, build.map(j=4) as j:
        pass
    graph = build.finish()
    top, _, innermost = graph.all(State)
    source, sink, square = Access("x"), Access("y"), Tasklet(ir.Port("v", x.dtype) ** 2)
    top.add(source, sink)
    innermost.add(square)
    ir.connect(source, square, Memlet.of(x[i, j]))
    ir.connect(square, sink, Memlet.of(y[i], ir.combiner.plain("add", y.dtype)))
    with pytest.raises(SdflowError, match="no free input"):
        ir.connect(source, square, Memlet.of(x[i, j]))
    arrays = {"x": np.arange(12).reshape(3, 4), "y": np.zeros(3, int)}
    interpret(graph, arrays, {})
    np.testing.assert_array_equal(arrays["y"], (arrays["x"] ** 2).sum(axis=1))
