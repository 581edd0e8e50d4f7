"""What a transformation's docstring says."""

from __future__ import annotations

import inspect
import re
from functools import cache
from typing import NamedTuple

from sdflow.gui.model.sweeps import choices
from sdflow.transformations import catalog
from sdflow.transformations.core.base import parameter_types


class Manual(NamedTuple):
    """`searched` has all its words, with the names of its parameters and of their values."""

    summary: str
    example: str
    parameters: dict[str, str]
    searched: str


@cache
def described(name: str) -> Manual:
    """Each parameter starts a line, with its meaning at least two spaces on."""
    text = inspect.getdoc(catalog()[name]) or ""
    summary, _, rest = text.partition("\n\n")
    found = re.findall(r"^(\w+)  +(.*(?:\n +.*)*)", rest, re.MULTILINE)
    parameters = {parameter: " ".join(meaning.split()) for parameter, meaning in found}
    words = (word for field, hint in parameter_types(catalog()[name]).items() for word in (field, *choices(hint)))
    searched = " ".join([name, text, *map(str, words)]).lower()
    return Manual(" ".join(summary.split()), rest.partition("\n\n")[0], parameters, searched)
