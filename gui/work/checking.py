"""Jobs that read a graph: its problems, its code, its traffic, and searches in it."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

from sdflow import ir
from sdflow.analysis import cost_of, problems, validate, value_at
from sdflow.api.compile import uses_gpu
from sdflow.api.explain import explain
from sdflow.codegen import emit
from sdflow.errors import Refusal, SdflowError
from sdflow.gui.work.sizes import chosen_sizes
from sdflow.gui.work.snapshots import shared_graph
from sdflow.runtime.cpu.host import host_device
from sdflow.transformations.auto.pipeline import fill_defaults

MOST_LISTED = 300


class Listing(NamedTuple):
    """Generated code. `owners` has the id of the element behind each line, or 0."""

    text: str
    owners: tuple[int, ...]
    language: str


class Hit(NamedTuple):
    id: int
    text: str
    kind: str


def find_problems(text: str) -> list[Refusal]:
    return problems(shared_graph(text))


def target_for(graph: ir.Graph, target: str) -> str:
    return target or ("cuda" if uses_gpu(graph) else "cpu")


def generate(text: str, target: str) -> Listing:
    original = shared_graph(text)
    if problems(original):
        raise SdflowError("The code appears when the graph has no problems.")
    graph, target = original.copy(), target_for(original, target)
    if target == "cpu" and uses_gpu(graph):
        raise SdflowError("This graph is scheduled for a GPU.", remedy="Choose CUDA.")
    if graph.device == ir.Device():
        graph.device = host_device()
    fill_defaults(graph, target)
    validate(graph)
    module = emit(graph)
    owner = owners_in(original, graph)
    lines = (*module.device_lines, *(0,) * bool(module.device_source), *module.host_lines)
    source = "\n".join(filter(None, (module.device_source, module.host_source)))
    return Listing(source, tuple(owner.get(number, 0) for number in lines), "cuda" if module.device_source else "cpp")


def graph_text(text: str) -> Listing:
    return Listing(str(shared_graph(text)), (), "python")


def report(text: str) -> Listing:
    return Listing(str(explain(shared_graph(text))), (), "text")


def owners_in(original: ir.Graph, filled: ir.Graph) -> dict[int, int]:
    """For each element of a graph whose defaults were filled in, the id of what it came from."""
    sites = {made: record.site for record in filled.history[len(original.history) :] for made in record.created}
    owners: dict[int, int] = {}
    for element in filled.walk():
        origin = element.id
        while not original.find(origin) and isinstance(sites.get(origin), int) and sites[origin] < origin:
            origin = sites[origin]
        owners[element.id] = origin if original.find(origin) else owners[element.parent.id if element.parent else 0]
    return owners


def traffic(text: str, sizes: Mapping[str, int]) -> dict[int, int]:
    """The bytes on each edge for one run of the node at it, where the sizes decide them."""
    graph, found = shared_graph(text), {}
    try:
        sizes = chosen_sizes(graph, sizes)
    except SdflowError:
        sizes = {**graph.hints, **sizes}
    for edge in graph.all(ir.Edge):
        with contextlib.suppress(Exception):  # the edges of an unfinished part have no cost yet
            if edge.memlet.tensor and (count := value_at(cost_of(edge).bytes, sizes)) is not None:
                found[edge.id] = count
    return found


def search(text: str, query: str) -> list[Hit]:
    """The elements whose text holds each word of the query. Whole names come first."""
    words, hits = query.lower().split(), []
    for element, title, searched in _index(shared_graph(text)):
        if all(word in searched for word in words):
            hits.append(Hit(element.id, title, type(element).__name__))
    hits.sort(key=lambda hit: (hit.text.lower() not in words, hit.kind == "Edge"))
    return hits[:MOST_LISTED]


@ir.cached_on_contents
def _index(graph: ir.Graph) -> list[tuple[ir.Element, str, str]]:
    entries = []
    for element in graph.body.walk():
        if not isinstance(element, ir.StateGraph) and (title := ir.title(element)):
            place = f"{element.location} {element.location.text}" if element.location else ""
            words = f"{title} {element.label} {type(element).__name__} #{element.id} {place}"
            entries.append((element, title, words.lower()))
    return entries
