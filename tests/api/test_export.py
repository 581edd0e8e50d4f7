"""Exported code builds with a compiler alone, and gives what NumPy does."""

import ctypes
import shlex
import shutil
import subprocess

import numpy as np
import pytest

import sdflow
from sdflow.ir import GraphBuilder, IndexFacts
from sdflow.symbolic import Range
from sdflow.transformations import optimize
from tests.codegen.cuda import forms
from tests.support import assert_matches

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")
RAISED, BAD_ARGUMENT = 1, -3
RNG = np.random.default_rng(0)


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def gather(scale, x, picks):
    return scale * x[picks]


def shell(command, folder):
    done = subprocess.run(shlex.split(command), cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Library:
    """An exported function, built as its header says. Arrays are passed by address, and integers as int64_t."""

    def __init__(self, graph, folder, **options):
        exported = sdflow.export(graph, folder / "f.cpp", **options)
        shell(exported.command.replace("-c ", "-shared -fPIC -o f.so "), folder)
        shell("gcc -std=c99 -Wall -Werror -fsyntax-only f.h", folder)
        self.name, self.library = exported.name, ctypes.CDLL(str(folder / "f.so"))

    def __call__(self, *values):
        plain = (v.ctypes if isinstance(v, np.ndarray) else ctypes.c_int64(v) if type(v) is int else v for v in values)
        return self.library[self.name](*plain)

    @property
    def error(self):
        return ctypes.CFUNCTYPE(ctypes.c_char_p)((f"{self.name}_error", self.library))().decode()


MAIN = """
#include <stdio.h>
#include "softmax.h"
#include "gather.h"

int main(void) {
    static float x[3][41], y[3][41];
    for (int at = 0; at < 3 * 41; ++at) x[at / 41][at % 41] = at % 7 * 0.5f;
    if (softmax(&x[0][0], &y[0][0], 3, 41)) return 1;
    for (int at = 0; at < 3 * 41; ++at) printf("%.9g ", y[at / 41][at % 41]);
    int64_t picks[] = {4, -1};
    if (gather(2.0, x[0], picks, y[0], 41, 2)) return 2;
    printf("\\n%g %g\\n", y[0][0], y[0][1]);
    picks[1] = 41;
    printf("%d ", gather(2.0, x[0], picks, y[0], 41, 2));
    puts(gather_error());
}
"""
X = (np.arange(3 * 41) % 7 * 0.5).reshape(3, 41).astype(np.float32)


def export_both(folder, suffix):
    graphs = sdflow.program(softmax).to_graph(X), sdflow.program(gather).to_graph(2.0, X[0], np.arange(5))
    return [sdflow.export(graph, folder / f"{graph.name}{suffix}", optimize=True) for graph in graphs]


def check_printed(text):
    rows, gathered, error = text.splitlines()
    assert_matches(np.array(rows.split(), np.float32).reshape(X.shape), softmax(X.astype(np.float64)), 41)
    assert [float(word) for word in gathered.split()] == list(gather(2.0, X[0], [4, -1]))
    assert error.startswith("1 test_export.py:")
    assert "IndexError: index 41 is out of bounds" in error


def test_a_c_program_calls_two_exported_functions(tmp_path):
    export_both(tmp_path, ".cpp")
    (tmp_path / "main.c").write_text(MAIN)
    shell("g++ -O1 -c softmax.cpp gather.cpp", tmp_path)
    shell("gcc -std=c99 -Wall -Werror main.c softmax.o gather.o -lm -o main", tmp_path)
    check_printed(shell("./main", tmp_path))


def test_routines_become_loops(tmp_path):
    def routines(a, b):
        return a @ a, np.linalg.solve(a, b), np.sort(b), b.argmax()

    a, b = RNG.random((40, 40)) + 40 * np.eye(40), RNG.random(40)
    graph = optimize(sdflow.program(routines).to_graph(a, b))
    results = np.empty_like(a), np.empty_like(b), np.empty_like(b), np.empty((), np.int64)
    assert Library(graph, tmp_path)(a, b, *results, *[40] * len(graph.symbols)) == 0
    assert_matches(results, routines(a, b), 1600)


def test_a_result_whose_size_depends_on_data(tmp_path):
    x = RNG.standard_normal(100)
    library = Library(sdflow.program(lambda x: x[x > 0]).to_graph(x), tmp_path, name="positives", optimize=True)
    result, length = ctypes.POINTER(ctypes.c_double)(), ctypes.c_int64()
    assert library(x, ctypes.byref(result), 100, ctypes.byref(length)) == 0
    assert result[: length.value] == list(x[x > 0])
    library.library.positives_free(result)


def segment_starts():
    build = GraphBuilder("heads")
    n, m = build.symbol("n", 4), build.symbol("m", 9)
    starts = build.argument("starts", np.int32, n, facts=IndexFacts(Range.of(m), sorted=True))
    x, y = build.argument("x", np.float64, m), build.tensor("y", np.float64, n)
    with build.map(i=n) as i:
        build.assign(y[i], x[build.bind("at", starts[i])])
    return build.finish(y)


def test_arguments_are_checked_before_anything_is_written(tmp_path):
    library, x, y = Library(segment_starts(), tmp_path), RNG.random(9), np.zeros(3)
    good = np.array([0, 2, 8], np.int32)
    for values, message in [
        ((np.array([0, 2, 9], np.int32), x, y, 3, 9), "within 0:m and sorted"),
        ((np.array([2, 1, 3], np.int32), x, y, 3, 9), "within 0:m and sorted"),
        ((good, x, y, -1, 9), "assumes n >= 0"),
        ((good, None, y, 3, 9), "not null"),
        ((good, x, x[6:], 3, 9), "overlap"),
    ]:
        assert library(*values) == BAD_ARGUMENT
        assert message in library.error
    assert not y.any()
    assert library(good, x, y, 3, 9) == 0
    assert list(y) == list(x[good])


def test_integers_wrap_whatever_the_flags(tmp_path):
    x = np.array([2**31 - 1, 5], np.int32)
    sdflow.export(sdflow.program(lambda x: x + 1 > x).to_graph(x), tmp_path / "f.cpp", name="grows")
    shell("g++ -O2 -shared -fPIC f.cpp -o f.so", tmp_path)
    result = np.empty(2, bool)
    assert ctypes.CDLL(str(tmp_path / "f.so")).grows(x.ctypes, result.ctypes, ctypes.c_int64(2)) == 0
    assert list(result) == list(x + 1 > x)


def test_text_of_the_user_stays_text(tmp_path):
    def picky(int, stream):
        if int[0] < 0:
            raise ValueError('"); exit(9); ??/ \\ %s é\n')
        stream[:] = int

    x = np.array([-1.0])
    library = Library(sdflow.program(picky).to_graph(x, np.zeros(1)), tmp_path)
    assert library(x, np.zeros(1), 1) == RAISED
    assert library.error.endswith('ValueError: "); exit(9); ??/ \\ %s é\n')


@pytest.mark.parametrize(
    ("file", "name", "message"),
    [
        ("f.c", None, "End it in .cpp"),
        ("f.cpp", "a b", "cannot be the name"),
        ("f.cpp", "exp", "has a function called exp"),
        ("mine.cpp", None, "sdflow did not write it"),
    ],
)
def test_refusals_write_nothing(tmp_path, file, name, message):
    (tmp_path / "mine.h").write_text("int mine;")
    with pytest.raises(sdflow.SdflowError, match=message):
        sdflow.export(sdflow.program(softmax).to_graph(X), tmp_path / file, name=name)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("mine.h", "int mine;")]


