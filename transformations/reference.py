"""The reference page, made from the docstrings and fields: python -m sdflow.transformations.reference"""

from __future__ import annotations

import dataclasses
import inspect
import re
from collections.abc import Iterator
from typing import Any

from sdflow.ir.plain import to_plain
from sdflow.transformations import Transformation, catalog

_SUBJECTS = {
    "maps": "Maps",
    "fusion": "Fusion",
    "data": "Data",
    "reductions": "Reductions and library nodes",
    "sparse": "Sparse tensors",
    "algebra": "Algebra",
    "differentiation": "Derivatives",
    "control": "Control flow",
    "cleanup": "Cleanup",
    "offload": "GPU",
    "tiles": "Tiles and tensor cores",
    "distribution": "MPI",
}
_INTRODUCTION = """# Transformation reference

Generated from the code by `python -m sdflow.transformations.reference > docs/transformation-reference.md`.
[Transformations](transformations.md) says how to apply them. In the examples, `(t)` declares a tensor of the scope,
and `(add)=` is an update through a WCR."""
_TABLE_ROW = re.compile(r"\w+ {2,}\S")


def page() -> str:
    parts = [_INTRODUCTION]
    for package, heading in _SUBJECTS.items():
        kinds = [kind for kind in catalog().values() if kind.__module__.startswith(f"sdflow.transformations.{package}")]
        rows = (f"| [{kind.__name__}](#{kind.__name__.lower()}) | {kind.summary()} |" for kind in kinds)
        parts += [f"## {heading}", "\n".join(["| Name | What it does |", "|---|---|", *rows])]
        parts += [paragraph for kind in kinds for paragraph in _entry(kind)]
    return "\n\n".join(parts) + "\n"


def _entry(kind: type[Transformation[Any]]) -> Iterator[str]:
    usual = kind()
    defaults = ((field.name, to_plain(getattr(usual, field.name))) for field in dataclasses.fields(kind))
    signature = ", ".join(f"{name}={tuple(value) if isinstance(value, list) else value!r}" for name, value in defaults)
    yield f"### {kind.__name__}"
    yield f"`{kind.__name__}({signature})`"
    for paragraph in (inspect.getdoc(kind) or "").split("\n\n"):
        is_laid_out = paragraph.startswith(("before:", "after:", " ")) or _TABLE_ROW.match(paragraph)
        yield f"```text\n{paragraph}\n```" if is_laid_out else paragraph


if __name__ == "__main__":
    print(page(), end="")
