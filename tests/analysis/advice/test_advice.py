import numpy as np
import pytest

import sdflow
from sdflow import ir
from sdflow.analysis.advice import kernel_advice, value_advice, warp_accesses
from sdflow.analysis.gpu import kernels as kernels_in
from sdflow.analysis.kernel_names import kernel_names
from sdflow.analysis.traffic import traffic_of
from sdflow.api.advice import advice_on, follow
from sdflow.transformations import CollapseMaps, GpuOffload, LoopToMap, TileMap, optimize
from tests.analysis.advice import kernels


def kinds(graph):
    return {advice.kind for kernel in kernels_in(graph) for advice in kernel_advice(kernel)}


@pytest.fixture
def without_nvrtc(monkeypatch):
    monkeypatch.setattr("sdflow.api.advice._usage", lambda graph: {})


FAULTS = {
    "columns": (lambda: kernels.scale(64, by_columns=True), "uncoalesced access", "PermuteMap"),
    "transpose": (lambda: kernels.transpose(64), "uncoalesced access", "CacheLocally"),
    "rows": (lambda: kernels.row_sums(40, 64), "uncoalesced access", "SetSchedule"),
    "banks": (lambda: kernels.transpose(64, pad=0), "bank conflicts", "ChangeLayout"),
    "leader": (lambda: kernels.transpose(64, pad=1, flush=None), "one thread", "SetSchedule"),
}


@pytest.mark.parametrize(("make", "kind", "step"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_found_and_its_mend_removes_it(make, kind, step, without_nvrtc):
    graph = make()
    advice = next(advice_on(graph))
    assert (advice.kind, advice.mends[0][0].transformation) == (kind, step)
    follow(graph, advice.mends[0])
    assert not kinds(graph)
    sdflow.verify(make(), graph, trials=1)


@pytest.mark.parametrize("graph", [kernels.scale(), kernels.transpose(pad=1), kernels.chunks(), kernels.staged(512)])
def test_a_good_kernel_gets_no_advice(graph):
    assert not kinds(graph)


@pytest.mark.parametrize(
    ("graph", "counts"),
    [
        (kernels.scale(), [4, 4]),
        (kernels.scale(by_columns=True), [32, 32]),
        (kernels.chunks(), [16, 16]),
        (kernels.transpose(pad=0), [4, 32, 1, 4]),
        (kernels.transpose(pad=2), [4, 2, 1, 4]),
        (kernels.transpose(pad=1, dtype="float64"), [8, 2, 2, 8]),
    ],
)
def test_sectors_and_wavefronts_for_each_request(graph, counts):
    accesses = warp_accesses(kernels_in(graph)[0])
    assert [access.transactions for access in accesses] == counts
    assert accesses[0].requests * accesses[0].least * 32 == 1024 * 1024 * graph.tensors["x"].dtype.itemsize


def test_low_occupancy_by_shared_memory_and_by_a_small_grid():
    assert kinds(kernels.staged(32768)) == {"low occupancy"}
    assert "low occupancy" in kinds(kernels.row_sums(512, 4096)) - kinds(kernels.row_sums(65536, 4096))


def test_spills_are_taken_from_the_compiler():
    pytest.importorskip("cuda.bindings.nvrtc")
    assert [advice.kind for advice in advice_on(kernels.normalised(96))] == ["spills"]
    assert not list(advice_on(kernels.normalised(8)))


def crept(x):
    scaled = x * np.sqrt(2.0)
    return scaled


def meant(x):
    wide = x.astype(np.float64) * 2
    return wide, (x * 2.0).sum(), x.mean(axis=0), x.var()


def test_float64_is_reported_only_where_it_crept_in():
    x = np.ones((4, 4), np.float32)
    (advice,) = value_advice(sdflow.program(crept).to_graph(x))
    assert advice.kind == "float64" and "np.sqrt(2.0)" in advice.location.text
    assert not value_advice(sdflow.program(crept).to_graph(x.astype(float)))
    assert not value_advice(optimize(sdflow.program(meant).to_graph(x)))


def test_an_unwritten_result():
    build = ir.GraphBuilder()
    assert [a.kind for a in value_advice(build.finish(build.tensor("y", "float32", 3)))] == ["unwritten result"]


def test_tiling_shows_in_the_bytes_of_a_level():
    from samples import tiled_matmul

    arrays = np.zeros((3, 256, 256), np.float32)
    plain = sdflow.program(tiled_matmul.matmul).to_graph(*arrays)
    tiled = traffic_of(kernels_in(tiled_matmul.schedule(plain.copy()))[0]).levels
    LoopToMap().apply_everywhere(plain)
    CollapseMaps().apply(plain, plain.all(ir.Map)[0])
    on_cpu = plain.copy()
    GpuOffload().apply(plain)
    whole, matrix = traffic_of(kernels_in(plain)[0]), 256 * 256 * 4
    assert whole.levels == {"memory": 4 * matrix, "global": 2 * 256 * matrix + 2 * matrix}
    assert whole.operations == 2 * 256**3
    assert (tiled["global"], tiled["shared"]) == (6 * matrix, 4 * matrix + 2 * 256 // 8 * matrix)
    before = traffic_of(on_cpu.all(ir.Map)[0]).levels["L2"]
    TileMap((8, 8)).apply(on_cpu, on_cpu.all(ir.Map)[0])
    assert traffic_of(on_cpu.all(ir.Map)[0]).levels["L2"] == pytest.approx(before / 8, rel=0.05)


def test_kernels_have_the_users_names():
    from samples.programs import SAMPLES

    sample = SAMPLES["transformer_block"]
    graph = optimize(sample.program.to_graph(*sample.inputs(np.random.default_rng(0), 64)))
    names = list(kernel_names(graph).values())
    assert {"layer_norm", "softmax", "gelu", "scores"} <= set(names) and len(set(names)) == len(names)
