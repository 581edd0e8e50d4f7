"""The transformation itself: its graphs are ordinary ones, and keep no more than they may."""

import numpy as np
import pytest

import sdflow
from sdflow.ir import Map, assignments_in
from sdflow.transformations import Differentiate, SetSchedule, optimize

RNG = np.random.default_rng(0)
U, SPEED = RNG.random((2, 4, 3))


def waves(speed, u, steps):
    before = u
    for _ in range(steps):
        bend = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u
        before, u = u, 2 * u - before + 0.1 * speed * bend
    return (u * u).sum()


def run(graph, *args):
    return sdflow.compile(graph, "interpreter")(*args)


def tapes(program, *args):
    return sdflow.explain(program.to_graph(*args)).tapes


def test_a_gradient_is_saved_and_differentiated_again(tmp_path):
    graph = sdflow.program(lambda x, y: (x**3 * y).sum()).to_graph(U, SPEED)
    Differentiate(inputs="x").apply(graph)
    sdflow.save(graph, tmp_path / "gradient.sdflow")
    graph = sdflow.load(tmp_path / "gradient.sdflow")
    np.testing.assert_allclose(run(graph, U, SPEED), 3 * U * U * SPEED)
    Differentiate("forward", inputs="x", values=True).apply(graph)
    np.testing.assert_allclose(run(graph, U, SPEED, U), [3 * U * U * SPEED, 6 * U * U * SPEED])


def test_written_arguments_are_outputs_and_stay_unchanged():
    def square(x):
        x *= x

    graph, x = sdflow.program(square).to_graph(U), U.copy()
    Differentiate().apply(graph)
    np.testing.assert_allclose((run(graph, x, SPEED), x), (2 * U * SPEED, U))


def test_a_stencil_has_no_scatter():
    graph = sdflow.grad(lambda u: ((u[2:] - 2 * u[1:-1] + u[:-2] + np.roll(u, 1, 1)[1:-1]) ** 2).sum()).to_graph(U)
    assert not any(step.target.wcr for step in assignments_in(graph))


def test_a_loop_keeps_the_least_and_says_why():
    (tape,) = tapes(sdflow.grad(waves), SPEED, U, 10)
    assert (tape.bytes.value, tape.reason) == (10 * U.nbytes, "computing it again would take longer")


def test_checkpoints_fit_the_budget_and_change_nothing():
    program, memory = sdflow.program(waves, target="interpreter"), 40 * U.nbytes
    bounded = sdflow.grad(program, memory=memory)
    for steps in (3, 71):
        np.testing.assert_allclose(bounded(SPEED, U, steps), sdflow.grad(program)(SPEED, U, steps))
    kept = tapes(bounded, SPEED, U, 71)
    assert sum(tape.bytes.value for tape in kept) <= memory and any("checkpoints" in tape.reason for tape in kept)


def test_the_copies_of_a_loop_between_checkpoints_can_be_optimised():
    def smoothed(u):
        for _ in range(200):
            u = np.sin(np.roll(u, 1))
        return u.sum()

    graph = sdflow.grad(smoothed, memory=48 << 22).to_graph(np.empty(1 << 20, np.float32))
    sdflow.validate(optimize(graph))


def test_a_budget_that_cannot_be_kept_is_refused():
    with pytest.raises(sdflow.Unsupported, match=r"test_differentiate.py:\d+: .* bytes more than it may use"):
        sdflow.grad(waves, memory=U.nbytes).to_graph(SPEED, U, 100)


def test_refusals():
    graph = sdflow.program(lambda x, n: (x * x).sum() * n.sum()).to_graph(U, np.arange(3))
    assert "n is no input" in Differentiate(inputs="n").check(graph).reason
    SetSchedule("cpu_thread").apply(graph, graph.all(Map)[0])
    assert "is scheduled" in Differentiate().check(graph).reason
