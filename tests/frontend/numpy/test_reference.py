"""The page of supported NumPy."""

from pathlib import Path

from sdflow.frontend.numpy import table
from sdflow.frontend.reference import page

SAVED = (Path(__file__).parents[3] / "docs" / "numpy.md").read_text()


def test_the_page_is_current():
    assert page(SAVED) == SAVED, "Run: python -m sdflow.frontend.reference docs/numpy.md"


def test_it_has_every_public_entry():
    for entry in (*table.FUNCTIONS.values(), *table.METHODS.values(), *table.ATTRIBUTES.values()):
        assert f"`{entry.name}" in SAVED or entry.is_internal
