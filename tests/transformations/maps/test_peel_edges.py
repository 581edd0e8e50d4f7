import numpy as np

import sdflow
from sdflow.ir import GraphBuilder, Map, op, where
from sdflow.symbolic import maximum, minimum
from sdflow.transformations import PeelEdges


def test_the_inside_has_no_clamps_at_any_size():
    build = GraphBuilder("edges")
    n = build.symbol("n")
    x, y = build.argument("x", "float64", n), build.tensor("y", "float64", n)
    with build.map(i=n) as i:
        ahead = x[minimum(maximum(i - 1, 0) + 3, n - 1)]
        build.assign(y[i], where(op("greater_equal", i, 2), x[maximum(i - 2, 0)], 0) + ahead)
    graph = build.finish(y)
    _, inside, _ = PeelEdges().apply(graph, graph.all(Map)[0])
    assert str(inside.body.statements()[0]) == "y[i] = x[i - 2] + x[i + 2]"
    for size in range(8):
        i, data = np.arange(size), np.arange(size) ** 2 + 1.0
        expected = (
            np.where(i >= 2, data[np.maximum(i - 2, 0)], 0) + data[np.minimum(np.maximum(i - 1, 0) + 3, size - 1)]
        )
        np.testing.assert_equal(sdflow.compile(graph, "interpreter")(data), expected)
