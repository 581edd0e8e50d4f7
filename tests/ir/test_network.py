import os
import random

import networkx as nx
import numpy as np
import pytest

from sdflow import ir
from sdflow.analysis import facts_at
from sdflow.ir import Access, Assign, GraphBuilder, Memlet, State, StateGraph, network
from sdflow.runtime.interpreter import interpret
from sdflow.symbolic import at_least, sym

NAMES = "abcdefgh"
INT64 = np.dtype(np.int64)


def element(name):
    return ir.Load(name, (), INT64)


def random_statement(rng):
    target, *sources = rng.choices(NAMES, k=rng.randint(1, 3))
    step = Assign(Memlet.of(element(target)), sum(map(element, sources), ir.const(rng.randrange(9))))
    kind = rng.random()
    if kind < 0.05:
        return ir.Region(f"r{rng.randrange(10**6)}", body=StateGraph.of([step]))
    if kind < 0.08:
        return ir.Binding(f"k{rng.randrange(10**6)}", element(target))
    return ir.Map(body=StateGraph.of([step])) if kind < 0.4 else step


def graph_of(statements):
    build = GraphBuilder()
    for name in NAMES:
        build.argument(name, INT64)
    build.add(*statements)
    return build.finish()


def edited(graph, rng):
    """Makes a random edit, and returns the statements that the graph should then have."""
    statements = list(graph.body.statements())
    at, kind = rng.randrange(len(statements)), rng.random()
    maps = [statement for statement in statements if isinstance(statement, ir.Map)]
    if kind < 0.15 and maps:
        node = ir.rename(rng.choice(maps), {rng.choice(NAMES): rng.choice(NAMES)})
        ir.reconnect([node])
        return statements
    if kind < 0.3:
        statements.insert(rng.randrange(len(statements)), statements.pop(at))
    elif kind < 0.4 and not isinstance(statements[at], ir.Binding):
        statements[at] = ir.Map(body=StateGraph.of([statements[at]]))
    else:
        statements[at : at + rng.randint(0, 2)] = [random_statement(rng) for _ in range(rng.randint(0, 3))]
    graph.body.set_statements(statements)
    return statements


def wiring(state):
    """The edges, with each Access node named by its writer and each other node by its position."""
    steps = {ir.node_of(step): at for at, step in enumerate(state.steps())}

    def name(node):
        return (node.name, [steps[n] for n in state.network.pred[node]]) if isinstance(node, Access) else steps[node]

    edges = [str((name(edge.source), name(edge.target), edge.port, edge.memlet)) for edge in state.edges]
    return sorted(edges), len(state.nodes)


def snapshot(graph):
    return [(part, part.parent, part.properties()) for part in graph.walk()]


def assert_consistent(graph):
    for state in graph.all(State):
        assert set(state.network) == set(state.nodes)
        assert {key for *_, key in state.network.edges(keys=True)} == set(state.edges)
        assert all(part.parent is state for part in state.children())
        assert wiring(state) == wiring(State.of(map(ir.clone, state.steps())))
    uses = [ir.uses_of(statement) for statement in graph.body.statements()]
    assert graph.body.census.uses == ir.Uses.union(uses)
    assert graph.body.declared_names == graph.copy().body.declared_names
    assert all(graph.find(part.id) is part for part in graph.walk())


@pytest.mark.parametrize("seed", range(int(os.environ.get("SDFLOW_SEEDS", 2))))
def test_local_edits_give_what_wiring_afresh_gives_and_are_undone_exactly(seed, monkeypatch):
    monkeypatch.setattr(network, "_RANK_GAP", 8 if seed % 2 else network._RANK_GAP)
    rng = random.Random(seed)
    graph = graph_of([random_statement(rng) for _ in range(45)])
    snapshots = [snapshot(graph)]
    for _ in range(15):
        with graph.journal.trial():
            edited(graph, rng)
        assert snapshot(graph) == snapshots[-1]
        with graph.journal.transaction("Edit"):
            assert edited(graph, rng) == list(graph.body.statements())
        assert_consistent(graph)
        snapshots += [snapshot(graph)][: len(graph.journal.done) + 1 - len(snapshots)]
    while graph.journal.done:
        graph.journal.undo()
        assert snapshot(graph) == snapshots[len(graph.journal.done)]
    assert_consistent(graph)
    while graph.journal.undone:
        graph.journal.redo()
    assert snapshot(graph) == snapshots[-1]
    assert_consistent(graph)


def test_an_edit_records_only_what_it_touches():
    sizes = []
    for length in (50, 500):
        graph = graph_of([Assign(Memlet.of(element("a")), element("a") + element("b")) for _ in range(length)]).copy()
        (state,) = graph.all(State)
        state.replace({state.steps()[20].node: [Assign(Memlet.of(element("c")), element("a"))]})
        memberships = [change for change in graph.journal.done[-1].changes if isinstance(change, network.Membership)]
        sizes.append(sum(len(change.added) + len(change.removed) for change in memberships))
        arrays = {name: np.array(1) for name in NAMES}
        interpret(graph, arrays, {})
        assert (arrays["a"], arrays["c"]) == (length, 21)
    assert sizes[0] == sizes[1] < 20


def test_the_network_is_a_live_view_that_cannot_be_changed():
    graph = graph_of([Assign(Memlet.of(element("a")), element("b"))])
    (state,) = graph.all(State)
    view, extra = state.network, Access("c")
    state.add(extra)
    assert extra in view
    edge = state.edges[0]
    edge.source = extra
    assert view.has_edge(extra, edge.target, edge)
    graph.journal.undo()
    graph.journal.undo()
    assert extra not in view and view.has_edge(edge.source, edge.target, edge)
    with pytest.raises(nx.NetworkXError):
        view.add_node(extra)


def test_an_edit_of_dataflow_keeps_what_is_known_of_control_flow():
    build = GraphBuilder()
    n, x = build.symbol("n"), build.argument("x", INT64)
    with build.if_(ir.op("greater", n, 5)):
        build.assign(x[()], 1)
    graph = build.finish()
    (branch,), (tasklet,) = graph.all(ir.Branch), graph.all(ir.Tasklet)
    assert facts_at(tasklet).proves(at_least(sym("n"), 6))
    tasklet.expression = ir.const(2)
    assert graph.control_cache
    branch.condition = ir.op("greater", n, 2)
    assert not facts_at(tasklet).proves(at_least(sym("n"), 6))
