"""Output, callbacks, and the calls of other libraries that a program leaves to Python."""

import collections
import dataclasses
import heapq
import logging
import random
import re
import time
import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg

import sdflow
from sdflow.ir.library import Callback
from tests.support import TARGETS

log = logging.getLogger(__name__)


@dataclasses.dataclass
class Clock:
    t: float = 0.0


def reported(u, clock):
    start, total = time.perf_counter(), 0
    for step in range(5):
        u[1:-1] += 0.5 * (u[2:] + u[:-2]) - u[1:-1]
        clock.t += 0.25
        if step % 2 == 0:
            line = f"step {step:{2 + 1}d}: {u.max():.3e} {'x'!r}"
            print(line + " of " + str(5), u[::3], total, sep=" | ")
            print("%d at %.2f" % (step, clock.t), "{}".format({"first": u[0]}), clock)  # noqa: UP031
            log.info("step %d", step)
        total += 0.5
    if time.perf_counter() < start:
        print("never")
    if u[0] < 1:
        warnings.warn(f"small: {u[0]}", RuntimeWarning)  # noqa: B028
    return f"{total}"


@pytest.mark.parametrize("target", TARGETS)
def test_output_comes_in_order_with_the_values_of_its_time(target, capsys, caplog):
    caplog.set_level(logging.INFO)
    outcomes = []
    for version in reported, sdflow.program(reported, target=target):
        caplog.clear()
        with pytest.warns(RuntimeWarning, match="small: 0.0"):
            result = version(np.arange(7.0) ** 2, Clock())
        outcomes.append((result, capsys.readouterr().out, caplog.messages))
    assert outcomes[0] == outcomes[1]


def test_files_are_written_and_closed(tmp_path):
    def save(x, folder):
        lines = open(f"{folder}/open.txt", "w")  # noqa: SIM115
        with open(f"{folder}/with.txt", "w") as file:
            for i in range(3):
                x = x * 2
                np.save(f"{folder}/{i}.npy", x)
                file.write(f"{x[1]}\n")
                print(i, file=lines)

    sdflow.program(save)(np.arange(3.0), str(tmp_path))
    assert (tmp_path / "with.txt").read_text().split() == ["2.0", "4.0", "8.0"]
    assert (tmp_path / "open.txt").read_text().split() == ["0", "1", "2"]
    assert np.load(tmp_path / "1.npy").tolist() == [0, 4, 8]


def test_a_loop_over_a_progress_bar_stays_a_loop(capsys):
    tqdm = pytest.importorskip("tqdm")

    def run(x, n):
        for i, row in enumerate(tqdm.tqdm(x, desc="rows")):
            row += i
        bar = tqdm.trange(n)
        for i in bar:
            x *= 2
            bar.set_description(f"trip {i}")

    sdflow.program(run)(x := np.zeros((300, 2)), 3)
    shown = capsys.readouterr().err
    assert "300/300" in shown and "trip 2: 100%" in shown and x[:, 0].tolist() == list(range(0, 2400, 8))


@pytest.mark.parametrize("target", TARGETS)
def test_a_callback_may_keep_and_change_its_arrays(target):
    kept = []

    def meddle(x, step):
        kept.append(x)
        x[step] = -1
        return {"sum": x.sum(), "head": (x[:2].astype(np.float32), step > 0)}

    def run(x):
        total = 0.0
        for step in range(3):
            x += 1
            got = sdflow.callback(meddle, x[1:], step, like={"sum": x[0], "head": (np.empty(2, np.float32), False)})
            total += got["sum"] + got["head"][0][1] * got["head"][1]
        return total

    expected, actual = np.arange(5.0), np.arange(5.0)
    assert run(expected) == sdflow.program(run, target=target)(actual)
    assert actual.tolist() == expected.tolist() and kept[3].tolist() == [-1, 3, 4, 5]


def test_an_error_in_a_callback_meets_the_programs_handler():
    def run(texts, fallback):
        try:
            return sdflow.callback(float, texts, like=0.0)
        except ValueError:
            return fallback

    assert [sdflow.program(run)(text, 2.0) for text in ("1.5", "x")] == [1.5, 2.0]
    with pytest.raises(TypeError, match="NoneType"):
        sdflow.program(run)(None, 2.0)


def test_a_result_unlike_its_model_is_refused():
    with pytest.raises(sdflow.Unsupported, match=r"diff gave float64\[3\], where the program expects float64\[4\]"):
        sdflow.program(lambda x: sdflow.callback(np.diff, x, like=x))(np.ones(4))


