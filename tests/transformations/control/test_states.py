import random

import pytest

from sdflow.ir import (
    Assign,
    Binding,
    Graph,
    Loop,
    Memlet,
    State,
    StateGraph,
    Symbol,
    Tensor,
    Transition,
    op,
    scalar,
    text,
)
from sdflow.ir.dtypes import INT64
from sdflow.symbolic import sym
from sdflow.transformations import CountLoop, FuseStates, RaiseControlFlow
from tests.transformations.kernels import assert_refused, keeping_results

TRACE = Tensor("trace", INT64)
I, N = sym("i"), sym("N")  # noqa: E741
SIZES = [{"N": n} for n in (0, 1, 7)]


def machine(count, edges):
    """States that each leave their number in `trace`, joined by (source, target, condition, new value of i)."""
    states = [State.of([Assign(Memlet.of(TRACE[()]), TRACE[()] * 7 + number)]) for number in range(count)]
    transitions = tuple(
        Transition(states[a], states[b], test, () if value is None else (Binding("i", scalar(value, INT64)),))
        for a, b, test, value in edges
    )
    body = StateGraph(tuple(states), transitions)
    return Graph("machine", ("trace",), symbols={"N": Symbol()}, tensors={"trace": TRACE}, body=body)


def counted(first, test, opposite, step):
    graph = machine(4, [(0, 1, None, first), (1, 2, test, None), (1, 3, opposite, None), (2, 1, None, I + step)])
    graph.body.blocks[1].set_steps([])
    graph.body.blocks[3].set_steps([Assign(Memlet.of(TRACE[()]), TRACE[()] + I)])
    return graph


@pytest.mark.parametrize(
    ("graph", "header"),
    [
        (lambda: counted(0, op("less", I, N), op("logical_not", op("less", I, N)), 1), "for i_1 in 0:N:"),
        (lambda: counted(N, op("greater_equal", I, 2), op("less", I, 2), -3), "for i_1 in N:1:-3:"),
    ],
)
def test_a_guarded_cycle_becomes_a_counted_loop(graph, header):
    with keeping_results(graph(), SIZES) as graph:
        RaiseControlFlow().apply(graph)
        loop = CountLoop().apply(graph)
    assert text(loop).splitlines() == [header, "    trace = (trace * 7) + 2"]


def test_a_loop_that_does_not_count_is_refused():
    graph = counted(1, op("less", I, N), None, I)
    RaiseControlFlow().apply(graph)
    assert_refused(CountLoop(), graph, graph.all(Loop)[0], "stepping one symbol")
    assert_refused(RaiseControlFlow(), graph, graph.body, "structured already")


def test_random_machines_do_the_same_when_raised():
    """Every jump back spends some of a budget, so that each machine stops."""
    raised = 0
    for seed in range(60):
        rng = random.Random(seed)
        edges = [(0, 1, None, 0)]
        for source in range(1, 7):
            for target in (rng.randint(1, 7) for _ in range(rng.randint(0, 2))):
                test = op("equal", TRACE[()] % rng.randint(2, 3), 0)
                is_back = target <= source
                edges.append((source, target, test & op("less", I, N) if is_back else test, I + 1 if is_back else None))
            edges.append((source, source + 1, None if rng.random() < 0.9 else op("less", I, 3), None))
        graph = machine(8, edges)
        if RaiseControlFlow().check(graph, graph.body) is None:
            with keeping_results(graph, SIZES[1:]):
                RaiseControlFlow().apply(graph, graph.body)
                CountLoop().apply_everywhere(graph)
            assert all(body.structured for body in graph.all(StateGraph))
            raised += 1
    assert raised > 20


def test_a_cycle_with_two_entries_is_refused():
    test = op("less", I, N)
    graph = machine(
        4, [(0, 1, None, 0), (1, 2, test, None), (1, 3, None, None), (2, 3, None, I + 1), (3, 2, test, None)]
    )
    assert_refused(RaiseControlFlow(), graph, graph.body, "more than one")


def test_states_in_a_line_are_fused_in_order():
    edges = [(0, 1, None, None), (1, 2, None, None), (2, 3, None, 0), (3, 4, op("less", I, N), None)]
    with keeping_results(machine(5, edges), SIZES) as graph:
        assert FuseStates().apply_everywhere(graph) == 2
    first, second, third = graph.body.blocks
    assert len(first.steps()) == 3
    assert_refused(FuseStates(), graph, (first, second), "between the states")
    assert_refused(FuseStates(), graph, (second, third), "does not always follow")
