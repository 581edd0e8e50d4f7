import pytest

import sdflow
from sdflow.api.compile import uses_gpu
from sdflow.files import dumps, loads
from sdflow.transformations import optimize
from tests.frontend.dace.recorded import FILES, assert_as_recorded, load
from tests.support import CUDA, GPU_TARGETS

ON_GPU = [name for name in FILES if "gpu." in name]
# Each native run is a build, so the CPU and the emulator get a part. The interpreter and a real GPU get them all.
BUILT = [name for name in FILES if name not in ON_GPU][::5]


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_an_ordinary_graph_that_gives_what_was_recorded(name):
    graph = load(name)
    sdflow.validate(graph)
    assert not graph.history
    assert dumps(loads(dumps(graph))) == dumps(graph) == dumps(load(name))
    assert_as_recorded(graph, "interpreter", name)


@pytest.mark.parametrize("name", BUILT)
def test_on_the_cpu(name):
    assert_as_recorded(load(name), "cpu", name)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("name", ON_GPU)
def test_a_gpu_variant_runs_as_it_stands(name, target):
    assert_as_recorded(load(name), target, name)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("name", FILES)
def test_optimize_takes_a_file_to_either_target(name, target):
    graph = optimize(load(name), target)
    assert target == "cuda" or not uses_gpu(graph)
    assert_as_recorded(graph, "interpreter", name)


@pytest.mark.parametrize("target", [CUDA])
@pytest.mark.parametrize("name", FILES)
def test_optimized_on_a_gpu(name, target):
    assert_as_recorded(optimize(load(name), target), target, name)
