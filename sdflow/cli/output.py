"""What commands print. Results go to standard output, and remarks to standard error."""

from __future__ import annotations

import difflib
import json
import sys
from collections.abc import Iterable


def answer(text: object, data: object, as_json: bool) -> None:
    print(json.dumps(data, indent=2, allow_nan=False) if as_json else text)


def remark(text: str) -> None:
    print(text, file=sys.stderr)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A question about the nearest name, if one is near."""
    by_lower_case = {other.lower(): other for other in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f"Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def print_version() -> None:
    from importlib.metadata import version

    print("sdflow", version("sdflow"))
