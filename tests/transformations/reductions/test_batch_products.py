import numpy as np

import sdflow
from benchmarks.gradient_programs import recurrent_loss
from sdflow.transformations import BatchProducts, Specialize


def test_only_the_product_of_the_inputs_leaves_the_loop():
    rng = np.random.default_rng(0)
    arguments = rng.random((3, 3)), rng.random((2, 3)) - 0.5, rng.random((5, 4, 2))
    graph = sdflow.program(recurrent_loss).to_graph(*arguments)
    Specialize().apply(graph)
    of_state, of_inputs = BatchProducts().sites(graph)
    assert "depend on earlier trips" in BatchProducts().check(graph, of_state).reason
    BatchProducts().apply(graph, of_inputs)
    np.testing.assert_allclose(sdflow.compile(graph, "interpreter")(*arguments), recurrent_loss(*arguments))
