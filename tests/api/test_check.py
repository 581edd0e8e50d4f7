"""`sdflow.check` lists every refusal, and a refusal shows the user's own line."""

import traceback

import networkx as nx
import numpy as np
import pytest

import sdflow
from sdflow.cli import main
from sdflow.errors import Unsupported


def _helper(x):
    return len({1, 2}) * x


def troubled(x, n):
    doubled = _helper(x)
    x += doubled
    for step in range(n):
        if x[0] > step:
            x = x.view(np.int64)
    with np.printoptions(precision=2) as file:
        x[0] = np.outer(x, x).sum(axis=x.argmax())[0]
    return file


def test_lists_all_refusals_and_runs_nothing():
    x = np.ones(3)
    found = sdflow.check(troubled, x, 4)
    assert [refusal.location.text.split()[0] for refusal in found] == ["return", "x", "with", "x[0]"]
    assert all(refusal.remedy for refusal in found) and (x == 1).all()


def test_a_function_that_compiles_has_none():
    assert sdflow.check(lambda x, scale: x * scale, np.ones(3), scale=2) == []


def test_the_command_lists_them_too(capsys):
    assert main(["check", f"{__file__}:troubled", "x=float64[3]", "n=4"]) == 1
    assert "has 4 problems" in capsys.readouterr().out


def test_a_refusal_inside_a_package_shows_the_users_line_under_few_frames():
    graph = nx.path_graph(3)
    with pytest.raises(Unsupported, match="descendants_at_distance cannot be compiled") as refusal:
        sdflow.program(lambda x: x * len(nx.descendants_at_distance(graph, 0, 1)))(np.ones(3))
    assert refusal.value.location.file == "test_check.py"
    assert len(traceback.extract_tb(refusal.tb)) <= 4
