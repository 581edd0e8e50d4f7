"""The headers of primitives, which generated code includes by name."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache

from sdflow.codegen.abi import HEADERS

_INCLUDE = re.compile(r'^#include "([\w.]+)"\n', re.MULTILINE)


@cache
def header_text(name: str) -> str:
    return (HEADERS / name).read_text(encoding="utf-8")


def self_contained(source: str, without: Iterable[str] = ()) -> str:
    """The source with each of our headers written out where it is first included, but for those `without`."""
    seen = set(without)

    def expand(include: re.Match[str]) -> str:
        name = include[1]
        if name in seen:
            return ""
        seen.add(name)
        return _INCLUDE.sub(expand, header_text(name))

    return _INCLUDE.sub(expand, source)
