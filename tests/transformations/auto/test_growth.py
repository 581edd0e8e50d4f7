"""Optimising takes work in proportion to the program. Work is counted in calls, which no other process can disturb."""

import cProfile

import pytest

import sdflow
from benchmarks.large_programs import FAMILIES
from sdflow.transformations import Specialize, optimize


def calls_to_optimise(name, size, folder):
    function, arguments = FAMILIES[name][0](folder, size)
    graph = sdflow.program(function).to_graph(*arguments)
    with cProfile.Profile() as profile:
        Specialize().apply(graph)
        sdflow.validate(optimize(graph))
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize(("name", "size"), [("arrays", 15), ("loops", 15)])
def test_four_times_the_program_is_not_much_more_than_four_times_the_work(name, size, tmp_path):
    small, large = (calls_to_optimise(name, count, tmp_path) for count in (size, 4 * size))
    assert large < 4.8 * small
