"""What each command does, and how it fails."""

import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import sdflow
from sdflow.cli import COMMANDS, main
from tests.support import assert_matches

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "files" / "format1"
SUMS = "k.py:sums 'float64[9]' 'float64[9]'"
RNG = np.random.default_rng(0)


def test_help_imports_nothing_heavy():
    code = "import sys, sdflow.cli as c; c.main(['--help']); assert not {'numpy', 'typer', 'rich'} & set(sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True)
    assert all(f"\n  {name} " in done.stdout for name in COMMANDS)


@pytest.mark.parametrize("name", [name for name, command in COMMANDS.items() if not command.raw])
def test_each_command_has_help(cli, name):
    outcome = cli(f"{name} -h")
    assert outcome.code == 0
    assert outcome.out.startswith(f"Usage: sdflow {name}")


def test_a_closed_pipe_is_quiet():
    command = [sys.executable, "-m", "sdflow", "--help"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("shwo", 2, "Did you mean show?"),
        ("show", 2, "Missing argument"),
        ("show k.py:centre --colour", 2, "No such option"),
        ("show gone.sdflow", 2, "Cannot read gone.sdflow"),
        ("show gone.py:f", 2, "Cannot read gone.py"),
        ("show gone.package:f", 2, "no module gone.package"),
        ("show .", 2, "Cannot read ."),
        ("show k.py", 2, "It has: centre, sums"),
        ("show k.py:center", 2, "Did you mean centre?"),
        ("show k.py:M", 2, "not a function"),
        ("show k.py:sums", 2, "The type of 'x' is not known"),
        ("show k.py:centre K=3", 2, "has no size K"),
        ("show k.py:centre M=0.5", 2, "as a 64-bit integer"),
        ("show k.py:centre M=-4", 2, "assumes M >= 0"),
        ("show k.py:centre -o a.jpg", 2, "no picture format"),
        ("show k.py:centre -o gone/a.svg", 2, "Cannot write gone/a.svg"),
        ("show k.py:centre -t gpu", 2, "no target 'gpu'"),
        ("show k.py:makes_a_set 'float32[3]'", 1, "k.py:24"),
        ("optimize k.py:centre -o k.py", 2, "no name for a graph file"),
        ("convert k.py:centre", 2, "needs a file"),
        ("run k.py:centre", 2, "needs a value for x, scale"),
        ("run k.py:pick 1 2 3", 2, "too many values"),
        ("run k.py:pick 'float32[3]' at=1 ta=2", 2, "has no argument ta"),
        ("run k.py:pick 'float32[3]' at=1 at=2", 2, "two values"),
        ("run k.py:pick k.py 1", 2, "'k.py' is no value"),
        ("run k.py:pick '__import__(\"os\")' 1", 2, "is no value"),
        ("run k.py:pick gone.npy 1", 2, "Cannot read gone.npy"),
        ("run k.py:pick 'float32[3]' 'int8(300)'", 2, "int8 cannot hold 300"),
        ("run k.py:pick 'float32[3]' 3 -t interpreter", 4, "IndexError"),
        ("run k.py:pick 'float32[99999999999,99999999999]' 3", 2, "too large"),
        (f"run {SUMS} -o a.npy -t interpreter", 2, "Use a .npz file"),
        (f"run {SUMS} -o a.txt", 2, ".npy or .npz"),
        (f"tune {SUMS} -t interpreter", 2, "no plans"),
        (f"transform {SUMS} -s Tilemap2", 2, "Did you mean TileMap?"),
        (f"transform {SUMS} -s 'TileMap(size=3)'", 2, "Its parameters: sizes"),
        (f"transform {SUMS} -s 'TileMap(open(1))'", 2, "are no parameters"),
        (f"transform {SUMS} -s LoopToMap@999", 1, "Its sites are"),
        (f"transform {SUMS} -s LoopToMap@row=1", 2, "Select by"),
        (f"transform {SUMS} -s ExpandReduce", 1, "or use @all"),
        (f"transform {SUMS} -s FuseMaps@all", 1, "matches nothing"),
        (f"transform {SUMS} -s LoopToMap -s LoopToMap -o a.sdflow", 1, "which iteration"),
        (f"transform {SUMS} --recipe k.py", 2, "no function schedule"),
        (f"run {FIXTURES}/mid_edit.sdflow --random", 1, ""),
        ("cache burn", 2, "cache clear"),
    ],
)
def test_mistakes_get_a_message_and_a_code(cli, line, code, message):
    outcome = cli(line)
    assert (outcome.code, outcome.out) == (code, ""), outcome.err
    assert message in outcome.err
    assert "Traceback" not in outcome.err
    assert {path.name for path in Path().iterdir()} <= {"k.py", "__pycache__"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("print('hello')\nx = 1 / 0\n", "bad.py:2: ZeroDivisionError"),
        ("def f(:\n", "bad.py:1: SyntaxError"),
        ("import sys\nsys.exit(0)\n", "bad.py:2: SystemExit"),
    ],
)
def test_a_module_that_raises_is_the_users_error(cli, text, message):
    Path("bad.py").write_text(text)
    outcome = cli("show bad.py:f --json")
    assert outcome.code == 4
    assert message in outcome.data["error"]["message"]


