"""What every transformation shares: sites, checks, atomic application and the history."""

from __future__ import annotations

import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from importlib.metadata import entry_points
from typing import Any, Generic, TypeVar

from sdflow.errors import Refusal, Refused, SdflowError
from sdflow.ir import Element, Graph, Record, reconnect, title
from sdflow.ir.plain import to_plain

Site = TypeVar("Site")

_CLASSES: dict[str, type[Transformation[Any]]] = {}


@dataclass(frozen=True)
class Transformation(ABC, Generic[Site]):
    """A rewrite that says where it could apply, and why it may not.

    A subclass is a frozen dataclass whose fields are its parameters, all with defaults.
    A site is an element, a name, or a tuple (best a NamedTuple) of those.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _CLASSES[cls.__name__] = cls

    @abstractmethod
    def sites(self, graph: Graph) -> Iterable[Site]:
        """Every place of the right structure, legal or not."""

    @abstractmethod
    def check(self, graph: Graph, site: Site) -> Refusal | None:
        """Why rewriting at this site could change the results, if it could."""

    @abstractmethod
    def rewrite(self, graph: Graph, site: Site) -> Any:
        """Change the graph, and return the elements that took the site's place. Call `apply`, not this."""

    def apply(self, graph: Graph, site: Site | None = None) -> Any:
        """Rewrite in place and record the step, or raise Refused and change nothing.

        The site may be left out where there is just one, or just one that is legal.
        """
        if site is None:
            site = self._only_site(graph)
        refusal = _stale(graph, site) or self.check(graph, site)
        if refusal:
            raise Refused(self._explained(refusal, site))
        return self._commit(graph, site)

    def apply_everywhere(self, graph: Graph) -> int:
        """Apply once at each site that the graph has now and that is legal when its turn comes. Returns the count."""
        count = 0
        for site in list(self.sites(graph)):
            if _stale(graph, site) is None and self.check(graph, site) is None:
                self._commit(graph, site)
                count += 1
        return count

    def _commit(self, graph: Graph, site: Site) -> Any:
        name = type(self).__name__
        parameters = {field.name: to_plain(getattr(self, field.name)) for field in dataclasses.fields(self)}
        record = Record(name, parameters, site_ids(site), describe_site(site))
        with graph.journal.transaction(name) as transaction:
            start = len(transaction.changes)
            result = self.rewrite(graph, site)
            reconnect([change.element for change in transaction.changes[start:]])
            graph.history += (replace(record, created=tuple(element.id for element in elements_of(result))),)
        return result

    def _only_site(self, graph: Graph) -> Site:
        name, sites = type(self).__name__, list(self.sites(graph))
        if not sites:
            raise Refused(
                Refusal(f"{name} matches nothing in {graph.name}.", remedy=f"It is for this: {self.summary()}")
            )
        legal = sites if len(sites) == 1 else [site for site in sites if self.check(graph, site) is None]
        if len(legal) > 1:
            listing = "".join(f"\n    {describe_site(site)}" for site in legal[:10])
            raise SdflowError(
                f"{name} applies at {len(legal)} sites:{listing}", remedy="Pass one, or use apply_everywhere."
            )
        return (legal or sites)[0]

    def _explained(self, refusal: Refusal, site: Site) -> Refusal:
        name, elements = type(self).__name__, list(elements_of(site))
        return replace(
            refusal,
            reason=refusal.reason if refusal.reason.startswith(name) else f"{name}: {refusal.reason}",
            location=refusal.location or next((element.nearest_location for element in elements), None),
            element_ids=refusal.element_ids or tuple(element.id for element in elements),
        )

    @classmethod
    def summary(cls) -> str:
        return (inspect.getdoc(cls) or cls.__name__).splitlines()[0]


def catalog() -> dict[str, type[Transformation[Any]]]:
    """Every transformation by name: ours, imported subclasses, and the entry points `sdflow.transformations`."""
    for entry_point in entry_points(group="sdflow.transformations"):
        entry_point.load()
    return {name: cls for name, cls in sorted(_CLASSES.items()) if not inspect.isabstract(cls) and name[0] != "_"}


def elements_of(site: object) -> Iterator[Element]:
    if isinstance(site, Element):
        yield site
    elif isinstance(site, tuple | list):
        for part in site:
            yield from elements_of(part)


def site_ids(site: object) -> Any:
    """A site as plain data. Replay finds the site of `sites` that gives the same."""
    if isinstance(site, Element):
        return site.id
    return [site_ids(part) for part in site] if isinstance(site, tuple | list) else to_plain(site)


def describe_site(site: object) -> str:
    if isinstance(site, Element):
        return title(site) + (f" ({site.location})" if site.location else "")
    if isinstance(site, tuple | list):
        return "; ".join([*map(describe_site, site[:3]), *([f"{len(site) - 3} more"] if len(site) > 3 else [])])
    return str(site)


def _stale(graph: Graph, site: object) -> Refusal | None:
    """Refuse a handle that an earlier step has replaced, saying by what."""
    for element in elements_of(site):
        if element.graph is not graph:
            return Refusal(f"{title(element)} is not part of {graph.name}.", remedy="Take the site from this graph.")
        if not element.attached:
            step = next((r for r in reversed(graph.history) if _mentions(r.site, element.id)), None)
            heirs = [title(heir) for heir in map(graph.find, step.created if step else ()) if heir]
            fate = f"replaced by {'; '.join(heirs)}" if heirs else "removed"
            by = f" in {step.transformation}" if step else ""
            return Refusal(f"{title(element)} was {fate}{by}.", element.location, remedy="Select the site again.")
    return None


def _mentions(ids: Any, element_id: int) -> bool:
    return any(_mentions(part, element_id) for part in ids) if isinstance(ids, list) else bool(ids == element_id)
