import pickle

import numpy as np
import pytest

import sdflow
from sdflow.ir import Communication, Map, Schedule
from sdflow.transformations import Distribute, TileMap, optimize
from tests.runtime.mpi import programs
from tests.runtime.mpi.checks import agrees_with_numpy
from tests.runtime.mpi.threads import on_threads

UNEVEN = (0, 1, 0, 7, 5, 0)


def graph_of(function, rows=programs.ROWS):
    return sdflow.program(function).to_graph(**programs.arguments(function, np.random.default_rng(0), rows))


def distributed(function, axis=0, rows=programs.ROWS, **parameters):
    graph = graph_of(function, rows)
    blocked = [name for name in graph.arguments if name in programs.DISTRIBUTED]
    Distribute({name: min(axis, graph.tensors[name].ndim - 1) for name in blocked}, **parameters).apply(graph)
    return graph


def check(function, graph, shares=UNEVEN, target="interpreter", **options):
    compiled = sdflow.compile(graph, target)
    on_threads(len(shares), lambda comm: agrees_with_numpy(function, comm, shares, compiled=compiled, **options))


def kinds(graph):
    return [type(node).__name__ for node in graph.all(Communication)]


@pytest.mark.parametrize("function", programs.MAIN + programs.OTHERS, ids=lambda function: function.__name__)
def test_programs_agree_with_numpy_on_uneven_and_empty_blocks(function):
    check(function, distributed(function))


@pytest.mark.parametrize("function", [programs.jacobi, programs.atax, programs.argmax, programs.in_place_heat])
def test_along_the_second_axis(function):
    check(function, distributed(function, axis=1), (2, 0, 3), axis=1)


@pytest.mark.parametrize("function", [programs.jacobi, programs.swapped, programs.in_place_heat])
def test_deep_halos_serve_several_trips(function):
    graph = distributed(function, rows=30, trips=2)
    assert "for exchange in" in str(graph)
    check(function, graph, (0, 1, 14, 2, 13), rows=30)


def test_each_rank_plans_its_own_gpu_kernels():
    def work(comm):
        comm.takes_device_memory = comm.rank == 0
        agrees_with_numpy(programs.until_converged, comm, (2, 1), target="emulator")

    on_threads(2, work)


def test_a_program_sweeps_masks_and_merges_moments_before_it_is_distributed():
    program = sdflow.program(programs.masked_means, target="interpreter")
    on_threads(3, lambda comm: agrees_with_numpy(programs.masked_means, comm, (4, 0, 3), compiled=program))
    assert "AllReduce<combiner=moments>" in str(program.variants[0].graph)


def test_a_rank_without_rows_keeps_its_messages():
    on_threads(2, lambda comm: agrees_with_numpy(programs.unused_answer, comm, (0, 1), target="cpu"))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (programs.jacobi, ["HaloExchange"] * 2),
        (programs.atax, ["AllReduce"]),
        (programs.welford, ["AllReduce"]),
        (programs.lookup, []),
        (programs.best_row, ["AllReduce", "Broadcast", "AllGather"]),
    ],
)
def test_only_the_messages_that_are_needed(function, expected):
    assert kinds(distributed(function)) == expected


def test_a_stencil_sends_its_halo_whatever_the_rows():
    def sent(rows):
        compiled = sdflow.compile(distributed(programs.jacobi), "interpreter")

        def work(comm):
            a, b = (sdflow.DistributedArray.from_local(np.ones((rows, 6)), comm=comm) for _ in range(2))
            compiled(a, b, 3)
            return comm.bytes_sent

        return on_threads(3, work)

    row = 6 * 8
    assert sent(4) == sent(40) == [6 * row, 12 * row, 6 * row]


def sorted_down(a):
    return np.sort(a, axis=0)


def recurrence(u):
    for i in range(1, len(u)):
        u[i] += u[i - 1]


def permuted(u):
    return u[(u > 0).astype(np.int64) * (len(u) - 1)]


def in_order(u):
    return sdflow.reduce(lambda p, q: 0.5 * p + q, u, initial=0.0)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (sorted_down, "every rank would need all of a"),
        (recurrence, r"one after another(.|\n)*reads u\[1\]"),
        (permuted, r"all of u, .* to read u\["),
        (in_order, "in order"),
    ],
)
def test_refusals_name_the_line_and_the_reason(function, reason):
    graph = graph_of(function)
    before = str(graph)
    with pytest.raises(sdflow.Refused, match=rf"test_distribute.py:\d+: Distribute: .*{reason}"):
        Distribute().apply(graph)
    assert str(graph) == before


def test_it_comes_once_and_before_planning():
    with pytest.raises(sdflow.Refused, match="distributed already"):
        Distribute().apply(distributed(programs.atax))
    with pytest.raises(sdflow.Refused, match="y is not an array argument"):
        Distribute({"y": 0}).apply(graph_of(programs.atax))
    graph = graph_of(programs.wide_stencil)
    TileMap(sizes=(4,)).apply(graph)
    with pytest.raises(sdflow.Refused, match="Apply Distribute first"):
        Distribute().apply(graph)


def test_the_schedule_mpi_rank_asks_for_it():
    graph = graph_of(programs.wide_stencil)
    graph.all(Map)[0].schedule = Schedule.MPI_RANK
    check(programs.wide_stencil, graph, (1, 1))


def test_a_distributed_graph_is_an_ordinary_one(tmp_path):
    graph = distributed(programs.until_converged)
    sdflow.verify(graph_of(programs.padded), distributed(programs.padded), trials=2)
    sdflow.save(graph, tmp_path / "share.sdflow")
    loaded = sdflow.load(tmp_path / "share.sdflow")
    assert str(loaded) == str(graph) == str(pickle.loads(pickle.dumps(graph)))
    check(programs.until_converged, optimize(loaded), (3, 0, 4), "cpu")
    sdflow.draw(graph, tmp_path / "share.svg")
    assert "HaloExchange" in (tmp_path / "share.svg").read_text()
    with pytest.raises(sdflow.Unsupported, match="distributed"):
        sdflow.export(graph, tmp_path / "share.cpp")


def test_explain_counts_the_messages():
    report = sdflow.explain(distributed(programs.jacobi, ranks=4))
    halo = ("HaloExchange", 2 * programs.COLUMNS * 8, 1, 5)
    assert [(m.kind, m.bytes.value, m.rounds, m.runs.value) for m in report.messages] == [halo] * 2
    (total,) = sdflow.explain(distributed(programs.atax, ranks=1000)).messages
    assert (total.kind, total.rounds, total.bytes.value) == ("AllReduce<add>", 10, 10 * programs.COLUMNS * 8)
    assert "Messages to one of 4 ranks (2):\n  HaloExchange of a  # programs.py:" in str(report)
