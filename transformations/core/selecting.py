"""Find elements and sites by what a user knows of them."""

from __future__ import annotations

from collections.abc import Iterable
from types import UnionType
from typing import Any

from sdflow.errors import SdflowError
from sdflow.ir import Element, LibraryNode, Nest, State, Tasklet, Uses, uses_of
from sdflow.ir.graph import require_graph
from sdflow.transformations.core.sites import describe_site, elements_of

_STATEMENTS = (Nest, Tasklet, LibraryNode)
_LISTED = 10


def select(
    among: Element | Iterable[Any],
    kind: type[Element] | None = None,
    *,
    tensor: str | None = None,
    variable: str | None = None,
    label: str | None = None,
    line: int | None = None,
    source: str | None = None,
) -> list[Any]:
    """The elements below a graph or scope, or those of some sites, that meet every criterion. Outer ones come first.

    kind      a class of the IR; by default maps, loops, regions, tasklets and library nodes
    tensor    it, or something inside it, reads or changes this tensor
    variable  it declares this index, as a parameter, a loop variable or a derived index
    label     its label
    line      its line in the source
    source    a part of the text of that line

    A site of several elements is taken if one of them qualifies.
    """

    def qualifies(element: Element) -> bool:
        return (
            isinstance(element, kind or Element)
            and (variable is None or (isinstance(element, Nest) and variable in element.indices))
            and label in (None, element.label)
            and (line is None or (element.location is not None and element.location.line == line))
            and (source is None or source in source_of(element))
            and (tensor is None or tensor in _tensors(element))
        )

    def is_named(site: object) -> bool:
        names = site if isinstance(site, tuple) else (site,)
        return tensor is not None and tensor in names and (kind, variable, label, line, source) == (None,) * 5

    return [site for site in _candidates(among, kind) if is_named(site) or any(map(qualifies, elements_of(site)))]


def select_one(
    among: Element | Iterable[Any], kind: type[Element] | None = None, *, near: int | None = None, **criteria: Any
) -> Any:
    """What `select` finds, which must be exactly one. Of several, `near` takes the one whose id is nearest to it."""
    candidates = _candidates(among, kind)
    found = select(candidates, kind, **criteria)
    if len(found) == 1:
        return found[0]
    if near is not None and (elements := [site for site in found if isinstance(site, Element)]):
        return min(elements, key=lambda element: abs(element.id - near))
    wanted = ", ".join([*([kind.__name__] if kind else []), *(f"{k}={value!r}" for k, value in criteria.items())])
    listing = "".join(f"\n    {describe_site(site)}" for site in (found or candidates)[:_LISTED])
    if found:
        raise SdflowError(f"{len(found)} sites match ({wanted}):{listing}", remedy="Add a criterion, or use select.")
    raise SdflowError(f"Nothing matches ({wanted}).", remedy=f"There are:{listing}" if listing else "")


def _candidates(among: Element | Iterable[Any], kind: type[Element] | None) -> list[Any]:
    if kind is not None and not isinstance(kind, type | UnionType):
        raise SdflowError(f"The kind {kind!r} is no class.", remedy="Pass one of sdflow.ir, such as Map or Loop.")
    if not isinstance(among, Element | Iterable):
        require_graph(among, "select")
    if not isinstance(among, Element):
        return list(among)
    return [element for element in among.walk() if element is not among and isinstance(element, kind or _STATEMENTS)]


def source_of(element: Element) -> str:
    place = element.nearest_location
    return place.text.strip() if place else ""


def uses_inside(element: Element) -> Uses:
    """For a tasklet or a library node, with what its edges carry."""
    if isinstance(element, Tasklet | LibraryNode) and isinstance(element.parent, State):
        return uses_of(element.parent.step_of(element))
    uses: Uses = getattr(element, "uses", Uses())
    return uses


def _tensors(element: Element) -> frozenset[str]:
    return uses_inside(element).tensors.union(element.tensors if isinstance(element, Nest) else ())
