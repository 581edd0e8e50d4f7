"""Checked access to the JSON of a DaCe file. Each part knows its place, for messages."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from sdflow.errors import Location, SdflowError, Unsupported

T = TypeVar("T")

RESTORE = "Save the file again with DaCe."

_JSON_NAMES = {dict: "an object", list: "a list", str: "a string", int: "an integer", bool: "true or false"}


class Damaged(SdflowError):
    """A file is not as DaCe writes it."""

    def __init__(self, cause: str, location: Location | None = None, remedy: str = RESTORE) -> None:
        super().__init__(cause, location, remedy)


def no_counterpart(what: str, remedy: str = "Rewrite that part in DaCe without it.") -> Unsupported:
    return Unsupported(f"sdflow has no counterpart for {what}.", remedy=remedy)


def quoted(value: object) -> str:
    """A value from the file, short and on one line."""
    return repr(value[:60]) if isinstance(value, str) else type(value).__name__


@dataclass(frozen=True, eq=False)
class Part:
    """A JSON value. A member that is left out is a part too, and holds None."""

    data: Any
    parent: Part | None = None
    key: str | int = ""

    def __getitem__(self, key: str) -> Part:
        return Part(self.of(dict, {}).get(key), self, key)

    def __bool__(self) -> bool:
        return self.data is not None

    def __iter__(self) -> Iterator[Part]:
        return (Part(member, self, at) for at, member in enumerate(self.of(list, [])))

    def items(self) -> list[tuple[str, Part]]:
        return [(key, self[key]) for key in self.of(dict, {})]

    def pairs(self) -> list[tuple[Part, Part]]:
        if any(len(pair.of(list)) != 2 for pair in self):
            raise self.damaged("Expected a list of pairs.")
        return [(first, second) for first, second in self]

    @property
    def root(self) -> Part:
        return self.parent.root if self.parent is not None else self

    @property
    def member_name(self) -> str:
        """A member of an enumeration, which DaCe 2 writes as an object if it has parameters."""
        return self.type.rpartition(".")[2] if isinstance(self.data, dict) else self.of(str, "Default")

    def of(self, kind: type[T], default: T | None = None) -> T:
        """The value, which must be of this type."""
        value = default if self.data is None else self.data
        if type(value) is not kind:
            raise self.damaged(f"Expected {_JSON_NAMES[kind]}.")
        assert isinstance(value, kind)
        return value

    def get(self, name: str) -> Part:
        """One of the properties, which DaCe keeps under "attributes"."""
        return self["attributes"][name]

    @property
    def type(self) -> str:
        return self["type"].of(str)

    @property
    def text(self) -> str:
        """An expression or a piece of code, in any of the forms that DaCe writes one."""
        if isinstance(self.data, dict):
            if self["language"].of(str, "Python") != "Python" and self["string_data"].of(str, "").strip():
                language = self["language"].of(str)
                what = "C++ code" if language == "CPP" else f"code in the language {quoted(language)}"
                raise no_counterpart(what, "Write it in Python, or save the graph before library nodes are expanded.")
            return (self["main"] or self["string_data"]).of(str, "")
        return str(self.data) if isinstance(self.data, int | float) else self.of(str)

    @property
    def id(self) -> str:
        """Nodes have numbers, which edges write as strings."""
        return str(self.data) if type(self.data) is int else self.of(str)

    @property
    def path(self) -> str:
        if self.parent is None:
            return ""
        step = f"[{self.key}]" if isinstance(self.key, int) else "." + re.sub(r"\W", "?", self.key[:60])
        return (self.parent.path + step).lstrip(".")

    @property
    def location(self) -> Location | None:
        info = self.get("debuginfo")
        file, line = info["filename"].of(str, ""), info["start_line"].of(int, 0)
        if info["file_index"]:
            files = dict(enumerate(self.root["source_files"]))
            file = files[at].of(str) if (at := info["file_index"].of(int)) in files else ""
        name = re.sub(r"[^\w.+ -]", "?", re.split(r"[/\\]", file)[-1][:100])
        return Location(name, line) if name and 0 < line < 2**31 else None

    def damaged(self, cause: str) -> SdflowError:
        return _placed(Damaged(cause), self.path)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """An error in the block that names no place yet is about this part."""
        try:
            yield
        except SdflowError as error:
            if hasattr(error, "place"):
                raise
            label = self.data.get("label") if isinstance(self.data, dict) else None
            about = f" ({quoted(label)}{f' at {self.location}' if self.location else ''})" if label else ""
            raise _placed(error, self.path + about) from None


def _placed(error: SdflowError, place: str) -> SdflowError:
    kind = Unsupported if isinstance(error, Unsupported) else Damaged
    placed = kind(f"{place}: {error.cause}" if place else error.cause, remedy=error.remedy or RESTORE)
    placed.__dict__["place"] = place
    return placed
