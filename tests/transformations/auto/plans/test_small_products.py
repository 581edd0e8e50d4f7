"""The plan for a stack of tiny matrix products."""

import numpy as np

import sdflow
from sdflow.ir import Device, Map, assignments_in
from sdflow.transformations import Specialize, optimize


def test_the_lanes_of_small_products_lie_along_the_rows_of_the_result():
    a = np.ones((300, 6, 6), np.float32)
    graph = sdflow.program(lambda a, b: a @ b).to_graph(a, a.copy())
    Specialize(dict(graph.hints)).apply(graph)
    (lanes,) = (node for node in optimize(graph, "cpu", Device(vector_bytes=64)).all(Map) if node.schedule == "vector")
    (written,) = (step.target for step in assignments_in(lanes) if step.target.name in graph.result_tensors)
    assert str(written.indices[-1]) in lanes.indices
