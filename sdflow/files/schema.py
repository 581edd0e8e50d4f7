"""The JSON Schema of `.sdflow`, from the IR's declarations. `python -m sdflow.files.schema` prints it."""

from __future__ import annotations

import dataclasses
import json
from typing import Any, TypeAlias

from sdflow.files import spec
from sdflow.ir import Element, Graph, LibraryNode, Node
from sdflow.ir.declarations import Declared, declared, properties_of
from sdflow.ir.plain import NUMBER_STRINGS, to_plain

Schema: TypeAlias = dict[str, Any]

_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}
_STRINGS: Schema = {"type": "array", "items": {"type": "string"}}
_ID: Schema = {"type": "integer", "minimum": 1}


def json_schema() -> Schema:
    writer = _SchemaWriter()
    header = {"format": {"const": spec.FORMAT_NAME}, "version": {"const": spec.FORMAT_VERSION}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"An sdflow graph, format {spec.FORMAT_VERSION}",
        "type": "object",
        "required": ["format", "version", "graph"],
        "properties": header | {"graph": writer.of(Graph)},
        "$defs": dict(sorted(writer.definitions.items())),
    }


class _SchemaWriter:
    """One method for each kind of declaration."""

    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}
        self._types = {name: cls for name, cls in spec.element_types().items() if _is_ours(cls)}

    def of(self, hint: Any) -> Schema:
        name = getattr(hint, "__forward_arg__", hint)
        if not isinstance(name, str):
            return self._spelled_out(hint)
        if name not in self.definitions:
            self.definitions[name] = {}
            self.definitions[name] = self._spelled_out(hint)
        return {"$ref": f"#/$defs/{name}"}

    def _spelled_out(self, hint: Any) -> Schema:
        what = declared(hint)
        schema: Schema = getattr(self, f"_{what.kind}")(what)
        return schema

    def _any(self, what: Declared) -> Schema:
        return {}

    def _atom(self, what: Declared) -> Schema:
        if what.of in NUMBER_STRINGS:
            return {"type": [_JSON_TYPES[what.of], "string"], "pattern": f"^({NUMBER_STRINGS[what.of]})$"}
        return {"type": _JSON_TYPES[what.of]}

    def _choice(self, what: Declared) -> Schema:
        return {"enum": list(what.members)}

    def _text(self, what: Declared) -> Schema:
        return {"type": "string", "title": what.of.__name__}

    def _scalar(self, what: Declared) -> Schema:
        return _STRINGS | {"title": "Instructions in postfix order", "minItems": 1}

    def _list(self, what: Declared) -> Schema:
        return {"type": "array", "items": self.of(what.members[0])}

    def _tuple(self, what: Declared) -> Schema:
        members = [self.of(member) for member in what.members]
        return {"type": "array", "prefixItems": members, "minItems": len(members), "items": False}

    def _mapping(self, what: Declared) -> Schema:
        member = declared(what.members[0])
        if member.kind == "record":
            return {"type": "array", "items": self._define(member.of, name={"type": "string"})}
        return {"type": "object", "additionalProperties": self.of(what.members[0])}

    def _union(self, what: Declared) -> Schema:
        return {"anyOf": [self.of(member) for member in what.members]}

    def _record(self, what: Declared) -> Schema:
        return self._define(what.of)

    def _element(self, what: Declared) -> Schema:
        """Dispatch on `type`. Among nodes, any other name is a plug-in's."""
        classes = {name: cls for name, cls in sorted(self._types.items()) if issubclass(cls, what.of)}
        cases = {name: self._define(cls, type={"const": name}, id=_ID) for name, cls in classes.items()}
        if len(cases) == 1:
            return cases.popitem()[1]
        self.definitions[what.of.__name__] = {
            "type": "object",
            "required": ["type", "id"],
            "properties": {"type": {"type": "string"} if what.of is Node else {"enum": list(cases)}, "id": _ID},
            "allOf": [{"if": {"properties": {"type": {"const": name}}}, "then": case} for name, case in cases.items()],
        }
        return {"$ref": f"#/$defs/{what.of.__name__}"}

    def _define(self, cls: type, **required: Schema) -> Schema:
        if cls.__name__ not in self.definitions:
            self.definitions[cls.__name__] = {}
            fields = properties_of(cls)
            needed = [name for name, field in fields.items() if field.default is dataclasses.MISSING]
            self.definitions[cls.__name__] = {
                "type": "object",
                "properties": required | {name: self._property(cls, name) for name in fields if name not in required},
                "required": list(dict.fromkeys([*required, *needed])),
                "additionalProperties": False,
            }
        return {"$ref": f"#/$defs/{cls.__name__}"}

    def _property(self, cls: type, name: str) -> Schema:
        field = properties_of(cls)[name]
        if issubclass(cls, Element) and name in spec.references(cls):
            return _ID
        if cls is Graph and name in spec.TEXTS:
            return {"type": "object", "additionalProperties": _STRINGS}
        if field.default is dataclasses.MISSING or declared(field.hint).kind in ("mapping", "record"):
            return self.of(field.hint)
        return self.of(field.hint) | {"default": to_plain(field.default)}


def _is_ours(cls: type) -> bool:
    return not issubclass(cls, LibraryNode) or cls.__module__.startswith("sdflow.ir.")


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=1))
