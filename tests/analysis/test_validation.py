import contextlib
import random
from dataclasses import replace

import numpy as np
import pytest

from sdflow.analysis import problems, schedule_problems, validate
from sdflow.analysis.validation.stages import UNCHECKABLE
from sdflow.api.inputs import random_inputs
from sdflow.errors import InvalidGraph, SdflowError
from sdflow.ir import (
    Access,
    Allocate,
    Axis,
    Binding,
    Branch,
    Break,
    Copy,
    Edge,
    Exit,
    GraphBuilder,
    IndexFacts,
    Loop,
    Map,
    Memlet,
    Port,
    Reduce,
    Result,
    Schedule,
    State,
    StateGraph,
    Storage,
    Swap,
    Tasklet,
    Tensor,
    Transition,
    const,
    scalar,
)
from sdflow.ir.combiner import plain
from sdflow.ir.dtypes import FLOAT32, FLOAT64
from sdflow.runtime.interpreter import interpret
from sdflow.symbolic import Range, Subset, expr, parse_condition, parse_subset, sym
from tests.witnesses import assert_witness_holds

M, N, i, j = map(sym, "MNij")


def sample():
    build = GraphBuilder("sample")
    x = build.argument("x", "float32", build.symbol("M"), build.symbol("N"))
    rows = build.argument("rows", "int32", M)
    t, y = build.tensor("t", "float32", M, N), build.tensor("y", "float32", M)
    with build.map(i=M):
        s = build.bind("s", rows[i], limit=M)
        with build.map(j=N):
            build.assign(t[i, j], x[s, j] * 2)
    build.call(Reduce(plain("add", FLOAT32), (1,)), x=t, out=y)
    build.bind("n", M - 1)
    with build.loop(k=sym("n")) as k, build.if_(y[k] > 0):
        build.assign(y[k + 1], y[k], "add")
    return build.finish(y)


def edge_of(graph, text):
    return next(edge for edge in graph.all(Edge) if str(edge.memlet) == text)


def change(kind, /, at=0, **properties):
    def edit(graph):
        element = edge_of(graph, kind) if isinstance(kind, str) else graph.all(kind)[at]
        for name, value in properties.items():
            setattr(element, name, value)

    return edit


def change_graph(**properties):
    return change(object, **properties)


def redeclare(name, **properties):
    return lambda graph: graph.declare(replace(graph.tensors[name], **properties))


def append(kind, make):
    def edit(graph):
        body = graph.all(kind)[0].body if kind else graph.body
        body.set_chain([*body.chain(), make()])

    return edit


def remove_edge(text):
    return lambda graph: (edge := edge_of(graph, text)).parent.remove(edge)


def close_a_cycle(graph):
    state = graph.all(State)[0]
    state.add(Edge(state.nodes[-1], state.nodes[0]))


def share_a_node(graph):
    graph.all(State)[0].add(graph.all(Tasklet)[0])


def cut_the_path(graph):
    edge, access = edge_of(graph, "t[0:M, 0:N]"), Access("t")
    edge.parent.add(access)
    edge.source = access


