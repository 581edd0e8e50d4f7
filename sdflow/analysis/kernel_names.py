"""Names for kernels, in the user's own words. Pictures, profiles, advice and generated code all use these."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from sdflow.analysis.schedules import on_gpu
from sdflow.ir import Element, Graph, LibraryNode, Map, State, Tasklet, cached_on_graph
from sdflow.ir.sources import function_of

_ASSIGNED = re.compile(r"\s*([A-Za-z_]\w*)(?:\[[^=]*\]|(?:\s*,\s*\w+)*)\s*[-+*/@|&]?=(?!=)")
_MOST_WORDS = 2


def outermost_nodes(element: Element) -> Iterator[Map | LibraryNode]:
    """The kernels and library calls. A map on the host that only launches kernels is opened."""
    launches = isinstance(element, Map) and not on_gpu(element) and any(map(on_gpu, element.all(Map)))
    if isinstance(element, Map | LibraryNode) and not launches:
        yield element
    else:
        for child in element.nodes if isinstance(element, State) else element.children():
            yield from outermost_nodes(child)


@cached_on_graph
def kernel_names(graph: Graph) -> Mapping[int, str]:
    """By id: the helper functions that a kernel's statements come from, or else the variables that they assign."""
    names, seen = dict[int, str](), Counter[str]()
    for node in outermost_nodes(graph):
        name = "_".join(_words(node, graph)[-_MOST_WORDS:])
        while seen[name]:
            seen[name] += 1
            name = f"{name}_{seen[name]}"
        seen[name] += 1
        names[node.id] = name
    return names


def _words(node: Map | LibraryNode, graph: Graph) -> list[str]:
    statements = [part for part in node.walk() if isinstance(part, Tasklet | LibraryNode)]
    functions = [name for name in dict.fromkeys(map(function_of, statements)) if name]
    helpers = [name for name in functions if name != function_of(graph)]
    lines = dict.fromkeys(place.text for part in statements if (place := part.nearest_location))
    variables = [match[1] for line in lines if (match := _ASSIGNED.match(line))]
    if isinstance(node, LibraryNode):
        return helpers or variables or [type(node).__name__.lower(), *_arguments_of(node, graph)[-1:]]
    written = sorted(node.uses.changes)
    kept = [name for name in variables if name in written]
    returns = any(line.lstrip().startswith("return") for line in lines)
    return helpers or kept[-1:] or functions[:1] * returns or variables[-1:] or written[:1] or [graph.name]


def _arguments_of(node: LibraryNode, graph: Graph) -> list[str]:
    edges = node.parent.edges_into(node) if isinstance(node.parent, State) else ()
    return [edge.memlet.name for edge in edges if edge.memlet.tensor in graph.arguments]
