import pytest

from sdflow.errors import Refused
from sdflow.ir import Map, Schedule
from sdflow.transformations import GpuOffload, SetSchedule, SetStorage, SplitMap, TileMap, Vectorize, together
from tests.transformations import kernels
from tests.transformations.kernels import assert_refused, keeping_results, top


def test_a_block_does_not_fit_inside_a_thread():
    graph = kernels.normalize()
    GpuOffload().apply(graph)
    assert_refused(SetSchedule("gpu_block"), graph, graph.all(Map)[1], "gpu_thread")


def test_a_kernel_cannot_see_host_memory():
    graph = kernels.scale()
    assert_refused(SetSchedule("gpu_thread"), graph, top(graph), "host")


def test_nothing_coarser_fits_inside_a_vector():
    graph = kernels.normalize()
    _, lanes = Vectorize(4).apply(graph, top(graph))
    assert_refused(SetSchedule("cpu_thread"), graph, lanes.inner_maps()[0], "vector")


def test_together_takes_schedules_in_any_order():
    with keeping_results(kernels.scale()) as graph:
        GpuOffload().apply(graph)
        outer, inner = TileMap((2, 4)).apply(graph)
        with together(graph):
            SetSchedule("gpu_warp").apply(graph, inner)
            SetSchedule("gpu_block").apply(graph, outer)
    assert (outer.schedule, inner.schedule) == (Schedule.GPU_BLOCK, Schedule.GPU_WARP)


def test_together_undoes_every_step_when_it_is_refused():
    graph = kernels.scale()
    GpuOffload().apply(graph)
    before = str(graph), graph.history
    with pytest.raises(Refused), together(graph):
        SetSchedule("gpu_block").apply(graph, SplitMap().apply(graph).inner)
    with pytest.raises(Refused, match="host"), together(graph):
        SetStorage("host").apply(graph, "x")
    assert (str(graph), graph.history) == before
