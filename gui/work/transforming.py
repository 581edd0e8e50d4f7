"""Jobs that find, try and apply transformations, and that walk a history."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, islice, product
from typing import Any, Literal, NamedTuple, TypeAlias

from sdflow import ir
from sdflow.analysis import validate
from sdflow.analysis.advice import Mend
from sdflow.api.advice import follow
from sdflow.errors import Refusal, Refused, SdflowError
from sdflow.files import dumps
from sdflow.files.pictures.captions import kernels_to_fold
from sdflow.gui.model import schedule
from sdflow.gui.model.revision import Revision
from sdflow.gui.model.sweeps import choices
from sdflow.gui.model.timeline import (
    before_the_optimiser,
    graph_at,
    has_edits_by_hand,
    is_edited_after,
    recording,
    unchecked,
)
from sdflow.gui.work.charting import Chart, chart_of
from sdflow.gui.work.checking import generated_listing
from sdflow.gui.work.snapshots import shared_graph
from sdflow.runtime.cpu.host import host_device
from sdflow.transformations import Recipe, Transformation, catalog, optimize
from sdflow.transformations.core.base import parameter_types
from sdflow.transformations.core.sites import describe_site, elements_of, site_from, site_ids

Change: TypeAlias = Literal["added", "removed", "changed"]

MOST_SITES = 12
"""Of one transformation in one survey. A selection narrows the survey to the sites that hold it."""
_MOST_VARIATIONS = 12
_LARGE_GRAPH = 1500
"""With more nodes, a check that reads the whole graph waits until its step is chosen."""

_EDITED = "# The graph was also edited by hand. Only its transformations are here.\n"


class Offer(NamedTuple):
    """A step at a site, with its default parameters unless only others apply. `site` is as in the history."""

    step: Transformation[Any]
    site: Any
    place: str
    ids: tuple[int, ...]
    refusal: Refusal | None
    is_checked: bool = True

    @property
    def name(self) -> str:
        return type(self.step).__name__


class Comparison(NamedTuple):
    before: Chart
    after: Chart
    changes: dict[int, Change]
    difference: str
    code_difference: str = ""


def survey(text: str, selection: Collection[int]) -> Iterator[list[Offer]]:
    """The offers of each transformation in turn. Those of the whole graph come last, since their checks are slow."""
    graph, later = shared_graph(text), []
    is_large = len(graph.all(ir.Node)) > _LARGE_GRAPH
    names = {element.name for element in map(graph.find, selection) if isinstance(element, ir.Access)}
    for cls in catalog().values():
        sites = [site for site in _sites(cls(), graph) if not selection or _touches(site, selection, names)]
        offers = map(partial(_offer, cls(), graph, is_large), sites[:MOST_SITES])
        if sites == [graph]:
            later.append(offers)
        else:
            yield list(offers)
    yield from map(list, later)


def _offer(step: Transformation[Any], graph: ir.Graph, is_large: bool, site: Any) -> Offer:
    ids = tuple(element.id for element in elements_of(site))
    if is_large and set(ids) <= {graph.id}:
        return Offer(step, site_ids(site), describe_site(site), ids, None, is_checked=False)
    refusal = _checked(step, graph, site)
    others = islice(_variations(step, site), _MOST_VARIATIONS if refusal else 0)
    legal = next((other for other in others if not _checked(other, graph, site)), None)
    return Offer(legal or step, site_ids(site), describe_site(site), ids, None if legal else refusal)


def _variations(step: Transformation[Any], site: Any) -> Iterator[Transformation[Any]]:
    """The step with other values for the parameters that have few, those with the fewest changes first."""
    hints = parameter_types(type(step))
    values = {name: choices(hint) for name, hint in hints.items()}
    if "tensor" in hints and isinstance(site, ir.Nest):
        values["tensor"] = sorted(site.uses.tensors)
    names = sorted(hints, key=lambda name: name == "tensor")  # another tensor is another purpose
    others = {name: _neighbours(values[name], getattr(step, name)) for name in names}
    for count in (1, 2):
        for changed in combinations(names, count):
            for chosen in product(*(others[name] for name in changed)):
                yield replace(step, **dict(zip(changed, chosen, strict=True)))


def _neighbours(values: list[Any], own: Any) -> list[Any]:
    """The other values, nearest first: after registers comes shared memory."""
    at = values.index(own) if own in values else 0
    return sorted((value for value in values if value != own), key=lambda value: abs(values.index(value) - at))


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


def set_by_hand(text: str, step: Transformation[Any], ids: Any) -> Revision:
    """A schedule or a storage from a form. It may be the first of several that are only legal together."""
    graph = shared_graph(text).copy()

    def take(graph: ir.Graph) -> None:
        with recording(graph):
            step.apply(graph, site_from(graph, ids))

    try:
        take(graph)
    except Refused as error:
        return Revision(dumps(unchecked(graph, take)), question=str(error), answer="Set it anyway")
    return Revision(dumps(graph))


def mended(text: str, mend: Mend) -> str:
    graph = shared_graph(text).copy()
    with recording(graph):
        follow(graph, mend)
    return dumps(graph)


def revised(text: str, steps: Sequence[schedule.Step]) -> Revision:
    old = shared_graph(text)
    graph = schedule.revised(old, steps)
    revision = Revision(dumps(graph), schedule.outcome_of(graph))
    if not is_edited_after(old, schedule.unchanged_steps(old, steps)):
        return revision
    question = (
        "The graph was edited by hand after this step, and such edits cannot be replayed. Undo would restore them."
    )
    return revision._replace(question=question, answer="Go on without them")


def preview(text: str, step: Transformation[Any], ids: Any) -> Iterator[Comparison]:
    yield from compare(shared_graph(text), _stepped(text, step, ids))


def optimized(text: str, target: str) -> str:
    """Optimising again starts over, since the source or the target may have changed."""
    validate(shared_graph(text))
    graph = before_the_optimiser(shared_graph(text))
    with recording(graph):
        optimize(graph, target, host_device() if target == "cpu" else None)
    if schedule.steps_of(graph) == schedule.steps_of(shared_graph(text)):
        raise SdflowError("The optimiser found nothing to change.")
    return dumps(graph)


def compare_steps(text: str, first: int, second: int) -> Iterator[Comparison]:
    yield from compare(graph_at(shared_graph(text), first), graph_at(shared_graph(text), second))


def text_at(text: str, count: int) -> str:
    return dumps(graph_at(shared_graph(text), count))


def script(text: str) -> str:
    graph = shared_graph(text)
    return _EDITED * has_edits_by_hand(graph) + Recipe.of(graph).script()


def compare(before: ir.Graph, after: ir.Graph) -> Iterator[Comparison]:
    """First without the code, which takes longer."""
    changes: dict[int, Change] = {e.id: "removed" for e in before.walk() if not after.find(e.id)}
    for element in after.body.walk():
        old = before.find(element.id)
        if old is None or type(old) is not type(element):
            changes[element.id] = "added"
        elif _essence(old) != _essence(element):
            changes[element.id] = "changed"
    marked = [element for graph in (before, after) for element in graph.walk() if element.id in changes]
    changed = {outer.id for element in marked for outer in (element, *element.ancestors())}
    charts = (chart_of(graph, kernels_to_fold(graph) - changed) for graph in (before, after))
    comparison = Comparison(next(charts), next(charts), changes, _difference(str(before), str(after)))
    yield comparison
    yield comparison._replace(code_difference=_difference(_code(before), _code(after)) or "The code is the same.")


def _difference(before: str, after: str) -> str:
    return "\n".join(list(difflib.unified_diff(before.splitlines(), after.splitlines(), lineterm="", n=8))[2:])


def _code(graph: ir.Graph) -> str:
    try:
        return generated_listing(graph, "").text
    except SdflowError as error:
        return f"// {error.cause}"


def _essence(element: ir.Element) -> list[object]:
    """An element's own properties. For an Access node, its tensor's declaration counts too."""
    own = element.properties().items()
    values = [value for name, value in own if name not in element.CHILDREN and not isinstance(value, ir.Element)]
    owner = element.owner_of(element.name) if isinstance(element, ir.Access) else None
    return [*values, owner.tensors[element.name]] if owner and isinstance(element, ir.Access) else values
