"""The colours of the window, in each theme of the pictures."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from string import Template

from PySide6.QtGui import QColor, QPalette
from PySide6.QtWidgets import QApplication

from sdflow.files.pictures.style import DARK, FONTS, LIGHT, Theme, mix

FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Look:
    theme: Theme
    window: str
    panel: str
    field: str
    border: str
    accent: str
    good: str
    warm: str
    bad: str

    @property
    def text(self) -> str:
        return self.theme.text

    @property
    def muted(self) -> str:
        return self.theme.muted

    @property
    def hover(self) -> str:
        return mix(self.panel, self.text, 0.07)

    @property
    def selected(self) -> str:
        return mix(self.panel, self.accent, 0.2)

    def colour(self, name: str) -> str:
        """One of the window's colours, or a tone of the theme."""
        return self.theme.tones.get(name) or str(getattr(self, name))


LOOKS = {
    "light": Look(LIGHT, "#eef0f4", "#ffffff", "#f6f7f9", "#d8dce3", "#2563eb", "#1a8a45", "#c77700", "#d92d3a"),
    "dark": Look(DARK, "#20242c", "#1a1e24", "#12151a", "#303642", "#4c8dff", "#4cc47a", "#f0a93b", "#ff6b72"),
}
_current = [LOOKS["light"]]


def look() -> Look:
    return _current[0]


def apply_look(name: str) -> None:
    application = QApplication.instance()
    assert isinstance(application, QApplication)
    if application.styleSheet() and look() is LOOKS[name]:
        return
    colours = _current[0] = LOOKS[name]
    if not application.styleSheet():
        application.setStyle("Fusion")
    application.setPalette(_palette(colours))
    application.setStyleSheet(Template((FOLDER / "style.qss").read_text()).substitute(_variables(colours)))


def _variables(colours: Look) -> dict[str, object]:
    derived = {name: colours.colour(name) for name in ("text", "muted", "hover", "selected")}
    own = {name: value for name, value in vars(colours).items() if name != "theme"}
    return (
        own
        | derived
        | {
            "canvas": colours.theme.background,
            "faint": mix(colours.panel, colours.muted, 0.55),
            "notice": mix(colours.panel, colours.warm, 0.16),
            "alarm": mix(colours.panel, colours.bad, 0.14),
            "mono": ", ".join(f'"{family}"' for family in FONTS),
            "images": FOLDER.as_posix(),
        }
    )


def _palette(colours: Look) -> QPalette:
    role, palette = QPalette.ColorRole, QPalette(QColor(colours.window), QColor(colours.window))
    roles = {
        colours.text: (role.WindowText, role.Text, role.ButtonText, role.ToolTipText, role.HighlightedText),
        colours.panel: (role.Base, role.AlternateBase, role.ToolTipBase),
        colours.selected: (role.Highlight,),
        colours.accent: (role.Link,),
        mix(colours.panel, colours.muted, 0.7): (role.PlaceholderText,),
    }
    for colour, used_for in roles.items():
        for each in used_for:
            palette.setColor(each, QColor(colour))
    return palette
