"""What sdflow raises, and the data that its messages are made from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Location:
    """A place in the user's source. `file` is a bare name, so that saved graphs hold no paths."""

    file: str
    line: int
    column: int = 0
    end_column: int = 0
    text: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def excerpt(self) -> str:
        """The source line, with the place underlined."""
        code = self.text.strip()
        if not code:
            return ""
        start = max(self.column - (len(self.text) - len(self.text.lstrip())), 0)
        width = min(self.end_column - self.column, len(code) - start)
        return f"    {code}" + (f"\n    {' ' * start}{'^' * width}" if width > 0 else "")


def describe(cause: str, location: Location | None, *details: str) -> str:
    """A message in the house form: the place and the cause, the source line, then the rest."""
    lines = [f"{location}: {cause}", location.excerpt()] if location else [cause]
    return "\n".join(line for line in (*lines, *details) if line)


def _bindings(values: Mapping[str, int]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in values.items())


@dataclass(frozen=True)
class Touch:
    """One side of a witness: the index values of an iteration, and what it does to the element."""

    iteration: Mapping[str, int]
    verb: str
    element_id: int = 0


@dataclass(frozen=True)
class Witness:
    """Concrete sizes, two iterations, and the element of a tensor that both touch."""

    sizes: Mapping[str, int]
    tensor: str
    element: tuple[int, ...]
    first: Touch
    second: Touch

    def __str__(self) -> str:
        def who(touch: Touch) -> str:
            return f"iteration {_bindings(touch.iteration)}" if touch.iteration else "another step"

        element = f"{self.tensor}[{', '.join(map(str, self.element))}]" if self.element else self.tensor
        text = f"{who(self.second)} {self.second.verb} {element}, which {who(self.first)} {self.first.verb}."
        return f"With {_bindings(self.sizes)}, {text}" if self.sizes else text[0].upper() + text[1:]


@dataclass(frozen=True)
class Refusal:
    """Why a graph is invalid, or a transformation does not apply. `element_ids` are the parts at fault."""

    reason: str
    location: Location | None = None
    witness: Witness | None = None
    remedy: str = ""
    element_ids: tuple[int, ...] = ()

    def __str__(self) -> str:
        return describe(self.reason, self.location, str(self.witness or ""), self.remedy)


class SdflowError(Exception):
    """Something is wrong with a program, a graph, a file or the installation."""

    def __init__(self, cause: str, location: Location | None = None, remedy: str = "") -> None:
        super().__init__(describe(cause, location, remedy))
        self.cause, self.location, self.remedy = cause, location, remedy


class Unsupported(SdflowError):
    """A program or file uses something that sdflow has no counterpart for."""


class MissingDependency(SdflowError):
    """A compiler, driver or extra is not installed."""


class ProgramRaised(SdflowError):
    """The user's own code raised an exception, compiled or not."""


class Mismatch(SdflowError):
    """Two graphs that should compute the same do not."""


class Refused(SdflowError):
    """A transformation does not apply. The graph is as it was."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(str(refusal))
        self.refusal = refusal

    def __reduce__(self) -> tuple[type[Refused], tuple[Refusal]]:
        return type(self), (self.refusal,)


class InvalidGraph(SdflowError):
    """A graph breaks the rules of the IR."""

    def __init__(self, problems: Sequence[Refusal]) -> None:
        super().__init__("\n\n".join(map(str, problems)))
        self.problems = tuple(problems)

    def __reduce__(self) -> tuple[type[InvalidGraph], tuple[Sequence[Refusal]]]:
        return type(self), (self.problems,)
