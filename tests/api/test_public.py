"""What was published stays: the names of docs/api.md, and the parameters and flags of promised.txt.

A release adds its new transformations and flags to that file with `python -m tests.api.test_public`.
"""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import pytest
import typer

import sdflow
from sdflow import ir, transformations
from sdflow.api.explain import Report
from sdflow.api.profile import KernelProfile, Profile
from sdflow.api.sweep import Point, Sweep
from sdflow.api.tune import Tuning
from sdflow.api.verify import Verified
from sdflow.cli import COMMANDS
from sdflow.codegen.standalone import Standalone

PAGE = (Path(__file__).parents[2] / "docs" / "api.md").read_text(encoding="utf-8")
PROMISED = Path(__file__).with_name("promised.txt")
SECTIONS = dict(re.findall(r"^## `?([\w.]+)`?\n(.*?)(?=^## |\Z)", PAGE, re.DOTALL | re.MULTILINE))


def rows(section):
    """What each cell of the tables has in backticks."""
    lines = [line.split("|")[1:-1] for line in SECTIONS[section].splitlines() if line.startswith("|")]
    return [[re.findall("`(.+?)`", cell) for cell in cells] for cells in lines if "`" in cells[0]]


def name_of(entry):
    return entry.partition("(")[0]


def assert_has(owner, entry):
    name = name_of(entry)
    assert name in dir(owner) or name in getattr(owner, "__dataclass_fields__", ())
    if name != entry:
        parameters = inspect.signature(getattr(owner, name)).parameters.values()
        bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"]
        assert f"{name}{inspect.Signature(bare)}" == entry


def our_transformations():
    return {name: kind for name, kind in transformations.catalog().items() if kind.__module__.startswith("sdflow.")}


@pytest.mark.parametrize("name", ["sdflow", "sdflow.transformations", "sdflow.ir"])
def test_a_package_exports_what_the_manual_lists(name):
    package, entries = importlib.import_module(name), [entry for row in rows(name) for entry in row[0]]
    assert set(package.__all__) - our_transformations().keys() == set(map(name_of, entries))
    for entry in entries:
        getattr(package, name_of(entry))
        assert_has(package, entry)


def test_objects_have_the_members_that_the_manual_lists():
    program = sdflow.program(lambda x: -x, target="interpreter")
    build = ir.GraphBuilder()
    graph = build.finish(build.argument("x", "float32", 1))
    owners = {
        "Program": program,
        "IndexProgram": sdflow.index_program("y(i) = x(i)"),
        "Compiled": sdflow.compile(graph, "interpreter"),
        "Graph": graph,
        "Element": graph.body,
        "Refused": sdflow.Refused(sdflow.Refusal("")),
        "InvalidGraph": sdflow.InvalidGraph(()),
        "explain": Report,
        "profile": Profile,
        "kernels": KernelProfile,
        "tune": Tuning,
        "sweep": Sweep,
        "points": Point,
        "verify": Verified,
        "export": Standalone,
    }
    for (name,), members in rows("Members"):
        home = next((package for package in (sdflow, transformations, ir) if name in package.__all__), None)
        for member in members:
            assert_has(owners[name] if name in owners else getattr(home, name), member)


def surface():
    """Each transformation with its parameters in order, and each command with its flags."""
    found = {name: [field.name for field in dataclasses.fields(kind)] for name, kind in our_transformations().items()}
    for name, command in COMMANDS.items():
        found[f"sdflow {name}"] = flags = []
        if not command.raw:
            app = typer.Typer(add_completion=False)
            app.command()(getattr(importlib.import_module(f"sdflow.cli.{command.module}"), name))
            for parameter in typer.main.get_command(app).params:
                flags += [flag for flag in (*parameter.opts, *parameter.secondary_opts) if flag.startswith("-")]
    return found


def test_no_transformation_parameter_command_or_flag_is_taken_back():
    now = surface()
    for line in PROMISED.read_text().splitlines():
        name, _, rest = line.partition(":")
        words = rest.split()
        assert set(words) <= set(now[name]) if name.startswith("sdflow ") else now[name][: len(words)] == words, line


def test_packages_and_the_version_need_no_import_of_their_own():
    assert sdflow.__getattr__("transformations") is transformations
    assert re.match(r"\d+\.\d+", sdflow.__version__)


if __name__ == "__main__":
    PROMISED.write_text("".join(" ".join([f"{name}:", *words]) + "\n" for name, words in surface().items()))
