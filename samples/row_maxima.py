"""Row maxima, taken to the GPU by hand in two steps: at the top level, and inside a map."""

import numpy as np

import sdflow
from sdflow.transformations import ExpandReduce, GpuOffload

M, N = sdflow.symbol("M"), sdflow.symbol("N")


def row_max(A):
    return A.max(axis=1, initial=0)


def nested_row_max(A):
    result = np.empty(A.shape[0], A.dtype)
    for i in sdflow.map[0 : A.shape[0]]:
        result[i] = A[i].max(initial=0)
    return result


def declared_row_max(A: sdflow.float32[M, N]):
    return sdflow.reduce(lambda a, b: max(a, b), A, axis=1, initial=0)


def declared_nested_row_max(A: sdflow.float32[M, N]):
    result = np.ndarray([M], dtype=np.float32)
    for i in sdflow.map[0:M]:
        result[i] = sdflow.reduce(lambda a, b: max(a, b), A[i, :], axis=0, initial=0)
    return result


def main(target="emulator"):
    A = np.random.default_rng(0).standard_normal((300, 300), np.float32)
    for function in (declared_row_max, declared_nested_row_max):
        graph = sdflow.program(function).to_graph()
        GpuOffload().apply(graph)
        ExpandReduce().apply_everywhere(graph)
        compiled = sdflow.compile(graph, target=target)
        print(graph, end="\n\n")
        np.testing.assert_array_equal(compiled(A=A, M=300, N=300), A.max(axis=1, initial=0))


if __name__ == "__main__":
    main()
