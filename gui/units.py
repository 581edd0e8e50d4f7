"""Measurements and messages as short text."""

from __future__ import annotations

import re
from collections.abc import Sequence


def _scaled(value: float, units: Sequence[str]) -> str:
    for unit in units:
        if value < 999.5 or unit == units[-1]:
            break
        value /= 1000
    return f"{value:.3g} {unit}" if value < 999.5 else f"{value:,.0f} {unit}"


def bytes_text(count: float) -> str:
    return _scaled(count, ("B", "kB", "MB", "GB", "TB"))


def bandwidth_text(rate: float | None) -> str:
    return f"{bytes_text(rate)}/s" if rate else ""


def seconds_text(seconds: float) -> str:
    return _scaled(seconds * 1e9, ("ns", "µs", "ms", "s"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def operations_text(count: float) -> str:
    return _scaled(count, ("op", "kop", "Mop", "Gop", "Top"))


def speed_text(rate: float | None) -> str:
    return f"{operations_text(rate)}/s" if rate else ""


def change_text(ratio: float) -> str:
    """Of a time against an earlier one."""
    if 0.5 < ratio < 2:
        return f"{ratio - 1:+z.0%}"
    return f"{ratio:.3g}x slower" if ratio > 1 else f"{1 / ratio:.3g}x faster"


def quoted(message: str) -> str:
    """Messages put code in backticks, which suit a terminal."""
    return re.sub(r"`([^`\n]*)`", r"“\1”", message)
