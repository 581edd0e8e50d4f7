import os

import pytest

import sdflow
from sdflow.api.compile import uses_gpu
from sdflow.files import dumps, loads
from sdflow.transformations import optimize
from tests.frontend.dace.recorded import FILES, assert_as_recorded, load

WITH_UNBOUNDED_BUFFERS = ["floyd.local.sdfgz", "spmv_slices.autogpu.sdfgz"]
ON_GPU = [name for name in FILES if "gpu" in name or "kernel" in name]
ON_CPU = [name for name in FILES if name not in ON_GPU]
PORTABLE = [name for name in FILES if name not in WITH_UNBOUNDED_BUFFERS]
RUN_ON_GPU = [name for name in ON_GPU if name in PORTABLE]


def part_of(names, step, start=0):
    """Builds are slow, so a run takes a part of the files, unless SDFLOW_TEST_ALL is set."""
    return names if os.environ.get("SDFLOW_TEST_ALL") else names[start::step]


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_an_ordinary_graph_that_gives_what_was_recorded(name):
    graph = load(name)
    sdflow.validate(graph)
    assert not graph.history
    assert dumps(loads(dumps(graph))) == dumps(graph)
    assert_as_recorded(graph, "interpreter", name)


@pytest.mark.parametrize("name", part_of(ON_CPU, 16))
def test_on_the_cpu(name):
    assert_as_recorded(load(name), "cpu", name)


@pytest.mark.parametrize("name", part_of(RUN_ON_GPU, 4))
def test_on_the_emulator(name):
    assert_as_recorded(load(name), "emulator", name)


@pytest.mark.gpu
@pytest.mark.parametrize("name", RUN_ON_GPU)
def test_on_a_gpu(name):
    assert_as_recorded(load(name), "cuda", name)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("name", part_of(PORTABLE, 9, 1))
def test_optimize_takes_a_file_to_either_target(name, target):
    graph = optimize(load(name), target)
    assert target == "cuda" or not uses_gpu(graph)
    assert_as_recorded(graph, "interpreter", name)


@pytest.mark.parametrize("name", WITH_UNBOUNDED_BUFFERS)
def test_a_buffer_whose_size_a_map_computes_is_for_the_cpu(name):
    assert_as_recorded(optimize(load(name), "cpu"), "interpreter", name)
    with pytest.raises(sdflow.SdflowError, match="no bound that is known when its kernel is launched"):
        sdflow.compile(optimize(load(name), "cuda"), "emulator")


@pytest.mark.gpu
@pytest.mark.parametrize("name", part_of(PORTABLE, 3))
def test_optimized_on_a_gpu(name):
    assert_as_recorded(optimize(load(name), "cuda"), "cuda", name)
