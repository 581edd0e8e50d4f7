"""Values as plain JSON data and back, guided by their declared types."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from functools import cache
from typing import Any, NoReturn, TypeAlias

import numpy as np

from sdflow.errors import SdflowError, Unsupported
from sdflow.ir.declarations import PARSERS, Declared, declared, properties_of
from sdflow.ir.dtypes import dtype_name
from sdflow.ir.postfix import from_postfix, to_postfix
from sdflow.ir.scalar import Scalar

Read: TypeAlias = Callable[[Any], Any]

EXACT_INTEGERS = 2**53
"""Larger integers are written as strings, since many JSON tools would round them."""

NUMBER_STRINGS: dict[type, str] = {int: r"-?[0-9]{16,400}", float: r"-?inf|nan"}
MAX_UNTYPED_DEPTH = 32

_ATOM_NAMES = {bool: "true or false", int: "an integer", float: "a number", str: "a string", type(None): "null"}


class Misfit(SdflowError):
    """Data is not of its declared type. `path` leads to the place from the outermost value."""

    def __init__(self, cause: str, path: tuple[str | int, ...] = (), remedy: str = "") -> None:
        place = "".join(f"[{step}]" if isinstance(step, int) else f".{step[:40]}" for step in path).lstrip(".")
        super().__init__(f"{place}: {cause}" if place else cause, remedy=remedy)
        self.problem, self.path = cause, path

    @classmethod
    def at(cls, step: str | int, error: SdflowError) -> Misfit:
        if isinstance(error, Misfit):
            return cls(error.problem, (step, *error.path), error.remedy)
        return cls(error.cause, (step,), error.remedy)


class WrongKind(Misfit):
    """The data is not even the right kind of JSON value, so a union tries its other members."""


def refuse(data: Any, expected: str) -> NoReturn:
    found = "an object" if isinstance(data, dict) else "a list" if isinstance(data, list) else repr(data)[:60]
    raise WrongKind(f"Expected {expected}, but found {found}.")


class Encoder:
    """Turns values into JSON data. Files refine it."""

    def __init__(self) -> None:
        self._by_type: dict[type, Callable[[Any], Any]] = {}

    def encode(self, value: Any) -> Any:
        cls = type(value)
        if cls is str or cls is bool or value is None:
            return value
        if cls not in self._by_type:
            self._by_type[cls] = self.method_for(cls)
        return self._by_type[cls](value)

    def method_for(self, cls: type) -> Callable[[Any], Any]:
        methods: tuple[tuple[Any, Callable[[Any], Any]], ...] = (
            (Enum, lambda value: value.value),
            (np.generic, lambda value: self.encode(value.item())),
            (str, str),
            (int, lambda value: value if abs(value) <= EXACT_INTEGERS else str(value)),
            (float, lambda value: value if math.isfinite(value) else str(value)),
            (np.dtype, cache(dtype_name)),
            (tuple(PARSERS), self.text),
            (Scalar, to_postfix),
            (Mapping, self.mapping),
            ((tuple, list), lambda values: list(map(self.encode, values))),
        )
        return next((method for base, method in methods if issubclass(cls, base)), self.record)

    def text(self, value: Any) -> str:
        return str(value)

    def mapping(self, value: Mapping[str, Any]) -> Any:
        return {key: self.encode(member) for key, member in value.items()}

    def record(self, value: Any) -> dict[str, Any]:
        if not dataclasses.is_dataclass(value) or isinstance(value, type):
            raise Unsupported(f"A {type(value).__name__} cannot be written as plain data.")
        return {field.name: self.encode(getattr(value, field.name)) for field in dataclasses.fields(value)}


class Decoder:
    """Turns JSON data into values, with one method for each kind of declaration. Files refine it."""

    def __init__(self) -> None:
        self._readers: dict[str, Read] = {}
        self._fields: dict[type, dict[str, Read]] = {}

    def reader(self, hint: Any) -> Read:
        key = f"{hint!r} {id(hint) if isinstance(hint, type) else ''}"  # unions in different orders are equal
        if key not in self._readers:
            self._readers[key] = lambda data: self._readers[key](data)  # for types that contain themselves
            try:
                what = declared(hint)
                self._readers[key] = getattr(self, f"read_{what.kind}")(what)
            except Unsupported:
                del self._readers[key]
                raise
        return self._readers[key]

    def read_any(self, what: Declared) -> Read:
        return untyped

    def read_atom(self, what: Declared) -> Read:
        cls = what.of

        def read(data: Any) -> Any:
            if type(data) is cls:
                return data
            if isinstance(data, str) and cls in NUMBER_STRINGS and re.fullmatch(NUMBER_STRINGS[cls], data):
                return cls(data)
            if cls in NUMBER_STRINGS and type(data) in NUMBER_STRINGS and abs(data) <= 2**64 and cls(data) == data:
                return cls(data)
            refuse(data, _ATOM_NAMES[cls])

        return read

    def read_choice(self, what: Declared) -> Read:
        def read(data: Any) -> Any:
            if data not in what.members:
                refuse(data, f"one of {', '.join(map(str, what.members))}")
            return what.of(data) if what.of else what.members[what.members.index(data)]

        return read

    def read_text(self, what: Declared) -> Read:
        parse = self.parser(what.of)
        return lambda data: parse(str(data)) if type(data) in (str, int) else refuse(data, f"a {what.of.__name__}")

    def parser(self, cls: type) -> Callable[[str], Any]:
        return PARSERS[cls]

    def read_scalar(self, what: Declared) -> Read:
        def read(data: Any) -> Scalar:
            if not isinstance(data, list) or not all(isinstance(instruction, str) for instruction in data):
                refuse(data, "a list of instructions")
            return from_postfix(data)

        return read

    def read_list(self, what: Declared) -> Read:
        member = self.reader(what.members[0])
        return lambda data: read_all([member] * len(as_list(data)), data)

    def read_tuple(self, what: Declared) -> Read:
        members = [self.reader(member) for member in what.members]
        count = len(members)
        return lambda data: read_all(members, data) if len(as_list(data)) == count else refuse(data, f"{count} values")

    def read_mapping(self, what: Declared) -> Read:
        member = self.reader(what.members[0])
        return lambda data: read_members(dict.fromkeys(as_object(data), member), data)

    def read_record(self, what: Declared) -> Read:
        return lambda data: self.make(what.of, data)

    def read_element(self, what: Declared) -> Read:
        raise Unsupported(f"A {what.of.__name__} is part of a graph, and no plain value.")

    def read_union(self, what: Declared) -> Read:
        """The first member that fits is taken. If none does, the complaint is that of the one that came closest."""
        optional = type(None) in what.members
        members = [self.reader(member) for member in what.members if member is not type(None)]

        def read(data: Any) -> Any:
            if data is None and optional:
                return None
            errors: list[SdflowError] = []
            for member in members:
                try:
                    return member(data)
                except SdflowError as error:
                    errors.append(error)
            raise max(errors, key=lambda error: (len(getattr(error, "path", ())), not isinstance(error, WrongKind)))

        return read

    def field_readers(self, cls: type) -> dict[str, Read]:
        return {name: self.reader(field.hint) for name, field in properties_of(cls).items()}

    def make(self, cls: type, data: Any) -> Any:
        """An instance of a dataclass."""
        if cls not in self._fields:
            self._fields[cls] = self.field_readers(cls)
        readers = self._fields[cls]
        if not as_object(data).keys() <= readers.keys():
            stray = next(name for name in data if name not in readers)
            raise Misfit(f"{cls.__name__} has no {stray[:60]!r}.", remedy=f"It has: {', '.join(readers) or 'nothing'}.")
        missing = [name for name in _required(cls) if name not in data]
        if missing:
            raise Misfit(f"{cls.__name__} lacks {missing[0]!r}.")
        values = read_members(readers, data)
        try:
            return cls(**values)
        except (TypeError, ValueError) as error:
            raise Misfit(f"This is no valid {cls.__name__}: {error}.") from None


@cache
def _required(cls: type) -> list[str]:
    return [name for name, field in properties_of(cls).items() if field.default is dataclasses.MISSING]


def as_list(data: Any) -> list[Any] | tuple[Any, ...]:
    return data if isinstance(data, list | tuple) else refuse(data, "a list")


def as_object(data: Any) -> dict[str, Any]:
    return data if isinstance(data, dict) else refuse(data, "an object")


def read_all(readers: Iterable[Read], data: Iterable[Any]) -> tuple[Any, ...]:
    values: list[Any] = []
    try:
        for read, member in zip(readers, data, strict=True):
            values.append(read(member))
    except SdflowError as error:
        raise Misfit.at(len(values), error) from None
    return tuple(values)


def read_members(readers: Mapping[str, Read], data: Mapping[str, Any]) -> dict[str, Any]:
    values = {}
    for name, member in data.items():
        try:
            values[name] = readers[name](member)
        except SdflowError as error:
            raise Misfit.at(name, error) from None
    return values


def untyped(data: Any) -> Any:
    """Data of no declared type, if it is shallow enough for any walk over it."""
    level = [data]
    for _ in range(MAX_UNTYPED_DEPTH):
        level = [member for value in level for member in _members(value)]
        if not level:
            return data
    raise Misfit(f"A value is nested more than {MAX_UNTYPED_DEPTH} deep.")


def _members(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


_ENCODER, _DECODER = Encoder(), Decoder()


def to_plain(value: Any) -> Any:
    return _ENCODER.encode(value)


def from_plain(data: Any, hint: Any) -> Any:
    """The value of type `hint` that `data` stands for. The first member of a union that fits is taken."""
    return _DECODER.reader(hint)(data)
