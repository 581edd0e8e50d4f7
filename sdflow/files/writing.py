"""A graph as `.sdflow` text: one line for each node, edge, tensor and history step."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from sdflow.errors import Location, SdflowError
from sdflow.files import spec
from sdflow.files.spec import SourceLines, UnknownNode
from sdflow.ir import Element, Graph, StateGraph
from sdflow.ir.declarations import PARSERS, per_class, properties_of
from sdflow.ir.plain import Encoder

_one_line = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


class _Rows(list[Any]):
    """A list that is written one member to a line."""


class _Block(dict[str, Any]):
    """An object that is written one member to a line."""


def dumps(graph: Graph) -> str:
    """The text of a graph, valid or not. What could not be read back is refused."""
    writer = _Writer(graph)
    document = _Block(format=spec.FORMAT_NAME, version=spec.FORMAT_VERSION, graph=writer.element(graph))
    writer.check()
    text = (_laid_out(document, "\n") + "\n").encode(errors="backslashreplace")
    if len(text) > spec.MAX_BYTES:
        raise spec.too_large()
    spec.check_size(escaped := text.decode())
    return escaped


def _laid_out(data: Any, newline: str) -> str:
    if not data or not isinstance(data, _Rows | _Block):
        return _one_line(data)
    inner, lines = newline + " ", []
    if isinstance(data, _Rows):
        for member in data:
            lines.append(_laid_out(member, inner))
        return f"[{inner}{f',{inner}'.join(lines)}{newline}]"
    for name, member in data.items():
        lines.append(f"{_one_line(name)}: {_laid_out(member, inner)}")
    return f"{{{inner}{f',{inner}'.join(lines)}{newline}}}"


def _bare(path: str) -> str:
    return re.split(r"[/\\]", path)[-1]


@per_class
def _written(cls: type) -> list[tuple[str, Any]]:
    """Names and defaults in the order of writing: the long parts come last."""
    last = ("location", "tensors", *getattr(cls, "CHILDREN", ()), "history", *spec.TEXTS)
    fields = properties_of(cls)
    order = sorted(fields, key=lambda name: last.index(name) if name in last else -1)
    return [(name, fields[name].default) for name in order]


class _Writer(Encoder):
    """Reads only the elements' fields and fills no cache, so it may run in a thread beside the editor's."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._source = SourceLines({_bare(name): text for name, text in graph.sources.items()})
        self._types = spec.element_types()
        self._texts: dict[Any, str] = {}
        self._ids: set[int] = set()
        self._pointers: list[tuple[Element, Element]] = []
        self._nesting = -1

    def method_for(self, cls: type) -> Callable[[Any], Any]:
        if issubclass(cls, Element):
            return self.element
        return self._location if cls is Location else super().method_for(cls)

    def text(self, value: Any) -> str:
        if value not in self._texts:
            self._texts[value] = str(value)
            PARSERS[type(value)](self._texts[value])
        return self._texts[value]

    def mapping(self, value: Mapping[str, Any]) -> Any:
        """Declarations keep their order in a list, since tools reorder the members of an object."""
        if value and all(dataclasses.is_dataclass(member) and type(member) not in PARSERS for member in value.values()):
            return _Rows({"name": name} | self.record(member) for name, member in value.items())
        return {name: self.encode(value[name]) for name in sorted(value)}

    def record(self, value: Any) -> dict[str, Any]:
        if not dataclasses.is_dataclass(value):
            return super().record(value)
        return {name: self.encode(member) for name, member in self._given(value)}

    def element(self, element: Element) -> dict[str, Any]:
        cls = type(element)
        self._admit(element)
        self._nesting += cls is StateGraph
        data: dict[str, Any] = _Block(type=cls.__name__) if cls.CHILDREN else {"type": cls.__name__}
        pointing = spec.references(cls)
        for name, value in self._given(element):
            if name in pointing:
                self._pointers.append((element, value))
                data[name] = value.id
            elif cls is Graph and name in spec.TEXTS:
                data[name] = _Block((_key(name, key), _Rows(value[key].split("\n"))) for key in sorted(value))
            elif isinstance(value, tuple) and (name in cls.CHILDREN or name == "history"):
                data[name] = _Rows(map(self.encode, value))
            else:
                data[name] = self.encode(value)
        self._nesting -= cls is StateGraph
        return _as_it_came(element, data) if isinstance(element, UnknownNode) else data

    def check(self) -> None:
        for element, other in self._pointers:
            if other.id not in self._ids:
                raise SdflowError(
                    f"{element!r} leads to {other!r}, which is not in the graph.", remedy="Remove it, or add the other."
                )

    def _admit(self, element: Element) -> None:
        cls = type(element)
        if cls is not UnknownNode and self._types.get(cls.__name__) is not cls:
            raise SdflowError(f"{element!r} is of a class that files cannot name.", remedy="Derive from LibraryNode.")
        if element.id in self._ids:
            raise SdflowError(f"{element!r} stands in two places of the graph.", remedy="Clone it for one of them.")
        self._ids.add(element.id)
        if len(self._ids) > spec.MAX_ELEMENTS:
            raise spec.too_many_elements()
        if self._nesting > spec.MAX_NESTING:
            raise spec.too_deep()

    def _given(self, value: Any) -> list[tuple[str, Any]]:
        """The properties that are not at their defaults."""
        members = ((name, getattr(value, name), default) for name, default in _written(type(value)))
        return [(name, member) for name, member, default in members if not _same(member, default)]

    def _location(self, location: Location) -> dict[str, Any]:
        data = self.record(location) | {"file": _bare(location.file)}
        data.pop("text", None)
        return data if location.text == self._source.at(data["file"], location.line) else data | {"text": location.text}


def _same(value: Any, default: Any) -> bool:
    if value is default or default is dataclasses.MISSING or default is None:
        return value is default
    return repr(value) == repr(default) if isinstance(value, float) else bool(value == default)


def _key(property_name: str, key: str) -> str:
    return _bare(key) if property_name == "sources" else key


def _as_it_came(node: UnknownNode, data: dict[str, Any]) -> dict[str, Any]:
    common = {name: data[name] for name in ("id", "label") if name in data}
    place = {"location": data["location"]} if "location" in data else {}
    return {"type": node.type_name, **common, **json.loads(node.data), **place}
