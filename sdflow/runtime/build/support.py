"""The runtime's own C++ files. Each is built once, in the background, while the first program is traced."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Generic, TypeVar

from sdflow.runtime.build import cache
from sdflow.runtime.build.processes import in_background

T = TypeVar("T")

_RUNTIME = Path(__file__).parents[1]
# Python's own functions come from the process that loads the library.
_LINKING = ("-undefined", "dynamic_lookup") if sys.platform == "darwin" else ()


def source_and_flags(path: Path, *versions: object) -> tuple[str, Sequence[str]]:
    """What the toolchain builds a file from. A change of `versions` makes it build again."""
    stamp = cache.digest((_RUNTIME / "table.h").read_bytes(), *versions)
    return path.read_text(encoding="utf-8"), (
        "-O1",
        "-fno-openmp",
        f"-I{_RUNTIME}",
        f"-DSDFLOW_BUILD={stamp}",
        *_LINKING,
    )


class Background(Generic[T]):
    """A value that is made once. An attempt that fails is made anew when the value is next asked for."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._attempt: Future[T] | None = None
        os.register_at_fork(after_in_child=self._forget_unfinished)

    def start(self) -> Future[T]:
        if self._attempt is None or (self._attempt.done() and self._attempt.exception()):
            self._attempt = in_background(self._make)
        return self._attempt

    def __call__(self) -> T:
        return self.start().result()

    def if_ready(self) -> T | None:
        attempt = self._attempt
        return attempt.result() if attempt and attempt.done() and not attempt.exception() else None

    def _forget_unfinished(self) -> None:
        if self._attempt and not self._attempt.done():
            self._attempt = None
