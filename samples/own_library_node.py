"""A library node of your own. Defining the class is all it takes for graphs, files, the editor and every target."""

import tempfile
from pathlib import Path

import numpy as np
import scipy.signal

import sdflow
from sdflow.ir import CRoutine, GraphBuilder, LibraryNode

IN_C = """
int smooth(sdflow_runtime*, const sdflow_view* operands, const void* context) {
    const sdflow_view &x = operands[0], &out = operands[1];
    if (x.strides[1] != 1 || out.strides[1] != 1) return SDFLOW_DECLINED;
    const double keep = *static_cast<const double*>(context);
    for (int64_t row = 0; row < x.shape[0]; ++row) {
        const double* from = (const double*)x.data + row * x.strides[0];
        double *to = (double*)out.data + row * out.strides[0], level = 0;
        for (int64_t k = 0; k < x.shape[1]; ++k) to[k] = level = keep * level + from[k];
    }
    return SDFLOW_OK;
}
"""
IN_CUDA = """
#include "kernel.h"
extern "C" __global__ void smooth(const double* x, double* out, int64_t rows, int64_t length, double keep) {
    const int64_t row = int64_t(blockIdx.x) * 64 + threadIdx.x;
    double level = 0;
    for (int64_t k = 0; row < rows && k < length; ++k)
        out[row * length + k] = level = keep * level + x[row * length + k];
}
"""


class Smooth(LibraryNode):
    """`out[i, k] = keep * out[i, k - 1] + x[i, k]`. Any one of the expansion and `run` would be enough."""

    INPUTS = ("x",)
    MAY_RAISE = False

    keep: float = 0.5

    def shapes(self, operands):
        if operands["x"].ndim != 2 or any(operand.dtype != np.float64 for operand in operands.values()):
            raise ValueError("x and out must be matrices of float64")
        return {"out": operands["x"].shape}

    def expand(self, build, operands):
        x, out = operands["x"], operands["out"]
        with build.map(i=x.shape[0]) as i:
            level = build.register("level", "float64", 0)
            with build.loop(k=x.shape[1]) as k:
                build.assign(level, self.keep * level + x[i, k])
                build.assign(out[i, k], level)

    def run(self, x, out):
        out[...] = scipy.signal.lfilter([1], [1, -self.keep], x)

    def c_routine(self, *dtypes):
        return CRoutine("smooth", IN_C, context=(int(np.float64(self.keep).view(np.int64)),))

    def run_on_gpu(self, gpu, x, out):
        rows, length = x.shape
        arrays = gpu.row_major(x), gpu.row_major_output(out)
        gpu.launch(IN_CUDA, "smooth", -(-rows // 64), 64, *arrays, rows, length, float(self.keep))


def smoothing(keep):
    build = GraphBuilder("smoothing")
    shape = build.symbol("M"), build.symbol("N")
    x, y = build.argument("x", "float64", *shape), build.tensor("y", "float64", *shape)
    build.call(Smooth(keep), x=x, out=y)
    return build.finish(y)


def main(target="cpu"):
    with tempfile.TemporaryDirectory() as folder:
        sdflow.save(smoothing(0.25), path := Path(folder, "smoothing.sdflow"))
        graph = sdflow.load(path)
    print(graph)
    x = np.random.default_rng(0).random((70, 9))
    np.testing.assert_allclose(sdflow.compile(graph, target=target)(x), scipy.signal.lfilter([1], [1, -0.25], x))


if __name__ == "__main__":
    main()
