import gzip
from pathlib import Path

import numpy as np
import pytest

import sdflow
from sdflow.cli import taco_data
from sdflow.frontend.index import commands
from tests.support import GPU_TARGETS

SPMV = 'taco "y(i) = A(i,j) * x(j)" -f=A:ds'
INTERPRETED = "-target=interpreter -d=i:5 -verify"
MATRIX = "%%MatrixMarket matrix coordinate integer symmetric\r\n4 4 3\r\n1 1 2\r\n3 1 5\r\n3 2 -1\r\n"


def test_code_is_printed_by_default(cli):
    assert "A2_crd" in cli(SPMV).out and "__global__" not in cli(SPMV).out
    assert "__global__" in cli(f"{SPMV} --cuda").out
    assert "-write-source" in cli("taco").out


def test_files_in_and_out(cli):
    Path("A.mtx.gz").write_bytes(gzip.compress(MATRIX.encode()))
    Path("x.tns").write_text("1 1.5\n3 10\n")  # shorter than the matrix is wide
    outcome = cli(f"{SPMV} -i=A:A.mtx.gz -i=x:x.tns -o=y:y.tns -verify -time=2 -nthreads=2 -write-source=y.cpp")
    assert outcome.code == 0 and "y agrees with a dense evaluation" in outcome.out and "over 2 runs" in outcome.out
    assert sdflow.read_tensor("y.tns", "d").tolist() == [53, -10, 7.5, 0]
    assert "A2_pos" in Path("y.cpp").read_text()


def test_generated_data_can_be_kept(cli):
    assert cli(f"{SPMV} -g=A:s -g=x:r -d=A:7,9 -t=A:float -O=. -target=interpreter -write-graph=y.sdflow").code == 0
    y, A, x = (sdflow.read_tensor(f"{name}.tns").toarray() for name in "yAx")
    assert A.shape == (7, 9) and 0 < np.count_nonzero(A) < 20
    np.testing.assert_allclose(y, A @ x)
    assert sdflow.load("y.sdflow").tensors["A_vals"].dtype == np.float32


@pytest.mark.parametrize(
    "line",
    [
        '"a(i) = b(i) + c(i)" -f=b:s -f=c:s -f=a:s -g=b:s -g=c:d',
        '"y(i) = alpha * (A(i, j) * x(j)) + z(i)" -f=A:ss:0,1 -f=x:d:0 -f=z:d:0 -t=A:double',
        '"A(i,l) = B(i,j,k) * C(j,l) * D(k,l)" -f=B:sss -d=j:4 -d=k:3 -d=l:2',
        '"C(i,k) = A(i,j) * B(j,k)" -f=A:ds -f=B:ds:1,0 -f=C:ds -d=j:9 -d=k:8 -t=A:int -t=B:int -t=C:long',
        '"a(i) = b(i) * c(i)" -f=b:s -t=b:complexfloat -t=c:complexdouble',
        '"s = A(i,j) * A(j,i)" -f=A:uq -g=A:d',
        '"y(i) += A(i,j) * x(j)" -f=A:dd:1,0 -d=j:3',
    ],
)
def test_expressions_agree_with_numpy(cli, line):
    outcome = cli(f"taco {line} {INTERPRETED}")
    assert outcome.code == 0 and "agrees" in outcome.out, outcome.err


def test_fills_of_matrices(cli):
    def pattern(fill):
        assert cli(f"{SPMV} -g=A:{fill} -g=x:d -d=A:26,19 -o=A:A.mtx -target=interpreter").code == 0
        return sdflow.read_tensor("A.mtx").toarray() != 0

    bands = sum(np.eye(26, 19, offset) for offset in (-3, -1, 0, 1, 3))
    np.testing.assert_array_equal(pattern("f"), bands)
    np.testing.assert_array_equal(pattern("b"), np.kron(bands, np.ones((4, 4)))[:26, :19])
    assert sorted(pattern("l").sum(1)) == [0] * 25 + [19] and sorted(pattern("v").sum(0)) == [0] * 18 + [26]