DEVICE_MAIN = """
#include <cstdio>
#include "softmax.h"
#include "gather.h"
#include "totals.h"
#include "heads.h"

template <class T> T* managed(int count) {
    T* data;
    cudaMallocManaged(&data, count * sizeof(T));
    return data;
}

int main() {
    float *x = managed<float>(3 * 5003), *y = managed<float>(3 * 41);
    int64_t* picks = managed<int64_t>(3);
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    for (int at = 0; at < 3 * 5003; ++at) x[at] = at % 7 * 0.5f;
    if (softmax(x, y, 3, 41, stream) || cudaDeviceSynchronize()) return puts(softmax_error()), 1;
    for (int at = 0; at < 3 * 41; ++at) printf("%.9g ", y[at]);
    picks[0] = 4, picks[1] = -1;
    if (gather(2.0, x, picks, y, 41, 2, nullptr) || cudaDeviceSynchronize()) return puts(gather_error()), 2;
    printf("\\n%g %g\\n", y[0], y[1]);
    picks[1] = 41;
    printf("%d ", gather(2.0, x, picks, y, 41, 2, stream));
    puts(gather_error());
    if (totals(x, y, picks, stream) || cudaDeviceSynchronize()) return puts(totals_error()), 3;
    printf("%.9g %.9g %.9g\\n", y[0], y[1], y[2]);
    int32_t* starts = managed<int32_t>(2);
    double *from = managed<double>(9), *to = managed<double>(2);
    starts[0] = 1, starts[1] = 8, from[1] = 5, from[8] = 7;
    if (heads(starts, from, to, 2, 9, stream) || cudaDeviceSynchronize()) return puts(heads_error()), 4;
    printf("%g %g ", to[0], to[1]);
    printf("%d\\n", heads(starts, from, to, 2, 8, stream));
}
"""


def last_block_totals():
    return forms.row_reduction((3, 5003), "float32", threads=64, pieces=5)


@needs_nvcc
def test_cuda_builds_with_nvcc_alone(tmp_path):
    graph = forms.softmax((3, 3001), "float16", threads=64, cluster=4)
    shell(sdflow.export(graph, tmp_path / "f.cu").command, tmp_path)
    assert " T softmax\n" in shell("nm f.o", tmp_path)


@needs_nvcc
@pytest.mark.gpu
def test_cuda_runs(tmp_path):
    command = export_both(tmp_path, ".cu")[0].command
    sdflow.export(last_block_totals(), tmp_path / "totals.cu", name="totals")
    sdflow.export(segment_starts(), tmp_path / "heads.cu", optimize=True)
    (tmp_path / "main.cu").write_text(DEVICE_MAIN)
    shell(command.replace("-c ", "-o main main.cu gather.cu totals.cu heads.cu "), tmp_path)
    *first, totals, heads = shell("./main", tmp_path).splitlines()
    check_printed("\n".join(first))
    assert list(map(float, totals.split())) == list((np.arange(3 * 5003) % 7 * 0.5).reshape(3, -1).sum(axis=1))
    assert heads == f"5 7 {BAD_ARGUMENT}"
