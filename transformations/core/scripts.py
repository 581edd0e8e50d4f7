"""Recorded steps as Python."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any

from sdflow import ir
from sdflow.ir import LIBRARY, Record, Traits
from sdflow.ir.plain import to_plain
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.matching import recorded_criteria

_PACKAGE = "sdflow.transformations"


def script_of(steps: Sequence[Transformation[Any]], records: Sequence[Record]) -> str:
    script = _Script()
    calls = [script.statement(step, record) for step, record in zip(steps, records, strict=True)]
    imports = [f"from {module} import {', '.join(sorted(names))}" for module, names in sorted(script.imports.items())]
    body = (f"        {call}" for call in calls or ["pass"])
    return "\n".join([*imports, "", "", "def schedule(graph):", "    with together(graph):", *body, ""])


def call_text(step: Transformation[Any]) -> str:
    """A transformation as one would write it, without the parameters that have their defaults."""
    usual = type(step)()
    names = [field.name for field in dataclasses.fields(step)]
    changed = {name: to_plain(getattr(step, name)) for name in names if getattr(step, name) != getattr(usual, name)}
    return f"{type(step).__name__}({_keywords(changed)})"


class _Script:
    def __init__(self) -> None:
        self.imports = {_PACKAGE: {"together"}}

    def statement(self, step: Transformation[Any], record: Record) -> str:
        module = type(step).__module__
        self._imported(_PACKAGE if module.startswith(_PACKAGE) else module, type(step).__name__)
        site = self._site(record.site, iter(record.traits))
        remark = f"  # {_one_line(record.summary)}" if "graph.find(" in site else ""
        return f"{call_text(step)}.apply(graph{'' if site == 'graph' else f', {site}'}){remark}"

    def _site(self, ids: Any, traits: Iterator[Traits]) -> str:
        if isinstance(ids, list | tuple):
            return f"({', '.join(self._site(part, traits) for part in ids)}{',' * (len(ids) == 1)})"
        return self._element(ids, next(traits, None)) if isinstance(ids, int) else _literal(ids)

    def _element(self, element_id: int, traits: Traits | None) -> str:
        kind = traits and (LIBRARY.get(traits.kind) or vars(ir).get(traits.kind))
        if traits is None or not isinstance(kind, type):
            return f"graph.find({element_id:d})"
        if kind is ir.Graph:
            return "graph"
        name = self._imported("sdflow.ir" if vars(ir).get(traits.kind) is kind else kind.__module__, kind.__name__)
        criteria = recorded_criteria(traits, issubclass(kind, ir.Nest))
        if traits.criteria is None:
            criteria["near"] = element_id
        arguments = ", ".join(filter(None, ("graph", name, _keywords(criteria))))
        if traits.rank is None:
            return f"{self._imported(_PACKAGE, 'select_one')}({arguments})"
        return f"{self._imported(_PACKAGE, 'select')}({arguments})[{traits.rank:d}]"

    def _imported(self, module: str, name: str) -> str:
        self.imports.setdefault(module, set()).add(name)
        return name


def _keywords(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={_literal(value)}" for name, value in values.items())


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"({', '.join(map(_literal, value))}{',' * (len(value) == 1)})"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_literal(key)}: {_literal(member)}' for key, member in value.items())}}}"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) and value.isprintable() else repr(value)


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)
