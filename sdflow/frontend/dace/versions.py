"""What differs between the releases of DaCe that save a file."""

from __future__ import annotations

import enum
import re

from sdflow.errors import Unsupported
from sdflow.frontend.dace.parts import Part, quoted

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_TYPE_NAMES = {"i": "int", "u": "uint", "f": "float", "bf": "bfloat", "c": "complex"}
_TYPED_NUMBER = re.compile(rf"(?<![\w.])({_NUMBER}|\([-+\d.eE ]+j\))({'|'.join(_TYPE_NAMES)})(8|16|32|64|128)\b")


class Version(enum.Enum):
    """From 2.0.0b1 on, a nested SDFG sees the whole of each array that it is given, and `%` is C's.

    The alphas of 2.0 keep the old rules, but builds between the last of them and the first beta may not.
    """

    OLD = enum.auto()
    ALPHA = enum.auto()
    NEW = enum.auto()

    @classmethod
    def of(cls, sdfg: Part) -> Version:
        text = sdfg["dace_version"].of(str, "0.")
        if not text.startswith(("0.", "1.", "2.")):
            remedy = "Upgrade sdflow, or save the graph with DaCe 1 or 2."
            raise Unsupported(
                f"It was saved by DaCe {quoted(text)}, whose graphs may mean something else.", None, remedy
            )
        return cls.ALPHA if text.startswith("2.0.0a") else cls.NEW if text.startswith("2.") else cls.OLD


def as_python(text: str) -> str:
    """DaCe 2 writes a symbol as `$N`, and a number with its type as `1i64`."""
    return _TYPED_NUMBER.sub(lambda m: f"{_TYPE_NAMES[m[2]]}{m[3]}({m[1]})", re.sub(r"\$(?=\w)", "", text))