EDITS = {
    "another owner|two places": share_a_node,
    "has a cycle": close_a_cycle,
    "ends outside its state": change("t[i, j]", target=Access("t")),
    "ends outside its body": change(Transition, target=State()),
    "has 0 edges": remove_edge("x[s, j]"),
    "has no input 'z'": change("x[s, j]", port="z"),
    "has no edge for that": remove_edge("rows"),
    "needs a subset": change("x[s, j]", memlet=Memlet("x")),
    "must flow between": change("x[s, j]", memlet=Memlet("t", Subset((i, j)))),
    "not on a tasklet's output": change("x[s, j]", memlet=Memlet("x", Subset((i, j)), plain("add", FLOAT32))),
    "either a range or a condition": change(Loop, condition=const(True)),
    "would leave a map": append(Map, Break),
    "in no such region": append(Loop, Exit),
    "cannot stand in a map": append(Map, lambda: Swap("t", "x")),
    "does not fit `y": append(None, lambda: Allocate("y", (M,))),
    "cannot trade": append(None, lambda: Swap("y", "rows")),
    "There is no tensor t": lambda graph: graph.undeclare("t"),
    "uses q, which is unbound": change("x[s, j]", memlet=Memlet("x", parse_subset("q, j"))),
    "uses the tensor rows as a symbol": change("x[s, j]", memlet=Memlet("x", parse_subset("rows, j"))),
    "uses n before it is bound": change("x[s, j]", memlet=Memlet("x", parse_subset("n, j"))),
    "`for k in 0:n` uses n before": lambda graph: setattr(graph.body, "blocks", graph.body.blocks[::-1]),
    "binds M, which is a symbol there already": append(None, lambda: Binding("M", const(1))),
    "binds i, which is a symbol there already": change(Map, 1, params=(Axis("i", Range.of(N)), Axis("j", Range.of(N)))),
    "not a valid name": lambda graph: graph.declare(Tensor("a b", FLOAT32)),
    "argument z is no tensor": change_graph(arguments=("x", "rows", "z")),
    "result z is no tensor": change_graph(results=Result("z")),
    "is no scalar": change_graph(results=Result("y", "scalar")),
    "cannot be checked at a call": change_graph(assumptions=(parse_condition("n >= 1"),)),
    "port in0 is float32": redeclare("x", dtype=FLOAT64),
    "is written to": change(Tasklet, expression=Port("in0", FLOAT32).astype("float64")),
    "unsupported dtype": redeclare("x", dtype=np.dtype(object)),
    "larger than any memory": redeclare("t", shape=(M * 2**61, N)),
    "has 1 subscripts": change("x[s, j]", memlet=Memlet("x", Subset((j,)))),
    "single elements": change("x[s, j]", memlet=Memlet("x", parse_subset("0:M, j"))),
    "not distinct axes": change(Reduce, axes=(2,)),
    "needs 0 dimensions": change(Reduce, axes=(0, 1)),
    "is not a bool": change(Branch, condition=scalar(M)),
    "does not bind an integer": change(Transition, assignments=(Binding("n", const(1.5)),)),
    "step of zero": change(Loop, axis=Axis("k", Range.of(0, 3, 0))),
    "race on t": change("t[i, j]", memlet=Memlet("t", Subset((i, expr(0))))),
    "no path orders them": cut_the_path,
    "nothing ever sets x": change_graph(arguments=("rows",)),
    "two elements one address": redeclare("t", strides=(expr(1), expr(1))),
    "would not last": lambda g: (change_graph(arguments=("x", "rows", "w"))(g), write_sorted(g)),
    "outside any GPU kernel": redeclare("t", storage=Storage.GPU_SHARED),
    "Code on the host cannot reach y": redeclare("y", storage=Storage.GPU_GLOBAL),
    "cannot run as gpu_block": lambda g: (
        change(Map, schedule=Schedule.CPU_THREAD)(g),
        change(Map, 1, schedule=Schedule.GPU_BLOCK)(g),
    ),
    "cannot reach x": change(Map, schedule=Schedule.GPU_THREAD),
    "out of bounds": change("x[s, j]", memlet=Memlet("x", parse_subset("s, j + 1"))),
    UNCHECKABLE: change(Loop, axis="k"),
}


def write_sorted(graph):
    graph.declare(Tensor("w", np.dtype("int32"), (M,), facts=IndexFacts(sorted=True)))
    build = GraphBuilder()
    build.call(Copy(), x=graph.tensors["rows"], out=graph.tensors["w"])
    graph.body.set_statements([*graph.body.statements(), *build.statements])


@pytest.mark.parametrize("message", EDITS)
def test_each_fault_is_named(message):
    graph = sample()
    assert problems(graph) == []
    EDITS[message](graph)
    with pytest.raises(InvalidGraph, match=message) as caught:
        validate(graph)
    assert all(problem.remedy and problem.element_ids for problem in caught.value.problems)
    while graph.journal.done:
        graph.journal.undo()
    assert problems(graph) == []


