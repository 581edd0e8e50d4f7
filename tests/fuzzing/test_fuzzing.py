"""A few seeds of each trial. Enough of them must get past the first checks to mean something."""

from collections import Counter

import pytest

from tests.fuzzing import trials

FEW_GRAPHS = 7


def test_expressions():
    assert Counter(map(trials.expressions, range(1500)))["read"] > 300


def test_sdflow_files():
    assert Counter(trials.sdflow_files(seed, FEW_GRAPHS) for seed in range(100)).keys() == {
        "refused",
        "invalid",
        "valid",
    }


def test_sdfg_files():
    assert Counter(map(trials.sdfg_files, range(40))).keys() >= {"refused", "valid"}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_valid_graph_stays_within_its_tensors():
    assert Counter(trials.interpreted_graphs(seed, FEW_GRAPHS) for seed in range(8))["ran"] >= 2
