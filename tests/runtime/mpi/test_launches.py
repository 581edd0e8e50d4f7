"""Real MPI jobs on this machine. A launch is dear, so each makes many checks."""

import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.runtime.mpi import programs
from tests.support import assert_matches

ROOT = Path(__file__).parents[3]
SECONDS = 300


def mpiexec():
    """That of the environment that holds mpi4py, where the mpich wheel puts it."""
    places = [str(folder / "bin") for folder in Path(importlib.util.find_spec("mpi4py").origin).parents[:5]]
    found = shutil.which("mpiexec", path=os.pathsep.join([*places, os.environ["PATH"]]))
    assert found, "There is no mpiexec. The dev extra installs MPICH's."
    return found


def launch(ranks, *words):
    # MPICH's waiting ranks spin unless they are throttled, and it ends a job that is late.
    settings = {"MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1", "MPIEXEC_TIMEOUT": str(SECONDS)}
    command = [mpiexec(), "-n", str(ranks), sys.executable, *map(str, words)]
    job = subprocess.run(
        command, cwd=ROOT, env=os.environ | settings, capture_output=True, text=True, timeout=SECONDS + 10
    )
    if "attempt to run as root" in job.stderr:
        pytest.skip("Open MPI does not run as root.")
    return job


def assert_done(ranks, part, folder):
    job = launch(ranks, "-m", "tests.runtime.mpi.job", part, folder)
    assert (job.returncode, job.stdout) == (0, f"{ranks} ranks are done.\n"), job.stderr


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
def test_programs_agree_with_numpy(ranks, tmp_path):
    assert_done(ranks, "main_programs", tmp_path)


@pytest.mark.gpu
def test_two_ranks_share_a_gpu(tmp_path):
    assert_done(2, "in_device_memory" if importlib.util.find_spec("cupy") else "on_gpu", tmp_path)


@pytest.mark.parametrize(
    ("part", "message"),
    [
        ("bad_index_while_others_wait", "Rank 1 ends the job. IndexError: job.py:"),
        ("early_exception", "Rank 0 ends the job. FileNotFoundError"),
        ("early_exit", "Rank 1 "),
    ],
)
def test_a_failure_on_one_rank_ends_the_job(part, message, tmp_path):
    job = launch(2, "-m", "tests.runtime.mpi.job", part, tmp_path)
    assert job.returncode == 1
    assert message in job.stderr
    assert "are done" not in job.stdout


def test_so_does_one_before_mpi_has_started():
    job = launch(2, "-c", "import os, sdflow; 1 / (1 - int(os.environ['PMI_RANK'])); import mpi4py.MPI")
    assert job.returncode == signal.SIGKILL
    assert "Rank 1 ends the job. ZeroDivisionError" in job.stderr


@pytest.mark.parametrize(("variables", "status"), [({"PMIX_RANK": "0"}, 1), ({"PMI_RANK": "0", "PMI_SIZE": "2"}, -9)])
def test_a_script_without_mpi_keeps_its_buffered_files(variables, status, tmp_path):
    script = "import sys, sdflow; log = open(sys.argv[1], 'w'); log.write('kept'); 1 / 0"
    command = [sys.executable, "-c", script, tmp_path / "log"]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | variables, capture_output=True)
    assert (done.returncode, (tmp_path / "log").read_text()) == (status, "kept")


def test_the_command_line_reads_and_writes_in_parts(tmp_path):
    x = np.asfortranarray(np.random.default_rng(0).normal(size=(7, 3)))
    np.save(tmp_path / "x.npy", x)
    words = f"{programs.__name__}:standardize", tmp_path / "x.npy", "-o", tmp_path / "y.npy", "--check", "--json"
    job = launch(2, "-m", "sdflow", "run", *words, "-t", "interpreter")
    assert job.returncode == 0, job.stderr
    assert json.loads(job.stdout) == {"outputs": {"result": {"dtype": "float64", "shape": [7, 3]}}, "difference": None}
    assert_matches(np.load(tmp_path / "y.npy"), programs.standardize(x), 7)


def test_the_command_line_reports_an_error_once(tmp_path):
    job = launch(2, "-m", "sdflow", "run", f"{programs.__name__}:standardize", "float32[4,4]", "--distribute", "a:2")
    assert job.returncode == 1
    assert job.stderr.count("has no axis 2") == 1
