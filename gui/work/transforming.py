"""Jobs that find, try and apply transformations, and that walk a history."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

from sdflow import ir
from sdflow.analysis import validate
from sdflow.errors import Refusal, SdflowError
from sdflow.files import dumps
from sdflow.gui.model.timeline import graph_at, has_edits_by_hand, recording
from sdflow.gui.work.charting import Chart, chart_of
from sdflow.gui.work.snapshots import shared_graph
from sdflow.runtime.cpu.host import host_device
from sdflow.transformations import Recipe, Transformation, catalog, optimize
from sdflow.transformations.core.sites import describe_site, elements_of, site_ids

Change: TypeAlias = Literal["added", "removed", "changed"]

MOST_SITES = 12
"""Of one transformation in one survey. A selection narrows the survey to the sites that hold it."""

_EDITED = "# The graph was also edited by hand. Only its transformations are here.\n"


class Offer(NamedTuple):
    """A transformation at a site, with its default parameters. `site` is in the plain form of the history."""

    name: str
    site: Any
    place: str
    ids: tuple[int, ...]
    refusal: Refusal | None


class Comparison(NamedTuple):
    before: Chart
    after: Chart
    changes: dict[int, Change]
    difference: str


def survey(text: str, selection: Collection[int]) -> Iterator[list[Offer]]:
    """The offers of each transformation in turn. Those of the whole graph come last, since their checks are slow."""
    graph, later = shared_graph(text), []
    names = {element.name for element in map(graph.find, selection) if isinstance(element, ir.Access)}
    for cls in catalog().values():
        sites = [site for site in _sites(cls(), graph) if not selection or _touches(site, selection, names)]
        offers = map(partial(_offer, cls(), graph), sites[:MOST_SITES])
        if sites == [graph]:
            later.append(offers)
        else:
            yield list(offers)
    yield from map(list, later)


def _offer(step: Transformation[Any], graph: ir.Graph, site: Any) -> Offer:
    ids = tuple(element.id for element in elements_of(site))
    return Offer(type(step).__name__, site_ids(site), describe_site(site), ids, _checked(step, graph, site))


def _sites(step: Transformation[Any], graph: ir.Graph) -> list[Any]:
    try:
        return list(step.sites(graph))
    except Exception:  # patterns presume well-formed states; the problems list says what is unfinished
        return []


def _touches(site: Any, selection: Collection[int], names: Collection[str]) -> bool:
    if isinstance(site, tuple | list):
        return any(_touches(part, selection, names) for part in site)
    return site.id in selection if isinstance(site, ir.Element) else site in names


def _checked(step: Transformation[Any], graph: ir.Graph, site: Any) -> Refusal | None:
    try:
        return step.check(graph, site)
    except Exception as error:
        return Refusal(f"It could not be checked ({type(error).__name__}: {error}).", remedy="Mend any problems first.")


def _site(step: Transformation[Any], graph: ir.Graph, ids: Any) -> Any:
    site = next((site for site in step.sites(graph) if site_ids(site) == ids), None)
    if site is None:
        raise SdflowError(f"{type(step).__name__} does not match there with these parameters.")
    return site


def verdict(text: str, step: Transformation[Any], ids: Any) -> Refusal | None:
    graph = shared_graph(text)
    return _checked(step, graph, _site(step, graph, ids))


def _stepped(text: str, step: Transformation[Any], ids: Any) -> ir.Graph:
    """With None for `ids`, at every site where it is legal."""
    graph = shared_graph(text).copy()
    with recording(graph):
        if ids is not None:
            step.apply(graph, _site(step, graph, ids))
        elif not step.apply_everywhere(graph):
            raise SdflowError(f"{type(step).__name__} applies nowhere with these parameters.")
    return graph


def applied(text: str, step: Transformation[Any], ids: Any) -> str:
    return dumps(_stepped(text, step, ids))


def preview(text: str, step: Transformation[Any], ids: Any) -> Comparison:
    return compare(shared_graph(text), _stepped(text, step, ids))


def optimized(text: str, target: str) -> str:
    graph = shared_graph(text).copy()
    validate(graph)
    with recording(graph):
        optimize(graph, target, host_device() if target == "cpu" else None)
    if len(graph.history) == len(shared_graph(text).history):
        raise SdflowError("The optimiser found nothing to change.")
    return dumps(graph)


def compare_steps(text: str, first: int, second: int) -> Comparison:
    return compare(graph_at(shared_graph(text), first), graph_at(shared_graph(text), second))


def text_at(text: str, count: int) -> str:
    return dumps(graph_at(shared_graph(text), count))


def script(text: str) -> str:
    graph = shared_graph(text)
    return _EDITED * has_edits_by_hand(graph) + Recipe.of(graph).script()


def compare(before: ir.Graph, after: ir.Graph) -> Comparison:
    changes: dict[int, Change] = {e.id: "removed" for e in before.walk() if not after.find(e.id)}
    for element in after.body.walk():
        old = before.find(element.id)
        if old is None or type(old) is not type(element):
            changes[element.id] = "added"
        elif _essence(old) != _essence(element):
            changes[element.id] = "changed"
    lines = difflib.unified_diff(str(before).splitlines(), str(after).splitlines(), lineterm="", n=8)
    return Comparison(chart_of(before), chart_of(after), changes, "\n".join(list(lines)[2:]))


def _essence(element: ir.Element) -> list[object]:
    """An element's own properties. For an Access node, its tensor's declaration counts too."""
    own = element.properties().items()
    values = [value for name, value in own if name not in element.CHILDREN and not isinstance(value, ir.Element)]
    owner = element.owner_of(element.name) if isinstance(element, ir.Access) else None
    return [*values, owner.tensors[element.name]] if owner and isinstance(element, ir.Access) else values