def decompositions(a, b):
    values, vectors = np.linalg.eigh(a + a.T)
    lu, pivots, _ = scipy.linalg.lapack.dgetrf(a)
    return (
        vectors * values,
        *np.linalg.svd(a[:, :3], full_matrices=False),
        np.linalg.qr(a).R,
        np.linalg.pinv(a[:2]),
        *np.linalg.lstsq(a[:, :2], b),
        *np.linalg.lstsq(a[:, [0, 0]], b)[:3],
        *np.linalg.eig(a),
        np.linalg.eigvals(a + a.T),
        np.linalg.matrix_rank(a),
        scipy.linalg.expm(a),
        scipy.linalg.lu_solve((lu, pivots), b),
        scipy.linalg.cho_solve(scipy.linalg.cho_factor(a @ a.T), b),
    )


def implicit_steps(a, b):
    n = len(b)
    matrix = scipy.sparse.diags([-1.0, 3.0, -1.0], [-1, 0, 1], (n, n)).tocsc() + scipy.sparse.csr_matrix(0.1 * a)
    factors = scipy.sparse.linalg.splu(matrix)
    for _ in range(6):
        b = factors.solve(b) + matrix @ b + scipy.sparse.linalg.spsolve(matrix.T, b)
    return (b,)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("function", [decompositions, implicit_steps])
def test_the_usual_calls_need_no_model(function, target):
    rng = np.random.default_rng(0)
    arguments = rng.standard_normal((5, 5)), rng.standard_normal(5)
    for actual, expected in zip(sdflow.program(function, target=target)(*arguments), function(*arguments), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-9, strict=True)


def test_a_size_with_a_floor_is_taken_to_stay_there():
    def smoothed(keys):
        return scipy.linalg.toeplitz(np.bincount(keys, minlength=4))

    program, keys = sdflow.program(smoothed, target="interpreter"), np.array([0, 2, 2])
    np.testing.assert_array_equal(program(keys), smoothed(keys))
    with pytest.raises(ValueError, match="decided as the program runs"):
        program(2 * keys)
    with pytest.raises(sdflow.Unsupported, match="decided as the program runs"):
        sdflow.program(lambda keys: scipy.linalg.toeplitz(keys[keys > 0]))(keys)


def matches(x):
    random.seed(1)
    head, tail = f"{x[0]} {x[1]}".split()
    return re.match("1", head) is None, isinstance(tail, str), "-" * int(x[1]), head == "0.0", x * random.random()


def test_questions_about_pythons_objects_are_answered_as_the_program_runs():
    np.testing.assert_equal(sdflow.program(matches)(np.arange(3.0)), matches(np.arange(3.0)))


def test_a_figure_is_drawn_from_inside_a_loop():
    figures = pytest.importorskip("matplotlib.figure")

    def plot(x):
        axes = figures.Figure().subplots()
        for i in range(6):
            x = x * 2
            axes.plot(x, label=f"trip {i}")
        return axes

    last = sdflow.program(plot)(np.ones(3)).lines[-1]
    assert (last.get_label(), last.get_ydata().tolist()) == ("trip 5", [64, 64, 64])


QUEUE = collections.deque()


def pushes(x):
    heap = [1.0]
    heapq.heappush(heap, x[0])
    return len(heap)


def queues(x):
    QUEUE.append(x[0])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (pushes, "might change the list"),
        (queues, "might change"),
        (lambda x: x * time.gmtime(), "type is not known"),
        (lambda x: {"1.0": 1}.get(f"{x[0]}", 2), "cannot be a key"),
    ],
)
def test_what_the_program_could_not_follow_is_refused(function, cause):
    with pytest.raises(sdflow.Unsupported, match=cause):
        sdflow.program(function)(np.ones(3))


def test_a_file_runs_only_what_is_bound_to_it(tmp_path, capsys):
    def show(x):
        print(x[1])

    graph = sdflow.program(show).to_graph(x := np.arange(3.0))
    sdflow.compile(graph)(x)
    assert capsys.readouterr().out == "1.0\n"
    sdflow.save(graph, tmp_path / "show.sdflow")
    loaded = sdflow.load(tmp_path / "show.sdflow")
    assert [node.name for node in loaded.all(Callback)] == ["print"]
    with pytest.raises(sdflow.Unsupported, match="No function is bound to the callback 'print'"):
        sdflow.compile(loaded)(x, 0)
    sdflow.bind_callbacks(loaded, {"print": (seen := []).append})
    sdflow.compile(loaded)(x)
    assert len(seen) == 1
    with pytest.raises(sdflow.SdflowError, match="Callback"):
        sdflow.export(graph, tmp_path / "show.cpp")
