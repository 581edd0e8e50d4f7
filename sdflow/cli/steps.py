"""A transformation and its site as one word: `TileMap(sizes=(32, 32))@12`."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from typing import Any

from sdflow.cli.output import suggestion
from sdflow.errors import Refusal, Refused, SdflowError
from sdflow.ir import Graph
from sdflow.transformations import Transformation, catalog, select_one
from sdflow.transformations.core.base import parameter_types
from sdflow.transformations.core.sites import describe_site, site_ids

_STEP = re.compile(r"\s*(?P<name>\w+)\s*(?P<arguments>\(.*\))?\s*(?:@\s*(?P<site>[^@()]+?))?\s*", re.DOTALL)
_CRITERIA = {"tensor": str, "variable": str, "label": str, "line": int}
_FORM = "Write it like FuseMaps, 'TileMap(sizes=(32, 32))@12', LoopToMap@all or SplitMap@variable=i."
_LISTED = 10


@dataclass(frozen=True)
class Step:
    transformation: Transformation[Any]
    where: str | None

    @classmethod
    def parse(cls, text: str) -> Step:
        match = _STEP.fullmatch(text)
        if match is None:
            raise SdflowError(f"{text[:60]!r} is no step.", remedy=_FORM)
        name, known = match["name"], catalog()
        if name not in known:
            remedy = suggestion(name, known) or "sdflow transform --catalog lists them."
            raise SdflowError(f"There is no transformation {name}.", remedy=remedy)
        args, kwargs = _arguments(match["arguments"] or "()")
        try:
            return cls(known[name](*args, **kwargs), match["site"])
        except TypeError:
            parameters = ", ".join(parameter_types(known[name])) or "none"
            raise SdflowError(
                f"{name} does not take {match['arguments']}.", remedy=f"Its parameters: {parameters}."
            ) from None

    @property
    def name(self) -> str:
        return type(self.transformation).__name__

    def apply(self, graph: Graph) -> None:
        step, sites = self.transformation, list(self.transformation.sites(graph))
        if self.where == "all":
            if not step.apply_everywhere(graph):
                step.apply(graph, step.default_site(graph))  # it says why not
        elif self.where is not None:
            step.apply(graph, self._site(sites, self.where))
        elif len(legal := [site for site in sites if step.check(graph, site) is None]) > 1:
            reason = f"{self.name} applies at {len(legal)} sites:{_listing(legal)}"
            raise Refused(Refusal(reason, remedy=f"Choose one, as in {self.name}@{address(legal[0])}, or use @all."))
        else:
            step.apply(graph)

    def _site(self, sites: list[Any], where: str) -> Any:
        if "=" in where:
            return select_one(sites, **_criteria(where))
        found = [site for site in sites if address(site) == where.replace(" ", "")]
        if not found:
            remedy = f"Its sites are:{_listing(sites)}" if sites else "It matches nothing in this graph."
            raise Refused(Refusal(f"{self.name} has no site @{where}.", remedy=remedy))
        return found[0]


def address(site: object) -> str:
    """The ids and names that make up a site."""

    def words(ids: Any) -> list[str]:
        return [word for part in ids for word in words(part)] if isinstance(ids, list) else [str(ids)]

    return ",".join(words(site_ids(site)))


def _listing(sites: list[Any]) -> str:
    return "".join(f"\n    @{address(site)}  {describe_site(site)}" for site in sites[:_LISTED])


def _arguments(text: str) -> tuple[list[Any], dict[str, Any]]:
    """Literals only. A bare name is a string, so that schedules need no quotes."""

    def value(node: ast.expr) -> Any:
        return node.id if isinstance(node, ast.Name) else ast.literal_eval(node)

    try:
        call = ast.parse(f"step{text}", mode="eval").body
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Name):
            return list(map(value, call.args)), {keyword.arg or "": value(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise SdflowError(f"{text[:60]} are no parameters.", remedy="Write numbers, tuples and quoted text, as in Python.")


def _criteria(text: str) -> dict[str, Any]:
    try:
        pairs = (part.strip().split("=") for part in text.split(","))
        return {name: _CRITERIA[name](value) for name, value in pairs}
    except (KeyError, ValueError):
        remedy = f"Select by {', '.join(_CRITERIA)}, as in @variable=i,line=12."
        raise SdflowError(f"@{text[:60]} is no site.", remedy=remedy) from None
