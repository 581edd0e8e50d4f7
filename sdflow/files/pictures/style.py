"""The visual language of pictures and the editor's canvas: colours, and the measures of text."""

from __future__ import annotations

import textwrap
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

FONTS = ("DejaVu Sans Mono", "Menlo", "Liberation Mono", "monospace")
TEXT_SIZE, SMALL_SIZE = 12, 10
LINE_HEIGHT = 16
_ADVANCE = 0.605
"""The width of a character of each of `FONTS`, in ems. So layout needs no font."""

_COLUMNS, _ROWS = 60, 16


@dataclass(frozen=True, eq=False)
class Theme:
    """`tones` has a colour for each schedule, each storage, and each other kind of element."""

    name: str
    background: str
    card: str
    text: str
    muted: str
    tones: Mapping[str, str]

    def tint(self, tone: str, strength: float) -> str:
        return mix(self.background, self.tones[tone], strength)

    def ink(self, tone: str) -> str:
        """For text on a tint of the same tone."""
        return mix(self.tones[tone], self.text, 0.3)


_TONES = {
    # tone: (light, dark)
    "plain": ("#7b8696", "#7f8a9c"),
    "edge": ("#66717f", "#8893a4"),
    "wcr": ("#d6246e", "#ff6fa8"),
    "loop": ("#b7791f", "#e2b04f"),
    "branch": ("#c2572b", "#ee8f66"),
    "library": ("#5a55d2", "#9b98f7"),
    "host": ("#3574c4", "#6aa7f0"),
    "gpu_global": ("#2b8a3e", "#63c675"),
    "gpu_shared": ("#d9730d", "#f5a14b"),
    "register": ("#9148c9", "#c48df0"),
    "map": ("#5c7397", "#8aa2c8"),
    "sequential": ("#857a6b", "#ada18f"),
    "unrolled": ("#a3683a", "#d19a6c"),
    "mpi_rank": ("#c23f55", "#f08091"),
    "cpu_thread": ("#2468d6", "#5f9df7"),
    "gpu_cluster": ("#0b7f6f", "#3ec7b0"),
    "gpu_block": ("#3b8f22", "#7acb55"),
    "gpu_warp": ("#8f8a00", "#c9c445"),
    "gpu_thread": ("#0a89ad", "#45c1e6"),
    "vector": ("#ad3fbd", "#dd85ea"),
}
LIGHT = Theme("light", "#fbfcfd", "#ffffff", "#1c2330", "#626d7d", {tone: both[0] for tone, both in _TONES.items()})
DARK = Theme("dark", "#14171c", "#232831", "#e3e7ee", "#939daf", {tone: both[1] for tone, both in _TONES.items()})
THEMES = {theme.name: theme for theme in (LIGHT, DARK)}


@lru_cache(maxsize=1024)
def mix(base: str, other: str, share: float) -> str:
    channels = zip(bytes.fromhex(base[1:]), bytes.fromhex(other[1:]), strict=True)
    return "#" + bytes(round(a + (b - a) * share) for a, b in channels).hex()


def text_width(text: str, size: float = TEXT_SIZE) -> float:
    wide = 0 if text.isascii() else sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return (len(text) + wide) * size * _ADVANCE


def printable(text: str) -> str:
    """Without control characters, which XML and Graphviz cannot hold."""
    return text if text.isprintable() else "".join(letter if letter.isprintable() else " " for letter in text)


def wrapped(text: str) -> list[str]:
    """Lines that fit a node. Only what would fill a screen is cut short."""
    text = printable(text[: 2 * _COLUMNS * _ROWS])
    if len(text) <= _COLUMNS:
        return [text] if text else []
    return textwrap.wrap(text, _COLUMNS, max_lines=_ROWS, placeholder=" …", break_on_hyphens=False)
