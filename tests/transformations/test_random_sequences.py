"""A small part of the run that `sequences` makes."""

import pytest

from tests.transformations.sequences import check_sequence


@pytest.mark.parametrize("seed", range(60))
def test_accepted_steps_keep_the_results(seed):
    assert check_sequence(seed, native=seed < 16)
