import copy
import gzip
import json
import os
import random
import re
from pathlib import Path

import jsonschema
import numpy as np
import pytest

import sdflow
from sdflow import ir
from sdflow.api.files import load, save
from sdflow.codegen import emit
from sdflow.errors import Location, SdflowError
from sdflow.files import FileError, UnknownNode, dumps, loads, spec
from sdflow.files.schema import json_schema
from sdflow.transformations.auto.pipeline import fill_defaults, optimize
from tests.files.graphs import (
    FIXTURES,
    FLOAT32,
    GRAPHS,
    control_flow,
    extreme_numbers,
    nested_row_max,
    scheduled_argmax,
)

each_graph = pytest.mark.parametrize("make", GRAPHS.values(), ids=GRAPHS)


def contents(graph):
    """Every property of every element, with elements as their ids."""

    def flat(value):
        return tuple(map(flat, value)) if type(value) is tuple else value.id if isinstance(value, ir.Element) else value

    return [(type(e), {name: flat(value) for name, value in e.properties().items()}) for e in graph.walk()]


@each_graph
@pytest.mark.parametrize("name", ["g.sdflow", "g.sdflow.gz"])
def test_everything_survives_and_the_bytes_repeat(make, name, tmp_path):
    graph, path = make(), tmp_path / name
    save(graph, path)
    first, loaded = path.read_bytes(), load(path)
    save(loaded, path)
    assert contents(loaded) == contents(graph)
    assert path.read_bytes() == first
    assert first.startswith(b"\x1f\x8b") == name.endswith(".gz")
    assert not loaded.journal.done


@each_graph
def test_files_fit_the_schema(make):
    jsonschema.validate(json.loads(dumps(make())), json_schema())


def test_the_published_schema_is_current():
    published = Path(__file__).parents[2] / "docs" / "sdflow.schema.json"
    assert json.loads(published.read_text()) == json_schema(), f"python -m sdflow.files.schema > {published}"


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.sdflow*")), ids=lambda path: path.name)
def test_files_of_format_1_open(path):
    assert ir.text(load(path)) == ir.text(GRAPHS[path.name.partition(".")[0]]())


@each_graph
def test_reformatting_changes_nothing(make, tmp_path):
    text = dumps(make())
    as_doubles = json.loads(text, parse_int=lambda digits: int(float(digits)))
    variants = ["\ufeff" + text, text.replace("\n", "\r\n"), json.dumps(as_doubles, sort_keys=True, indent=4)]
    for variant in variants:
        (tmp_path / "g.sdflow").write_bytes(variant.encode())
        assert dumps(load(tmp_path / "g.sdflow")) == text


def test_extreme_numbers_keep_their_bits():
    def bits(graph):
        return [np.array(t.expression.value, t.expression.dtype).tobytes() for t in graph.all(ir.Tasklet)]

    graph = extreme_numbers()
    graph.all(ir.Tasklet)[0].expression = ir.const(-np.nan)
    graph.symbols = {"N": ir.Symbol(2**63 - 1)}
    loaded = loads(dumps(graph))
    assert bits(loaded) == bits(graph)
    assert loaded.hints == {"N": 2**63 - 1}


def test_a_small_change_is_a_small_diff():
    graph = scheduled_argmax()
    before = dumps(graph).splitlines()
    graph.all(ir.Map)[1].schedule = ir.Schedule.GPU_WARP
    assert sum(old != new for old, new in zip(before, dumps(graph).splitlines(), strict=True)) == 1


def test_paths_are_left_out():
    graph = nested_row_max()
    graph.location, graph.sources = Location("/home/ada/rows.py", 1), {"C:\\ada\\rows.py": "pass"}
    assert "ada" not in dumps(graph)


def test_any_text_survives(tmp_path):
    graph = nested_row_max()
    graph.label = graph.name = '"\\\n\x00\u2028\ud800 é */ $(x)'
    save(graph, tmp_path / "g.sdflow")
    assert load(tmp_path / "g.sdflow").name == graph.name


def test_a_node_of_an_unknown_plug_in_is_kept():
    text = dumps(nested_row_max()).replace('"Reduce"', '"Wavelet"')
    graph = loads(text)
    (node,) = graph.all(UnknownNode)
    assert json.loads(dumps(graph.copy())) == json.loads(text)
    assert (node.INPUTS, node.OUTPUTS) == (("x",), ("out",))
    jsonschema.validate(json.loads(text), json_schema())
    sdflow.validate(graph)
    for target in ("cpu", "emulator"):
        with pytest.raises(SdflowError, match=r"Wavelet.*plug-in"):
            sdflow.compile(graph, target)


def code_of(graph, target):
    sdflow.validate(graph)
    module = emit(fill_defaults(graph, target))
    return module.device_source + module.host_source


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("make", [nested_row_max, control_flow, extreme_numbers])
def test_the_loaded_graph_generates_the_same_code(make, target):
    graph = make()
    optimize(graph, target)
    assert code_of(loads(dumps(graph)), target) == code_of(graph, target)


