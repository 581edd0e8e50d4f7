"""Jobs that read a graph: its problems, its code, its traffic, and searches in it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from sdflow import ir
from sdflow.analysis import cost_of, problems, validate
from sdflow.analysis.advice import Advice
from sdflow.analysis.kernel_names import outermost_nodes
from sdflow.analysis.traffic import Traffic, traffic_of, typical
from sdflow.api.advice import advice_on
from sdflow.api.compile import uses_gpu
from sdflow.api.explain import explain
from sdflow.codegen import emit
from sdflow.errors import Refusal, SdflowError
from sdflow.files.pictures.captions import names_in
from sdflow.gui.model.timeline import state_key
from sdflow.gui.work import assembly
from sdflow.gui.work.sizes import chosen_sizes
from sdflow.gui.work.snapshots import shared_graph
from sdflow.lowering import lower
from sdflow.runtime.cpu.host import host_device
from sdflow.runtime.gpu.cubins import cubin_of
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


def find_advice(text: str, sizes: Mapping[str, int]) -> Iterator[Advice]:
    graph = shared_graph(text)
    yield from advice_on(graph, _likely_sizes(graph, sizes))


def identify(text: str) -> str:
    return state_key(shared_graph(text))


def target_for(graph: ir.Graph, target: str) -> str:
    return target or ("cuda" if uses_gpu(graph) else "cpu")


def generate(text: str, target: str) -> Listing:
    return generated_listing(shared_graph(text), target)


def generated_listing(original: ir.Graph, target: str) -> Listing:
    graph = _filled(original, target)
    module, owner = emit(graph), owners_in(original, graph)
    lines = (*module.device_lines, *(0,) * bool(module.device_source), *module.host_lines)
    source = "\n".join(filter(None, (module.device_source, module.host_source)))
    return Listing(source, tuple(owner.get(number, 0) for number in lines), "cuda" if module.device_source else "cpp")


def machine_code(text: str, language: Literal["ptx", "sass"]) -> Listing:
    """Each instruction belongs to the element behind its line of CUDA."""
    graph = _filled(shared_graph(text), "cuda")
    module, owner = emit(graph), owners_in(shared_graph(text), graph)
    if not module.kernels:
        raise SdflowError("This graph launches no kernel of its own.")
    cubin = cubin_of(module.device_source, graph.device)
    lines = assembly.ptx_lines(cubin) if language == "ptx" else assembly.sass_lines(cubin)
    elements = (0, *module.device_lines)
    owners = tuple(owner.get(elements[number], 0) if number < len(elements) else 0 for _, number in lines)
    return Listing("\n".join(line for line, _ in lines), owners, "ptx")


def _filled(original: ir.Graph, target: str) -> ir.Graph:
    if problems(original):
        raise SdflowError("The code appears when the graph has no problems.")
    graph, target = original.copy(), target_for(original, target)
    if target == "cpu" and uses_gpu(graph):
        raise SdflowError("This graph is scheduled for a GPU.", remedy="Choose CUDA.")
    if graph.device == ir.Device():
        graph.device = host_device()
    fill_defaults(graph, target)
    validate(graph)
    return graph


def graph_text(text: str) -> Listing:
    return Listing(str(shared_graph(text)), (), "python")


def lowered_text(text: str) -> Listing:
    """With all that is decided for the code: accumulators, barriers, wide accesses."""
    return Listing(str(lower(_filled(shared_graph(text), ""))), (), "python")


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


def traffic(text: str, sizes: Mapping[str, int], of_edges: bool) -> tuple[dict[int, int], dict[int, Traffic]]:
    """The bytes on each edge for one run of the node at it, and the work of each kernel, if the sizes decide them."""
    graph, on_edges = shared_graph(text).copy(), {}
    graph.set_hints(_likely_sizes(shared_graph(text), sizes))
    for edge in graph.all(ir.Edge) if of_edges else ():
        with contextlib.suppress(Exception):  # the edges of an unfinished part have no cost yet
            if edge.memlet.tensor and (count := typical(cost_of(edge).bytes, edge)) is not None:
                on_edges[edge.id] = count
    kernels = () if problems(shared_graph(text)) else outermost_nodes(graph)
    return on_edges, {node.id: traffic_of(node) for node in kernels}


def _likely_sizes(graph: ir.Graph, given: Mapping[str, int]) -> dict[str, int]:
    try:
        return chosen_sizes(graph, given)
    except SdflowError:
        return {**graph.hints, **given}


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
            name = names_in(graph).get(element.id, "")
            words = f"{title} {name} {element.label} {type(element).__name__} #{element.id} {place}"
            entries.append((element, title, words.lower()))
    return entries
