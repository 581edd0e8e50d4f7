"""What the import refuses, warns of and checks."""

import subprocess
import sys

import numpy as np
import pytest

import sdflow
from sdflow import ir
from sdflow.files import FileError
from tests.frontend.dace.documents import array, edge, empty, loaded, mapped, nested, node, ranges, sdfg, transition
from tests.frontend.dace.recorded import FOLDER

A = np.array([3.0, 0.0, 2.0, 1.0])


def run(graph, a=A, target="interpreter"):
    b = np.zeros(len(a))
    sdflow.compile(graph, target)(a=a.copy(), b=b)
    return b


@pytest.mark.parametrize(
    ("name", "what"),
    [
        ("stream", r"_arrays.q: .* streams"),
        ("reference", "references"),
        ("callback", "callbacks into Python"),
    ],
)
def test_what_has_no_counterpart_is_refused_by_name(name, what):
    with pytest.raises(sdflow.Unsupported, match=what):
        sdflow.load(FOLDER / "refused" / f"{name}.sdfgz")


@pytest.mark.parametrize("schedule", ["MPI", "FPGA_Device", "Snitch", {"type": "ScheduleType.GPU_Warp"}])
def test_other_devices_leave_the_schedule_to_us(schedule, tmp_path):
    graph = loaded(sdfg(mapped(schedule=schedule), b=array("N", storage="FPGA_Global")), tmp_path)
    assert graph.all(ir.Map)[0].schedule is None and (run(graph) == A + 1).all()


@pytest.mark.parametrize(("version", "expected"), [("1.0.2", [1, 2, 0, 1]), ("2.0.0b2", [-2, -1, 0, 1])])
def test_the_version_says_what_a_remainder_is(version, expected, tmp_path):
    document = sdfg(mapped("y = (i - 2) % 3"), a=array("symbol($N, dtype=dace.int64) + 0i64"))
    assert run(loaded({**document, "dace_version": version}, tmp_path)).tolist() == expected


def test_a_version_whose_meaning_is_not_known_is_refused(tmp_path):
    with pytest.raises(sdflow.Unsupported, match=r"saved by DaCe '3\.0"):
        loaded({**sdfg(mapped()), "dace_version": "3.0.0"}, tmp_path)
    document = nested(sdfg(mapped(over="0:N-2")))
    document["nodes"][0]["edges"][0]["attributes"]["data"]["attributes"]["subset"] = ranges("1:N-1")
    with pytest.raises(sdflow.Unsupported, match="alphas of DaCe 2"):
        loaded({**document, "dace_version": "2.0.0a10"}, tmp_path)


def test_a_range_with_a_tile_size(tmp_path):
    tiles = {"type": "Range", "ranges": [{"start": "1", "end": "6", "step": "4", "tile": "2"}]}
    nodes = [node(0, "AccessNode", data="a"), node(1, "AccessNode", data="b")]
    state = {**empty(), "nodes": nodes, "edges": [edge(0, 1, data="a", subset=tiles, other_subset=ranges("0:3"))]}
    assert run(loaded(sdfg(state), tmp_path), np.arange(8.0)).tolist() == [1, 2, 5, 6, 0, 0, 0, 0]


def test_vectors_lie_end_to_end(tmp_path):
    pairs = array("N", dtype={"type": "vector", "dtype": "float64", "elements": "2"})
    graph = loaded(sdfg(mapped("y = x + i", read="N-1-i"), a=pairs, b=pairs), tmp_path)
    assert (run(graph) == (A.reshape(2, 2)[::-1] + np.arange(2)[:, None]).ravel()).all()


@pytest.mark.parametrize(
    ("name", "warning", "schedules"),
    [
        ("threads_in_kernel", "cannot run as cpu_thread inside .* inferred again", ["gpu_thread", None]),
        ("kernel_in_threads", "cannot run as gpu_thread inside .* inferred again", ["gpu_thread", None]),
        ("gpu_on_host", "cannot reach a.* inferred again", ["gpu_thread"]),
    ],
)
def test_illegal_schedules_are_inferred_again(name, warning, schedules):
    with pytest.warns(UserWarning, match=warning):
        graph = sdflow.load(FOLDER / f"{name}.sdfgz")
    assert [node.schedule for node in graph.all(ir.Map)] == schedules


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["softmax.gpu.sdfgz", "rowmax_in_map.gpu.sdfgz", "jacobi2d.sdfg"])
def test_a_legal_file_loads_without_a_word(name):
    sdflow.validate(sdflow.load(FOLDER / name))


def test_a_map_that_races_runs_in_order(tmp_path):
    document = sdfg(mapped(source="b", read="i-1", over="1:N-1", schedule="CPU_Multicore"))
    with pytest.warns(UserWarning, match="race on b.* in order over i"):
        assert run(loaded(document, tmp_path)).tolist() == [0, 1, 2, 3]


def test_a_quotient_of_integers_is_exact(tmp_path):
    with pytest.warns(UserWarning, match="'i / 2' divides integers"):
        assert run(loaded(sdfg(mapped("y = i / 2")), tmp_path)).tolist() == [0, 0.5, 1, 1.5]


@pytest.mark.parametrize("target", ["interpreter", "cpu"])
def test_a_subscript_from_data_is_checked(target, tmp_path):
    graph = loaded(sdfg(mapped("y = x[int(x[i])]", read="0:N-1")), tmp_path)
    assert (run(graph, A, target) == A[A.astype(int)]).all()
    with pytest.raises(IndexError):
        run(graph, A * 1e9, target)


def test_a_long_row_of_states_with_a_fork(tmp_path):
    row = [transition(at, at + 1) for at in range(1, 401)]
    document = sdfg(*[empty()] * 401, mapped(), transitions=[transition(0, 1, "N > 2"), *row])
    graph = loaded(document, tmp_path)
    assert (run(graph) == A + 1).all() and not run(graph, A[:2]).any()


@pytest.mark.parametrize(
    "text",
    ["y = __import__('os').getpid()", "import os", "y = open('f')", "y = x.__class__", "y = 'a'", "y = (lambda: 1)()"],
)
def test_code_is_never_run(text, tmp_path):
    with pytest.raises(sdflow.Unsupported, match="no counterpart"):
        loaded(sdfg(mapped(text)), tmp_path)


def deep(levels):
    return nested(deep(levels - 1)) if levels else sdfg(mapped())


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (sdfg(mapped(target="c")), r"made.sdfg: nodes\[0\].*There is no array 'c'"),
        (sdfg(mapped("y = (")), "is not Python"),
        (sdfg(mapped("y = x" + " + x" * 200)), "nested more than 100 deep"),
        (sdfg(mapped("y = x\n" * 40_000)), "longer than 200000"),
        (sdfg(mapped(over="0:(N + 9) ** 64 ** 1")), "too large|terms"),
        (sdfg(mapped(), a=array(*["2"] * 33)), "limit of 32 dimensions"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_and_limits(document, message, tmp_path):
    with pytest.raises(FileError, match=message):
        loaded(document, tmp_path)


def test_the_format_is_not_written(tmp_path):
    with pytest.raises(sdflow.SdflowError, match="only read"):
        sdflow.save(loaded(deep(3), tmp_path), tmp_path / "g.sdfg")


def test_the_command_line_prints_a_warning_plainly():
    command = [sys.executable, "-m", "sdflow", "check", FOLDER / "gpu_on_host.sdfgz"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr.startswith("Warning: ") and done.stderr.endswith("is inferred again.\n")