@pytest.mark.parametrize(
    ("make", "target"), [(control_flow, "cpu"), (nested_row_max, "cuda"), (scheduled_argmax, "cuda")]
)
def test_no_text_of_a_file_becomes_code(make, target):
    text, emitted = dumps(make()), 0
    for word in sorted(set(re.findall(r': \[?("(?:[^"\\]|\\.)*")', text))):
        try:
            code = code_of(
                loads(re.sub(re.escape(word) + "(?!:)", lambda _: json.dumps('*/"\n#error @\\'), text)), target
            )
        except SdflowError:
            continue
        emitted += 1
        assert "@" not in re.sub(r'//.*[^\\\n]\n|"(?:[^"\\\n]|\\.)*"', "", code), word
    assert emitted


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', r"format 2.*\n.*Upgrade"),
        ('"format": "sdflow"', '"format": "other"', "not an sdflow graph"),
        ('"version": 1,', '"version": 1', r"g.sdflow:4:2: This is not valid JSON"),
        ('"hint": 6', '"hint": NaN', "strict JSON"),
        ('"hint": 6', '"hint": 6, "hint": 7', "two members named 'hint'"),
        ('"hint": 6', '"hint": "six"', r"graph.symbols\[0\].hint: Expected an integer"),
        ('"0:M"', "\"0:__import__('os')\"", r"nodes\[1\].params\[0\].range: .* is not an integer expression"),
        ('"0:M"', '"0:M * 4294967296 * 4294967296 * 2"', "64-bit integers"),
        ('"maximum"]', '"system"]', r"combiner.combine: The instruction 'system'"),
        ('"dtype": "float32"', '"dtype": "object"', r"tensors\[0\].dtype: 'object' is not a supported dtype"),
        ('"source": 4', '"source": 999', r"source of the Edge with id \d+ is 999"),
        ('"id": 4', '"id": 3', "Two elements have the id 3"),
        ('"type": "State",', '"type": "Tasklet",', "Expected a Block"),
        ('"axes"', '"axis"', "Reduce has no 'axis'"),
    ],
)
def test_damage_is_named_with_its_place(old, new, message):
    text = dumps(nested_row_max())
    assert old in text
    with pytest.raises(FileError, match=message):
        loads(text.replace(old, new, 1), "g.sdflow")


@each_graph
def test_random_damage_is_refused_or_loads(make):
    def places(data):
        for key in list(data) if isinstance(data, dict) else range(len(data)):
            yield data, key
            if isinstance(data[key], dict | list):
                yield from places(data[key])

    rng, document = random.Random(0), json.loads(dumps(make()))
    for _ in range(60):
        damaged = copy.deepcopy(document)
        holder, key = rng.choice(list(places(damaged)))
        holder[key] = rng.choice([None, -1, 3, 10**30, 0.5, "", "(", "Map", [], [[]], {}, {"type": "State"}, True])
        try:
            text = dumps(loads(json.dumps(damaged)))
        except FileError:
            continue
        assert dumps(loads(text)) == text


def test_limits_hold_for_reading_and_writing(tmp_path, monkeypatch):
    graph, path = scheduled_argmax(), tmp_path / "g.sdflow"
    save(graph, path)
    for limit, value in (("MAX_BYTES", 1000), ("MAX_ELEMENTS", 10), ("MAX_BRACKETS", 10), ("MAX_NESTING", 2)):
        with monkeypatch.context() as patch:
            patch.setattr(spec, limit, value)
            with pytest.raises(FileError, match="limit"):
                load(path)
            with pytest.raises(SdflowError, match="limit"):
                save(graph, path)


@pytest.mark.parametrize("shape", [["M"] * 20_000, [f"M + N // {k}" for k in range(2, 42)]], ids=["long", "of sums"])
def test_a_shape_without_end_is_invalid(shape):
    graph = loads(dumps(nested_row_max()).replace('["M", "N"]', json.dumps(shape), 1))
    with pytest.raises(sdflow.InvalidGraph, match="more than 64 dimensions"):
        sdflow.validate(graph)


def test_the_deepest_graph_allowed_loads():
    tree = ir.Port("in0", FLOAT32)
    for _ in range(399):
        tree = -tree
    node = ir.Tasklet(tree)
    for _ in range(spec.MAX_NESTING):
        node = ir.Map(body=ir.StateGraph((ir.State((node,)),)))
    text = dumps(ir.Graph(body=ir.StateGraph((ir.State((node,)),))))
    assert dumps(loads(text)) == text


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gzip.compress(bytes(1 << 20)) * 100, "limit of 64 MiB"),
        (gzip.compress(b"{}" * 100)[:-9], "compressed data is damaged"),
        (gzip.compress(b"[]," * 100_000) * 50, "limit of 4,000,000 lists"),
        (b"[" * 100_000, "nesting"),
        (b"\x89PNG", "not UTF-8"),
        (b"", "not valid JSON"),
    ],
    ids=["swelling", "cut", "crowded", "deep", "binary", "empty"],
)
def test_other_files_are_refused(data, message, tmp_path):
    (tmp_path / "g.sdflow").write_bytes(data)
    with pytest.raises(FileError, match=message):
        load(tmp_path / "g.sdflow")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "g.sdflow"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(FileError, match="No space left"):
        save(nested_row_max(), path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("g.sdflow", "old")]


def test_saving_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real.sdflow", tmp_path / "link.sdflow"
    real.touch(0o640)
    link.symlink_to(real)
    save(nested_row_max(), link)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert load(real).name == "row_max"


def test_a_file_holds_only_the_source_that_was_traced():
    def double(x):
        return x * 2

    text = dumps(sdflow.program(double).to_graph(np.ones(3)))
    assert "return x * 2" in text and "/home/ada" not in text and "import" not in text
