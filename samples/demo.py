"""The main job: a NumPy function becomes a graph, is optimised, and runs on the GPU if there is one."""

import timeit

import numpy as np

import sdflow
from sdflow import MissingDependency
from sdflow.runtime.tolerance import mismatch
from sdflow.transformations import Specialize, optimize


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def best_target():
    try:
        sdflow.program(softmax, target="cuda")(np.ones((1, 1)))
    except MissingDependency as error:
        print(f"Running on the CPU. {error}")
        return "cpu"
    return "cuda"


def milliseconds(call):
    return 1e3 * min(timeit.repeat(call, number=1, repeat=7))


def main():
    target = best_target()
    x = np.random.default_rng(0).standard_normal((2048, 4096), np.float32)

    graph = sdflow.program(softmax).to_graph(x)
    print(f"\n---- As written ----\n{graph}")
    Specialize().apply(graph)
    optimize(graph, target=target)
    print(f"\n---- After {len(graph.history)} checked steps, for {target} ----\n{graph}")

    compiled = sdflow.compile(graph, target=target)
    print(f"\nGenerated source: {compiled.source_path}")
    difference = mismatch(compiled(x), softmax(x.astype(np.float64)), x.shape[1])
    print(f"Against NumPy:    {difference or 'the same, to within rounding'}")
    print(f"NumPy:            {milliseconds(lambda: softmax(x)):.2f} ms")
    print(f"sdflow:           {milliseconds(lambda: compiled(x)):.2f} ms")
    if target == "cuda":
        print(f"That includes the copies to and from the GPU. The kernel alone:\n{sdflow.profile(compiled, x)}")
    return 1 if difference else 0


if __name__ == "__main__":
    raise SystemExit(main())
