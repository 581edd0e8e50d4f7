"""What holds for every transformation."""

import inspect
from pathlib import Path

import pytest

from sdflow import transformations
from sdflow.transformations.reference import page

OURS = [kind for kind in transformations.catalog().values() if kind.__module__.startswith("sdflow.")]


@pytest.mark.parametrize("kind", OURS, ids=lambda kind: kind.__name__)
def test_it_is_exported_and_documented(kind):
    assert getattr(transformations, kind.__name__) is kind
    assert "before:" in inspect.getdoc(kind) and "after:" in inspect.getdoc(kind)
    assert f"### {kind.__name__}\n" in page()


def test_the_reference_page_is_current():
    saved = Path(__file__).parents[2] / "docs" / "transformation-reference.md"
    assert saved.read_text() == page(), f"Run: python -m sdflow.transformations.reference > docs/{saved.name}"