def test_steps_without_a_path_have_a_witness():
    graph = sample()
    cut_the_path(graph)
    (problem,) = problems(graph)
    assert (problem.witness.tensor, problem.witness.element) == ("t", (0, 0))


def test_steps_on_disjoint_parts_need_no_path():
    a, b = Tensor("a", FLOAT32, (2 * N,)), Tensor("b", FLOAT32, (N,))
    build = GraphBuilder()
    build.symbol("N")
    build.tensors.update(a=a, b=b)
    build.arguments += ["a", "b"]
    for half in (Range.of(N), Range.of(N, 2 * N)):
        build.call(Copy(), x=b, out=a.part(half))
    graph = build.finish()
    state = graph.all(State)[0]
    state.remove(*(edge for edge in state.edges if edge.memlet.tensor is None))
    assert problems(graph) == []


def test_a_library_output_may_not_overlap_an_input():
    build = GraphBuilder()
    a = build.argument("a", "float32", build.symbol("N") + 1)
    build.call(Copy(), x=a.part(Range.of(N)), out=a.part(Range.of(1, N + 1)))
    (problem,) = problems(build.finish())
    assert "overlaps" in problem.reason
    assert (problem.witness.sizes, problem.witness.element) == ({"N": 2}, (1,))


def test_a_race_in_a_graph_has_a_true_witness():
    graph = sample()
    EDITS["race on t"](graph)
    assert_witness_holds(graph, problems(graph)[0])


def test_a_block_map_does_not_fit_in_a_thread():
    build = GraphBuilder()
    a = build.argument("a", "float32", 8, 8, storage="gpu_global")
    with build.map("gpu_thread", i=8), build.map(), build.map("gpu_block", j=8):
        build.assign(a[i, j], 0)
    (problem,) = schedule_problems(build.finish().all(Map)[1])
    assert "cannot run as gpu_block" in problem.reason


def mutate(graph, rng):
    """Give one property the value of another of its type, or drop a part, as an editor or a damaged file might."""
    elements = list(graph.walk())
    element = rng.choice(elements)
    index = rng.choice([i, j, i + 1, i - 1, M, N, M - 1, sym("s"), sym("k"), sym("n"), expr(0), expr(2)])
    name = rng.choice(
        [name for name in element.properties() if name not in ("id", "label", "location", "next_id")] or ["label"]
    )
    value = getattr(element, name)
    if isinstance(value, Memlet) and value.subset and value.indices:
        at = rng.randrange(len(value.indices))
        element.memlet = replace(
            value, subset=Subset((*value.indices[:at], index, *value.indices[at + 1 :]), value.shape)
        )
    elif isinstance(value, Axis):
        element.axis = Axis(value.name, Range.of(index))
    elif name == "params":
        element.params = tuple(Axis(axis.name, Range.of(rng.choice([-1, 0, 1]), index)) for axis in value)
    elif name == "tensors" and value:
        tensor = rng.choice(list(value.values()))
        element.declare(replace(tensor, shape=(index, *tensor.shape[1:])))
    elif isinstance(value, tuple) and value:
        setattr(element, name, tuple(rng.sample(value, len(value) - rng.randint(0, 1))))
    elif not isinstance(value, StateGraph):
        setattr(element, name, getattr(rng.choice([other for other in elements if type(other) is type(element)]), name))


def check_mutant(seed):
    rng, graph = random.Random(seed), sample()
    for _ in range(rng.randint(1, 3)):
        mutate(graph, rng)
    found = problems(graph)
    assert not any(UNCHECKABLE in problem.reason for problem in found), found
    if found:
        return False
    with contextlib.suppress(SdflowError):
        inputs = random_inputs(graph, seed=seed)
        arrays = {name: value for name, value in inputs.items() if name not in graph.symbols}
        try:
            interpret(graph, arrays, {name: inputs[name] for name in graph.symbols})
        except IndexError as error:
            assert "is out of bounds for size" in str(error), graph
    return True


def test_mutants_are_refused_or_run_within_bounds():
    assert 40 < sum(map(check_mutant, range(400))) < 360