def test_a_missing_compiler_has_its_own_code(cli, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert cli("run k.py:pick 'float32[3]' 1").code == 3
    outcome = cli("doctor --json")
    assert (outcome.code, outcome.data["works"]) == (3, False)


def test_only_our_own_faults_show_a_traceback(cli, monkeypatch):
    monkeypatch.setattr(sdflow, "validate", lambda graph: {}["key"], raising=False)
    outcome = cli("check k.py:centre")
    assert outcome.code == 70
    assert "Traceback" in outcome.err


def test_check_lists_problems(cli):
    outcome = cli(f"check {FIXTURES}/mid_edit.sdflow --json")
    assert (outcome.code, outcome.data["valid"]) == (1, False)
    assert all(problem["reason"] and problem["element_ids"] for problem in outcome.data["problems"])
    outcome = cli("check k.py:makes_a_set 'float32[3]' --json")
    assert (outcome.code, outcome.data["problems"][0]["line"]) == (1, 24)


@pytest.mark.parametrize("place", ["k.py:sums", "sums.sdflow.gz"])
def test_run_saves_results_and_written_arguments(cli, place):
    x = RNG.random(7)
    np.savez("in.npz", x=x, y=np.zeros(7), unrelated=1)
    assert cli("convert k.py:sums in.npz sums.sdflow.gz").code == 0
    assert cli(f"run {place} in.npz -o out.npz --check").code == 0
    saved = dict(np.load("out.npz"))
    assert list(saved) == ["result_0", "result_1", "y"]
    assert_matches(list(saved.values()), [2 * x.sum(), x.argmin(), np.cumsum(2 * x)], 7)
    assert not np.load("in.npz")["y"].any()


def test_run_takes_any_layout_of_file_and_defaults(cli):
    x = RNG.random((4, 5), np.float32)
    np.save("x.npy", np.asfortranarray(x).astype(">f4"))
    cli("convert k.py:centre -o c.sdflow")
    for line, shift in [("c.sdflow x.npy scale=-2", 0), ("k.py:centre x.npy -2 shift=1", 1)]:
        outcome = cli(f"run {line} -t interpreter --json")
        assert outcome.code == 0, outcome.err
        result = outcome.data["outputs"]["result"]
        assert_matches(np.array(result["values"], result["dtype"]), (x - x.mean(1)[:, None]) * -2.0 + shift, 5, 1)


def test_numbers_that_json_and_npy_have_no_name_for(cli):
    np.save("z.npy", np.array([complex(np.inf, np.nan)]))
    assert cli("run k.py:pick z.npy 0 -t interpreter --json").data["outputs"]["result"]["values"] == ["inf", "nan"]
    np.save("h.npy", np.array([[1.5, 2]], ml_dtypes.bfloat16))
    assert cli("run k.py:pick h.npy 0 -t interpreter -o row.npy").out == "result: bfloat16[2]\n"
    assert list(np.load("row.npy").view(ml_dtypes.bfloat16)) == [1.5, 2]


@pytest.mark.parametrize("contents", [b"", b"\x93NUMPY\x01\x00junk", b"PK\x03\x04junk", None])
def test_damaged_and_pickled_arrays_are_refused(cli, contents):
    np.save("x.npy", np.array([{}]), allow_pickle=True) if contents is None else Path("x.npy").write_bytes(contents)
    outcome = cli("run k.py:pick x.npy 0")
    assert (outcome.code, outcome.err.startswith("x.npy is damaged")) == (2, True)


def test_random_inputs_follow_the_seed_and_the_sizes(cli):
    runs = [cli(f"run k.py:centre --random M=2 N=3 -t interpreter --json --seed {seed}").data for seed in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]
    assert runs[0]["outputs"]["result"]["shape"] == [2, 3]


def test_check_notices_a_difference(cli, monkeypatch):
    monkeypatch.setattr("sdflow.cli.running._outputs", lambda *_: {"result": np.float32(7)})
    outcome = cli("run k.py:pick 'float32[3]' 1 -t interpreter --check --json")
    assert (outcome.code, bool(outcome.data["difference"])) == (1, True)


def test_listed_sites_can_be_applied_and_replayed(cli):
    cli(f"convert {SUMS} -o a.sdflow")
    legal, refused = cli("transform a.sdflow --sites LoopToMap --json").data["sites"]
    assert legal["legal"]
    assert "reads y[" in refused["refusal"]["witness"]
    assert len(cli(f"transform a.sdflow -s {legal['step']} -s ExpandReduce@all -o b.sdflow --json").data["steps"]) == 3
    assert cli("transform a.sdflow --recipe b.sdflow -o c.sdflow").code == 0
    assert cli("diff b.sdflow c.sdflow") == (0, "", "")
    outcome = cli("diff a.sdflow b.sdflow")
    assert outcome.code == 1
    assert "\n-    for i in " in outcome.out


def test_every_transformation_can_be_listed(cli):
    assert {site["step"].partition("@")[0] for site in cli(f"transform {SUMS} --json").data["sites"]} <= {
        *cli("transform --catalog --json").data
    }


def test_diff_by_results_finds_a_changed_constant(cli):
    Path("other.py").write_text(Path("k.py").read_text().replace("2 * x", "3 * x"))
    outcome = cli("diff k.py:sums other.py:sums 'float64[9]' 'float64[9]' --results --json")
    assert (outcome.code, outcome.data["same"]) == (1, False)


def test_explain_counts_for_the_given_sizes(cli):
    cli("optimize k.py:centre -o c.sdflow")
    for words in ("M=10 N=20", "'float32[10,20]'"):
        assert cli(f"explain c.sdflow {words} --json").data["sizes"] == {"M": 10, "N": 20}


def test_bench_reports_kernels(cli):
    data = cli("bench k.py:centre M=4 N=8 -t emulator --json").data
    assert data["bytes"] == 2 * 4 * 8 * 4 + 2 * 8
    assert [kernel["launches"] for kernel in data["kernels"]] == [1]


def test_clearing_the_cache_spares_other_files(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("SDFLOW_CACHE", str(tmp_path))
    assert cli("run k.py:pick 'float32[3]' 1").code == 0
    assert cli("cache --json").data["entries"] > 0
    assert cli("cache clear --json").data["bytes"] == 0
    assert Path("k.py").exists()


@pytest.mark.parametrize(
    ("library", "words"),
    [("pygraphviz", ["show", "f.py", "float32[4]", "-o", "f.png"]), ("PySide6.QtWidgets", ["edit"])],
)
def test_a_library_that_does_not_load_is_a_missing_dependency(library, words, tmp_path, monkeypatch, capsys):
    (tmp_path / "f.py").write_text("def f(x):\n    return -x\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, library, None)
    assert main(words) == 3
    assert "apt install" in capsys.readouterr().err
