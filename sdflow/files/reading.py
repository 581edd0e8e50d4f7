"""A graph from `.sdflow` text. Nothing in the text is evaluated or imported."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NoReturn

from sdflow.errors import Location, SdflowError
from sdflow.files import spec
from sdflow.files.spec import FileError, SourceLines, UnknownNode
from sdflow.ir import Access, Element, Graph, LibraryNode, Node, State, StateGraph
from sdflow.ir.declarations import Declared, declared, properties_of
from sdflow.ir.plain import Decoder, Misfit, Read, as_list, as_object, read_all, read_members, untyped

_RESTORE = "Restore the file from a copy, or mend it at that place."


def loads(text: str, name: str = "<text>") -> Graph:
    """The graph that `text` holds. `name` stands for the file in messages."""
    document = parse_json(text, name)
    _check_header(document, name)
    try:
        return _Reader().graph(document)
    except RecursionError:
        raise FileError(f"{name}: {spec.too_deep()}") from None
    except SdflowError as error:
        raise FileError(f"{name}: {error.cause}", remedy=error.remedy or _RESTORE) from None


def parse_json(text: str, name: str, *, strict: bool = True) -> Any:
    """JSON, within the limits of a graph file. Unless it is `strict`, it may hold Python's `Infinity` and `NaN`."""
    elements = 0

    def to_object(members: list[tuple[str, Any]]) -> dict[str, Any]:
        nonlocal elements
        data = dict(members)
        if len(data) < len(members):
            twice = next(key for key, value in members if data.pop(key, members) is members)
            raise SdflowError(f"An object has two members named {twice[:60]!r}.", remedy=_RESTORE)
        elements += "id" in data
        if elements > spec.MAX_ELEMENTS:
            raise spec.too_many_elements()
        return data

    try:
        spec.check_size(text)
        constant = _not_finite if strict else float
        return json.loads(
            text.removeprefix("\ufeff"), object_pairs_hook=to_object, parse_constant=constant, parse_float=_float
        )
    except json.JSONDecodeError as error:
        cause = f"{name}:{error.lineno}:{error.colno}: This is not valid JSON: {error.msg.lower()}."
        raise FileError(cause, remedy=_RESTORE) from None
    except RecursionError:
        raise FileError(f"{name}: {spec.too_deep()}") from None
    except ValueError:
        raise FileError(f"{name}: A number has too many digits.", remedy=_RESTORE) from None
    except SdflowError as error:
        raise FileError(f"{name}: {error.cause}", remedy=error.remedy) from None


def _not_finite(word: str) -> NoReturn:
    raise SdflowError(f"{word[:40]} is not a number in strict JSON.", remedy='Write "inf", "-inf" or "nan" in quotes.')


def _float(word: str) -> float:
    return float(word) if math.isfinite(float(word)) else _not_finite(word)


def _check_header(document: Any, name: str) -> None:
    if not isinstance(document, dict) or document.get("format") != spec.FORMAT_NAME:
        raise FileError(f"{name} is not an sdflow graph.", remedy='A graph file holds "format": "sdflow".')
    version = document.get("version")
    if not isinstance(version, int | float) or version < 1:
        raise FileError(f"{name}: version: Expected the number of the format.", remedy=_RESTORE)
    if version > spec.FORMAT_VERSION:
        raise FileError(
            f"{name} is in format {version}, and this sdflow reads formats up to {spec.FORMAT_VERSION}.",
            remedy="It was written by a newer version. Upgrade sdflow to open it.",
        )


