"""Property values as the one line of text that a form shows, and first values for what is newly added."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from sdflow import ir
from sdflow.errors import SdflowError
from sdflow.ir import combiner
from sdflow.ir.declarations import PARSERS, declared, properties_of
from sdflow.ir.dtypes import FLOAT32, dtype_name
from sdflow.ir.names import is_valid_name
from sdflow.ir.plain import to_plain
from sdflow.symbolic import ONE, Condition, Expr, Range, Subset, at_least, parse_range, sym

ScalarParser: TypeAlias = Callable[[str], ir.Scalar]

TUPLE_COMBINERS = {
    make.__name__: make for make in (combiner.argmax, combiner.argmin, combiner.moments, combiner.online_softmax)
}
COMBINERS = (*combiner.REORDERABLE_OPERATIONS, *TUPLE_COMBINERS)

_FIRST_VALUES: dict[Any, Any] = {
    Expr: ONE,
    Range: Range.of(1),
    Subset: Subset(),
    Condition: at_least(sym("N"), 1),
    np.dtype: FLOAT32,
    ir.Scalar: ir.const(True),
    ir.Combiner: combiner.plain("add", FLOAT32),
    ir.Axis: ir.Axis("i", Range.of(1)),
    ir.Binding: ir.Binding("k", ir.const(0)),
}
_NUMBER_NAMES = {int: "an integer", float: "a number"}


def builtin_combiner(name: str, dtype: ir.DType) -> ir.Combiner:
    try:
        return TUPLE_COMBINERS[name](dtype) if name in TUPLE_COMBINERS else combiner.plain(name, dtype)
    except (TypeError, ValueError, OverflowError):
        raise SdflowError(f"{name} does not combine values of {dtype_name(dtype)}.") from None


def builtin_name(value: ir.Combiner) -> str | None:
    """The name from which `builtin_combiner` makes just this combiner."""
    try:
        return value.builtin if value.builtin and builtin_combiner(value.builtin, value.input_dtype) == value else None
    except SdflowError:
        return None


def first_value(hint: Any) -> Any:
    what = declared(hint)
    if what.of in _FIRST_VALUES:
        return _FIRST_VALUES[what.of]
    match what.kind:
        case "choice":
            return what.of(what.members[0]) if what.of else what.members[0]
        case "list" | "tuple":
            return tuple(map(first_value, what.members))
        case "union":
            return first_value(what.members[0])
        case "record" | "element":
            fields = properties_of(what.of).items()
            needed = {name: f.hint for name, f in fields if f.default is dataclasses.MISSING}
            return what.of(**{name: first_value(hint) for name, hint in needed.items()})
    return what.of() if what.of else None


def fits_one_line(hint: Any, depth: int = 0) -> bool:
    what = declared(hint)
    if what.kind in ("list", "tuple", "mapping"):
        return depth == 0 and all(fits_one_line(member, 1) for member in what.members)
    if what.kind == "union":
        return all(fits_one_line(member, depth) for member in what.members)
    return what.kind not in ("record", "element") or what.of is ir.Axis


def to_text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, np.dtype):
        return dtype_name(value)
    if isinstance(value, dict):
        return ", ".join(f"{name} = {to_text(member)}" for name, member in value.items())
    return ", ".join(map(to_text, value)) if isinstance(value, tuple | list) else str(value)


def from_text(text: str, hint: Any, parse_scalar: ScalarParser) -> Any:
    """The inverse of `to_text`. Nothing stands for None where that is allowed."""
    what, text = declared(hint), text.strip()
    match what.kind:
        case "union":
            return _from_union(text, what.members, parse_scalar)
        case "list" | "tuple":
            parts = _between_commas(text)
            hints = what.members * len(parts) if what.kind == "list" else what.members
            if len(parts) != len(hints):
                raise SdflowError(f"This takes {len(hints)} values, between commas.")
            return tuple(from_text(part, member, parse_scalar) for part, member in zip(parts, hints, strict=True))
        case "mapping":
            pairs = (part.partition("=") for part in _between_commas(text))
            return {checked_name(name): from_text(value, what.members[0], parse_scalar) for name, _, value in pairs}
        case "text":
            return PARSERS[what.of](text)
        case "scalar":
            return parse_scalar(text)
        case "record":
            return _axis(text)
        case "choice":
            return _choice(text, what.of, what.members)
    return _atom(text, what.of)


def checked_name(text: str) -> str:
    if not is_valid_name(text.strip()):
        raise SdflowError(f"{text.strip()[:40]!r} is not a name.", remedy="Use letters, digits and underscores.")
    return text.strip()


def _between_commas(text: str) -> list[str]:
    parts, depth = [""], 0
    for letter in text:
        depth += (letter in "([") - (letter in ")]")
        if letter == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += letter
    return [part for part in parts if part.strip()]


def _from_union(text: str, members: tuple[Any, ...], parse_scalar: ScalarParser) -> Any:
    if not text and type(None) in members:
        return None
    *others, last = (member for member in members if member is not type(None))
    for member in others:
        try:
            return from_text(text, member, parse_scalar)
        except SdflowError:
            continue
    return from_text(text, last, parse_scalar)


def _axis(text: str) -> ir.Axis:
    name, found, values = text.partition(" in ")
    if not found:
        raise SdflowError(f"{text[:60]!r} is not an index with its range.", remedy="Write it like i in 0:N.")
    return ir.Axis(checked_name(name), parse_range(values))


def _choice(text: str, enum: Any, members: tuple[Any, ...]) -> Any:
    for member in members:
        if str(member) == text:
            return enum(member) if enum else member
    raise SdflowError(f"{text[:60]!r} is not one of {', '.join(map(str, members))}.")


def _atom(text: str, cls: type | None) -> Any:
    if cls is str:
        return text
    if cls is bool:
        return _choice(text, None, (True, False))
    try:
        return cls(text) if cls else to_plain(json.loads(text))
    except ValueError:
        raise SdflowError(f"{text[:60]!r} is not {_NUMBER_NAMES.get(cls or object, 'JSON')}.") from None
