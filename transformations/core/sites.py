"""Sites as users give them, as the history keeps them, and as messages name them."""

from __future__ import annotations

import types
import typing
from collections.abc import Iterator
from typing import Any

from sdflow.errors import Refusal
from sdflow.ir import Element, Graph, title
from sdflow.ir.plain import to_plain


def elements_of(site: object) -> Iterator[Element]:
    if isinstance(site, Element):
        yield site
    elif isinstance(site, tuple | list):
        for part in site:
            yield from elements_of(part)


def site_ids(site: object) -> Any:
    """A site as plain data."""
    if isinstance(site, Element):
        return site.id
    return [site_ids(part) for part in site] if isinstance(site, tuple | list) else to_plain(site)


def site_from(graph: Graph, ids: Any) -> Any:
    """The inverse of `site_ids`."""
    if isinstance(ids, list | tuple):
        return tuple(site_from(graph, part) for part in ids)
    return graph.find(ids) if isinstance(ids, int) else ids


def describe_site(site: object) -> str:
    if isinstance(site, Element):
        return title(site) + (f" ({site.location})" if site.location else "")
    if isinstance(site, tuple | list):
        return "; ".join([*map(describe_site, site[:3]), *([f"{len(site) - 3} more"] if len(site) > 3 else [])])
    return str(site)


def as_site(value: object, hint: Any) -> Any:
    """The value as a site of the declared type, or None if it is not one. A plain tuple becomes a named one."""
    origin, members = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return next((site for member in members if (site := as_site(value, member)) is not None), None)
    if origin is Any or not isinstance(origin, type):
        return value
    if not issubclass(origin, tuple):
        return value if isinstance(value, origin) else None
    if not isinstance(value, tuple | list):
        return None
    is_named = origin is not tuple
    hints = list(typing.get_type_hints(origin).values()) if is_named else list(members)
    if not hints or hints[-1] is ...:
        hints = (hints[:1] or [Any]) * len(value)
    parts = [as_site(part, member) for part, member in zip(value, hints, strict=False)]
    if len(value) != len(hints) or any(new is None and old is not None for new, old in zip(parts, value, strict=True)):
        return None
    return origin(*parts) if is_named else tuple(parts)


def is_current(graph: Graph, site: object) -> Refusal | None:
    """Refuse a handle that an earlier step has replaced, saying by what."""
    for element in elements_of(site):
        if element.graph is not graph:
            return Refusal(f"{title(element)} is not part of {graph.name}.", remedy="Take the site from this graph.")
        if not element.attached:
            step = next((r for r in reversed(graph.history) if _mentions(r.site, element.id)), None)
            successors = [title(successor) for successor in map(graph.find, step.created if step else ()) if successor]
            fate = f"replaced by {'; '.join(successors)}" if successors else "removed"
            by = f" in {step.transformation}" if step else ""
            return Refusal(f"{title(element)} was {fate}{by}.", element.location, remedy="Select the site again.")
    return None


def _mentions(ids: Any, element_id: int) -> bool:
    return any(_mentions(part, element_id) for part in ids) if isinstance(ids, list) else bool(ids == element_id)
