"""Measurements as short text."""

from __future__ import annotations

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
