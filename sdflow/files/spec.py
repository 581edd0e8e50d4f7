"""What reading, writing and the schema agree on: the version, the limits and the types of elements."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from sdflow import ir
from sdflow.errors import SdflowError, Unsupported
from sdflow.ir.declarations import declared, per_class, properties_of

if TYPE_CHECKING:
    from sdflow.symbolic import Expr

FORMAT_NAME = "sdflow"
FORMAT_VERSION = 1

MAX_BYTES = 64 << 20
MAX_ELEMENTS = 250_000
MAX_BRACKETS = 4_000_000
"""Each list or object takes far more memory than text."""
MAX_NESTING = 50
"""Of bodies: maps, loops, branches and regions inside one another."""

TEXTS = ("sources", "notes")
"""The properties of a graph that hold whole texts. These are written as lists of lines, to be friendly to diff."""


class FileError(SdflowError):
    """A file cannot be read or written, is damaged, or passes a limit."""


def too_large() -> SdflowError:
    return SdflowError(f"The text is larger than the limit of {MAX_BYTES >> 20} MiB.")


def check_size(text: str) -> None:
    if len(text) > MAX_BYTES:
        raise too_large()
    if text.count("[") + text.count("{") > MAX_BRACKETS:
        raise SdflowError(f"The text has more than the limit of {MAX_BRACKETS:,} lists and objects.")


def too_many_elements() -> SdflowError:
    return SdflowError(f"The graph has more than the limit of {MAX_ELEMENTS:,} elements.")


def too_deep() -> SdflowError:
    return SdflowError(f"The nesting is deeper than the limit of {MAX_NESTING} scopes.")


class UnknownNode(ir.LibraryNode):
    """A library node of a plug-in that is not imported. `data` is its properties as JSON, to be written back."""

    type_name: str
    data: str = "{}"
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()

    @property
    def INPUTS(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.inputs

    @property
    def OUTPUTS(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.outputs

    def shapes(self, operands: Mapping[str, ir.Operand]) -> Mapping[str, tuple[Expr, ...]]:
        return {}

    def expand(self, build: ir.Builder, operands: Mapping[str, ir.Operand]) -> None:
        raise Unsupported(
            f"The node {self.type_name[:60]!r} belongs to a plug-in that is not imported.",
            self.nearest_location,
            "Import the module that defines it, and load the file again.",
        )


del ir.LIBRARY[UnknownNode.__name__]

_ABSTRACT = (ir.Element, ir.Scope, ir.Nest, ir.Node, ir.Block, ir.LibraryNode, ir.Effect)


def element_types() -> dict[str, type[ir.Element]]:
    """The classes that a file can name: those of the IR, and the library nodes that are imported now."""
    exported = (getattr(ir, name) for name in dir(ir))
    own = {cls.__name__: cls for cls in exported if isinstance(cls, type) and issubclass(cls, ir.Element)}
    return {name: cls for name, cls in (ir.LIBRARY | own).items() if cls not in _ABSTRACT}


@per_class
def references(cls: type[ir.Element]) -> tuple[str, ...]:
    """The properties that point at an element owned by another, and so are written as its id."""
    pointing = (name for name, field in properties_of(cls).items() if declared(field.hint).kind == "element")
    return tuple(name for name in pointing if name not in cls.CHILDREN)


class SourceLines:
    """The lines of a graph's sources. A location's text is not repeated in a file where it is one of them."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self._lines = {name: text.split("\n") for name, text in sources.items()}

    def at(self, file: str, line: int) -> str:
        lines = self._lines.get(file, [])
        return lines[line - 1] if 0 < line <= len(lines) else ""