class _Reader(Decoder):
    def __init__(self) -> None:
        super().__init__()
        self._types = spec.element_types()
        self._source = SourceLines({})
        self._elements: dict[int, Element] = {}
        self._unresolved: list[Element] = []
        self._nesting = -1

    def graph(self, document: dict[str, Any]) -> Graph:
        with_sources = document.get("graph")
        if isinstance(with_sources, dict):
            try:
                self._source = SourceLines(self._texts(with_sources.get("sources", {})))
            except SdflowError as error:
                raise Misfit.at("graph", Misfit.at("sources", error)) from None
        graph: Graph = read_members({"graph": self.reader(Graph)}, {"graph": with_sources})["graph"]
        for element in self._unresolved:
            self._resolve(element)
        for element in self._elements.values():
            if isinstance(element, UnknownNode):
                _infer_ports(element)
        return graph

    def parser(self, cls: type) -> Callable[[str], Any]:
        return cache(super().parser(cls))

    def read_mapping(self, what: Declared) -> Read:
        member = declared(what.members[0])
        if member.kind != "record":
            return super().read_mapping(what)
        own_name = "name" in properties_of(member.of)

        def entry(data: Any) -> tuple[str, Any]:
            name = as_object(data).get("name")
            if not isinstance(name, str):
                raise Misfit(f"{member.of.__name__} lacks 'name'.")
            return name, self.make(member.of, data if own_name else {k: v for k, v in data.items() if k != "name"})

        def read(data: Any) -> dict[str, Any]:
            entries: dict[str, Any] = {}
            for position, (name, value) in enumerate(read_all([entry] * len(as_list(data)), data)):
                if entries.setdefault(name, value) is not value:
                    raise Misfit(f"{name[:60]!r} is declared twice.", (position,))
            return entries

        return read

    def read_record(self, what: Declared) -> Read:
        return self._location if what.of is Location else super().read_record(what)

    def read_element(self, what: Declared) -> Read:
        def read(data: Any) -> Element:
            members = dict(as_object(data))
            name = members.pop("type", None)
            if not isinstance(name, str):
                raise Misfit(f"A {what.of.__name__} lacks 'type'.")
            cls = self._types.get(name, UnknownNode)
            if not issubclass(cls, what.of) or (cls is UnknownNode and what.of is not Node):
                raise Misfit(f"Expected a {what.of.__name__}, but found {name[:60]!r}.", ("type",))
            self._nesting += cls is StateGraph
            if self._nesting > spec.MAX_NESTING:
                raise RecursionError
            self._check_id(members.get("id"))
            element: Element = self.make(cls, _unknown(name, members) if cls is UnknownNode else members)
            self._nesting -= cls is StateGraph
            if self._elements.setdefault(element.id, element) is not element:
                raise Misfit(f"Two elements have the id {element.id}.", ("id",))
            # An edge that has its ends before its state takes it is linked only once.
            if all(getattr(element, end) in self._elements for end in spec.references(cls)):
                self._resolve(element)
            else:
                self._unresolved.append(element)
            return element

        return read

    def field_readers(self, cls: type) -> dict[str, Read]:
        readers = super().field_readers(cls)
        if issubclass(cls, Element):
            readers |= dict.fromkeys(spec.references(cls), self.reader(int))
        return readers | dict.fromkeys(spec.TEXTS, self._texts) if cls is Graph else readers

    def _check_id(self, data: Any) -> None:
        if type(data) not in (int, float) or not 0 < data < 2**53:
            raise Misfit("Every element needs a positive integer as its id.", ("id",))

    def _texts(self, data: Any) -> dict[str, str]:
        lines = self.reader(dict[str, tuple[str, ...]])(data)
        return {name: "\n".join(lines[name]) for name in sorted(lines)}

    def _location(self, data: Any) -> Location:
        location: Location = self.make(Location, data)
        text = "" if "text" in data else self._source.at(location.file, location.line)
        return replace(location, text=text) if text else location

    def _resolve(self, element: Element) -> None:
        """Turn ids into the elements that they stand for."""
        cls = type(element)
        for name in spec.references(cls):
            wanted, number = properties_of(cls)[name].hint, getattr(element, name)
            other = self._elements.get(number)
            if not isinstance(other, wanted):
                raise SdflowError(
                    f"The {name} of the {cls.__name__} with id {element.id} is {number}, which is no {wanted.__name__}."
                )
            element.restore(name, other)


def _unknown(name: str, members: dict[str, Any]) -> dict[str, Any]:
    common = {key: members.pop(key) for key in properties_of(LibraryNode) if key in members}
    return {**common, "type_name": name, "data": json.dumps(untyped(members), sort_keys=True)}


def _infer_ports(node: UnknownNode) -> None:
    state = node.parent
    assert isinstance(state, State)
    inputs = [edge.port for edge in state.edges_into(node) if isinstance(edge.source, Access) and edge.memlet.tensor]
    outputs = [edge.port for edge in state.edges_from(node) if edge.memlet.tensor]
    node.__dict__.update(inputs=tuple(dict.fromkeys(inputs)), outputs=tuple(dict.fromkeys(outputs)))