def test_times_are_written_as_taco_does(cli):
    assert cli(f"{SPMV} -write-time=times.csv -target=interpreter -d=A:3,3").code == 0
    compiling, assembling, mean, deviation, median = np.loadtxt("times.csv", delimiter=",")
    assert compiling > 0 and assembling == deviation == 0 and mean == median > 0


def test_prefix_version_and_help(cli):
    assert " my_sdflow_entry(" in cli(f"{SPMV} -prefix=my_ -print-compute -write-graph=y.sdflow").out
    assert sdflow.load("y.sdflow").name == "my_compute_y"
    assert cli("taco -version").out == cli("--version").out
    assert all(f"  {name}(" in cli("taco -help=scheduling").out for name in commands._FORMS)


def test_a_wrong_result_fails_verification(cli, monkeypatch):
    monkeypatch.setattr(taco_data, "dense_result", lambda *_: np.full(5, -1.0))
    outcome = cli(f"{SPMV} {INTERPRETED}")
    assert outcome.code == 1 and "y differs" in outcome.out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-f=B:ds", "-f names B, which is no tensor"),
        ("-f A:ds", "-f is not complete"),
        ("-f=x:ds", "has 2 levels, but x has 1 modes"),
        ("-verfy", "-verify"),
        ("-t=A:quad", "no type 'quad'"),
        ("-d=i:5 -d=A:6,6", "The size of i is"),
        ("-d=i:-1", "whole number"),
        ("-g=x:f -verify", "makes a matrix"),
        ("-prefix=a;b", "cannot begin a name"),
        ("-help=formats", "-help=scheduling"),
        ("-g=y:d", "no operand"),
        ("-o=y:y.tns", "A has no data"),
        ("-g=A:s -g=x:d -o=y:y.txt", ".mtx"),
        ("-i=A:absent.mtx", "Cannot read absent.mtx"),
        ("-d=A:9999999999,9999999999 -verify", "memory"),
        ("-cuda -target=cpu", "disagree"),
        ("x(j)", "Put the expression in quotes"),
    ],
)
def test_bad_lines_are_explained(cli, flags, message):
    outcome = cli(f"{SPMV} {flags}")
    assert outcome.code == 2 and message in outcome.err


GPU_STEPS = (
    "split(fpos,block,fpos1,2048),split(fpos1,warp,fpos2,256),split(fpos2,thread,thread_nz,8),"
    "reorder(block,warp,thread,thread_nz),precompute({},thread_nz,thread_nz_pre),unroll(thread_nz_pre,8),"
    "parallelize(block,GPUBlock,IgnoreRaces),parallelize(warp,GPUWarp,IgnoreRaces),parallelize(thread,GPUThread,Atomics)"
)


def test_a_schedule_for_the_cpu(cli):
    outcome = cli(f'{SPMV} -s="fuse(i,j,f),pos(f,fpos,A),precompute(A(i,j)*x(j),fpos,fpre)" -verify')
    assert outcome.code == 0 and "agrees" in outcome.out, outcome.err


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    "line",
    [
        f'{SPMV} -d=A:300,200 -s="fuse(i,j,f),pos(f,fpos,A)" -s="{GPU_STEPS.format("A(i,j)*x(j)")}"',
        'taco "A(i,j) = B(i,j,k) * c(k)" -f=B:sss -d=B:90,9,70 '
        f'-s="fuse(j,k,jk),fuse(i,jk,f),pos(f,fpos,B),{GPU_STEPS.format("B(i,j,k)*c(k)")}"',
    ],
    ids=["spmv", "ttv"],
)
def test_schedules_for_the_gpu(cli, line, target):
    outcome = cli(f"{line} -verify " + ("-time=2" if target == "cuda" else "-target=emulator"))
    assert outcome.code == 0 and "agrees" in outcome.out, outcome.err


def test_other_commands_take_an_index_program(cli):
    Path("mine.py").write_text('import sdflow\nspmv = sdflow.index_program("y(i) = A(i,j) * x(j)", {"A": "ds"})')
    assert "A2_crd" in cli("show mine.py:spmv").out
