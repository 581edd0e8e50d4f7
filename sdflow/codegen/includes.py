"""The headers of primitives, which generated code includes by name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache

from sdflow.codegen.abi import HEADERS


@cache
def header_text(name: str) -> str:
    return (HEADERS / name).read_text(encoding="utf-8")


def self_contained(source: str, without: Iterable[str] = ()) -> str:
    """The source with each of our headers written out where it is first included, but for those `without`."""
    seen = set(without)

    def expanded(text: str) -> Iterator[str]:
        for line in text.splitlines(keepends=True):
            if not line.startswith('#include "'):
                yield line
            elif (name := line.split('"')[1]) not in seen:
                seen.add(name)
                yield from expanded(header_text(name))

    return "".join(expanded(source))
