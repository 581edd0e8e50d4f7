"""What every transformation shares: sites, checks, atomic application and the history."""

from __future__ import annotations

import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, wraps
from importlib.metadata import entry_points
from typing import Any, Generic, NamedTuple, TypeVar, get_origin, get_type_hints

from sdflow.errors import Refusal, Refused, SdflowError
from sdflow.ir import Graph, Record, cached_on_graph, reconnect
from sdflow.ir.graph import require_graph
from sdflow.ir.journal import Change, Transaction
from sdflow.ir.plain import from_plain, to_plain
from sdflow.transformations.core.matching import traits_of, with_selector
from sdflow.transformations.core.sites import as_site, describe_site, elements_of, is_current, site_ids
from sdflow.transformations.core.stages import current_stage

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
        if check := vars(cls).get("check"):
            cls.check = _taking_any_site(check)  # type: ignore[method-assign]

    def __post_init__(self) -> None:
        """Parameters may be given as the history writes them: "gpu_block", "N // 2", a list for a tuple.

        One value may stand for a tuple of one.
        """
        for name, hint in parameter_types(type(self)).items():
            try:
                plain = to_plain(getattr(self, name))
                is_single = get_origin(hint) is tuple and isinstance(plain, int | str)
                object.__setattr__(self, name, from_plain([plain] if is_single else plain, hint))
            except SdflowError as error:
                raise SdflowError(f"{type(self).__name__}({name}=...): {error.cause}", remedy=error.remedy) from None

    @abstractmethod
    def sites(self, graph: Graph) -> Iterable[Site]:
        """Every place of the right structure, legal or not."""

    @abstractmethod
    def check(self, graph: Graph, site: Site) -> Refusal | None:
        """Why rewriting at this site could change the results, if it could."""

    @abstractmethod
    def rewrite(self, graph: Graph, site: Site) -> Any:
        """Change the graph, and return the elements that took the site's place. Call `apply`, not this."""

    def apply(self, graph: Graph, site: object = None) -> Any:
        """Rewrite in place and record the step, or raise Refused and change nothing.

        The site may be left out where there is just one, or just one that is legal. An element stands for
        the one site that starts with it.
        """
        require_graph(graph, type(self).__name__)
        if refusal := is_current(graph, site):
            raise Refused(self._explained(refusal, site))
        chosen = self.default_site(graph) if site is None else self._resolved(graph, site)
        if refusal := self.check(graph, chosen):
            raise Refused(self._explained(refusal, chosen))
        return self._commit(graph, chosen)

    def apply_everywhere(self, graph: Graph) -> int:
        """Apply once at each site that the graph has now and that is legal when its turn comes. Returns the count."""
        require_graph(graph, type(self).__name__)
        count = 0
        for site in list(self.sites(graph)):
            if is_current(graph, site) is None and self.check(graph, site) is None:
                self._commit(graph, site)
                count += 1
        return count

    @contextmanager
    def tried(self, graph: Graph, site: Site) -> Iterator[Any]:
        """Rewrite for the length of a `with` block, so that a check can look at the outcome."""
        with graph.journal.trial() as transaction:
            start = len(transaction.changes)
            result = self._rewrite_and_reconnect(graph, site, transaction)
            trial = _Trial(self, site, transaction.changes[start:], result)
            yield result
        _trials(graph)[:] = [trial]

    def _rewrite_and_reconnect(self, graph: Graph, site: Site, transaction: Transaction) -> Any:
        start = len(transaction.changes)
        result = self.rewrite(graph, site)
        reconnect(transaction.elements(start))
        return result

    def as_recorded(self, graph: Graph) -> Transformation[Site]:
        """The step that the history keeps: one that does the same here, and the right thing at other sizes."""
        return self

    def _commit(self, graph: Graph, site: Site) -> Any:
        name, stage, elements = type(self).__name__, current_stage(), list(elements_of(site))
        traits = tuple(traits_of(e) if stage else with_selector(traits_of(e), e, graph) for e in elements)
        record = Record(name, to_plain(self.as_recorded(graph)), site_ids(site), describe_site(site), (), traits, stage)
        with graph.journal.transaction(name) as transaction:
            trial = next((t for t in _trials(graph) if t.step is self and t.site == site), None)
            result = trial.repeat(graph) if trial else self._rewrite_and_reconnect(graph, site, transaction)
            graph.record(replace(record, created=tuple(element.id for element in elements_of(result))))
        return result

    def default_site(self, graph: Graph) -> Site:
        """The site for a call that gives none."""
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

    def _resolved(self, graph: Graph, given: object) -> Site:
        site: Site | None = as_site(given, _site_type(type(self)))
        if site is not None:
            return site
        if isinstance(given, list) and len(given) == 1:  # as `select` gives it
            return self._resolved(graph, given[0])
        starting = [site for site in self.sites(graph) if next(elements_of(site), None) is given]
        if len(starting) == 1:
            return starting[0]
        reason = f"{describe_site(given)} is not {'one site' if starting else 'a site'} for it."
        raise Refused(self._explained(Refusal(reason, remedy="Take one of its `sites(graph)`."), given))

    def _explained(self, refusal: Refusal, site: object) -> Refusal:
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


class _Trial(NamedTuple):
    """A rewrite that a check made and took back. Applying the step makes the same changes again."""

    step: Transformation[Any]
    site: object
    changes: Sequence[Change]
    result: Any

    def repeat(self, graph: Graph) -> Any:
        for change in self.changes:
            graph.perform(change)
        return self.result


@cached_on_graph
def _trials(graph: Graph) -> list[_Trial]:
    """The latest trial, for as long as the graph is as that found it."""
    return []


def _taking_any_site(check: Callable[..., Refusal | None]) -> Callable[..., Refusal | None]:
    """Lets a check take what `apply` does, and refuse a stale handle or a site of another kind instead of failing."""

    @wraps(check)
    def checking(self: Transformation[Any], graph: Graph, site: Any = None) -> Refusal | None:
        if type(self).check is checking:
            if refusal := is_current(graph, site):
                return refusal
            try:
                if site is None:
                    site = self.default_site(graph)
                elif not hasattr(site, "_fields"):
                    site = self._resolved(graph, site)
            except Refused as error:
                return error.refusal
        return check(self, graph, site)

    return checking


@cache
def parameter_types(kind: type) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


@cache
def _site_type(kind: type) -> Any:
    """The type that `check` declares for its site. A class without annotations takes any."""
    try:
        return get_type_hints(inspect.getattr_static(kind, "check")).get("site", Any)
    except NameError:
        return Any


@cache
def _load_plugins() -> None:
    for entry_point in entry_points(group="sdflow.transformations"):
        try:
            entry_point.load()
        except Exception as error:
            cause = f"The plug-in {entry_point.name} ({entry_point.value}) failed to load: {error}"
            raise SdflowError(cause, remedy="Mend or uninstall it.") from error


def catalog() -> dict[str, type[Transformation[Any]]]:
    """Every transformation by name: ours, imported subclasses, and the entry points `sdflow.transformations`."""
    _load_plugins()
    return {name: cls for name, cls in sorted(_CLASSES.items()) if not inspect.isabstract(cls) and name[0] != "_"}
