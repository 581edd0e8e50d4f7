import random
from pathlib import Path
from xml.etree import ElementTree

import pygraphviz
import pytest

import sdflow
from benchmarks.large_graph import large_graph
from sdflow import ir
from sdflow.errors import SdflowError
from sdflow.files.pictures import draw, notebook_svg, picture
from sdflow.files.pictures.scene import Shape, Wire, lay_out
from sdflow.files.pictures.style import THEMES
from tests.files.graphs import GRAPHS, control_flow, nested_row_max, scheduled_argmax
from tests.files.tidiness import assert_tidy

each_graph = pytest.mark.parametrize("make", GRAPHS.values(), ids=GRAPHS)
MAGIC = {"svg": b"<svg", "png": b"\x89PNG", "pdf": b"%PDF", "dot": b"digraph"}


def words(graph):
    return [text.text for text in ElementTree.fromstring(picture(graph)).iter("{http://www.w3.org/2000/svg}text")]


@pytest.mark.parametrize("suffix", MAGIC)
def test_each_format_is_written(suffix, tmp_path):
    draw(control_flow(), tmp_path / f"g.{suffix}", theme="dark")
    assert (tmp_path / f"g.{suffix}").read_bytes().startswith(MAGIC[suffix])


def test_another_format_is_refused(tmp_path):
    with pytest.raises(SdflowError, match="svg, png, pdf, dot"):
        draw(nested_row_max(), tmp_path / "g.bmp")


@each_graph
def test_nothing_overlaps_or_is_clipped(make):
    assert_tidy(lay_out(make()))
    assert pygraphviz.AGraph(string=picture(make(), "dot").decode()).draw(format="plain", prog="dot")


@pytest.mark.parametrize("nodes", [60, 1500], ids=["by Graphviz", "by sweeps"])
def test_large_scopes_are_tidy(nodes):
    assert_tidy(lay_out(large_graph(nodes), propagate=lambda edge: None))


@pytest.mark.parametrize("seed", range(8))
def test_tangles_of_states_are_tidy(seed):
    rng = random.Random(seed)
    states = [ir.State(label="s" * rng.randrange(40)) for _ in range(9)]
    jumps = [ir.Transition(*rng.choices(states, k=2), ir.const(True)) for _ in range(3 + 2 * seed)]
    assert_tidy(lay_out(ir.Graph(body=ir.StateGraph(tuple(states), tuple(jumps)))))


def test_edges_run_through_the_bars_of_maps():
    parts = lay_out(nested_row_max()).parts
    port = next(part for part in parts if isinstance(part, Shape) and part.form == "entry")
    outer, inner = (part for part in parts if isinstance(part, Wire) and part.link.tensor == "x")
    assert outer.x + outer.route.curve[-1][0] == pytest.approx(port.x + port.width / 2)
    assert inner.x + inner.route.curve[0][0] == pytest.approx(port.x + port.width / 2)
    assert (outer.link.label, inner.link.label) == (("x[0:M, 0:N]",), ("x[i, 0:N]",))


def test_schedules_storage_and_wcr_are_told_apart():
    assert {"gpu_block", "gpu_thread", "best (argmax)", "float32[M, N] · gpu_global"} <= set(words(scheduled_argmax()))
    for theme in THEMES.values():
        assert len({theme.tones[kind] for kind in (*ir.Schedule, *ir.Storage, "wcr")}) == 14


def test_a_collapsed_map_hides_its_body():
    graph = nested_row_max()
    shown = {part.id for part in lay_out(graph, [graph.all(ir.Map)[0].id]).parts}
    assert graph.all(ir.Map)[0].id in shown and graph.all(ir.Reduce)[0].id not in shown


@pytest.mark.parametrize("label", ['</text><script>"&lt;', '<b>x</b>\\N" ]; evil [', "\\", "a\x00\ud800 行"])
def test_labels_stay_text(label):
    graph = nested_row_max()
    nodes = len(pygraphviz.AGraph(string=picture(graph, "dot").decode()))
    graph.all(ir.Reduce)[0].label = label
    assert label.replace("\x00\ud800", "  ") in words(graph)
    assert len(pygraphviz.AGraph(string=picture(graph, "dot").decode())) == nodes
    assert picture(graph, "png").startswith(MAGIC["png"])


def test_a_graph_shows_itself_in_a_notebook():
    assert notebook_svg(nested_row_max()) == picture(nested_row_max()).decode()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_graphs_from_dace_are_tidy():
    paths = sorted((Path(__file__).parents[1] / "frontend" / "dace" / "files").glob("*.sdfg*"))[::4]
    assert len(paths) > 10
    for path in paths:
        assert_tidy(lay_out(sdflow.load(path)))
