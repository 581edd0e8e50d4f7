"""Commands that write a graph: convert, transform, optimize and export."""

import dataclasses
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import sdflow
from sdflow.api.modules import users_errors
from sdflow.cli.exits import refusal_data
from sdflow.cli.options import Grad, GraphOutput, Json, Optimize, Place, Target, Values
from sdflow.cli.output import answer, counted
from sdflow.cli.steps import Step, address
from sdflow.cli.subjects import check_graph_file, imported, open_subject
from sdflow.errors import Refusal, SdflowError
from sdflow.files.pictures import FORMATS
from sdflow.ir import Graph
from sdflow.ir.plain import to_plain
from sdflow.transformations import Recipe, catalog, together
from sdflow.transformations.core.sites import describe_site


def convert(
    place: Place,
    values: Values = None,
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="FILE", help="A .sdflow, .sdflow.gz or picture. It may also be the last word."
        ),
    ] = None,
    grad: Grad = None,
) -> None:
    """It reads functions, DaCe's files and older .sdflow files, and transforms nothing."""
    if output is None:
        if not values or "=" in values[-1]:
            raise SdflowError("convert needs a file to write.", remedy="Add -o NAME.sdflow.")
        output = Path(values.pop())
    if output.suffix.lower().removeprefix(".") in FORMATS:
        return sdflow.draw(open_subject(place, values, grad=grad).graph, output)
    check_graph_file(output)
    return sdflow.save(open_subject(place, values, grad=grad).graph, output)


def transform(
    place: Annotated[str | None, Argument(metavar="GRAPH", help="A graph file, or module.py:function.")] = None,
    values: Values = None,
    steps: Annotated[
        list[str] | None,
        Option("--step", "-s", metavar="STEP", help="Apply NAME(PARAMETERS)@SITE. Repeat it for several steps."),
    ] = None,
    recipe: Annotated[
        str | None,
        Option(metavar="FILE", help="First replay the history of a graph file, or a script's schedule(graph)."),
    ] = None,
    sites: Annotated[
        list[str] | None, Option(metavar="STEP", help="List the sites of this step, with the reason for each refusal.")
    ] = None,
    list_all: Annotated[bool, Option("--list", help="List the sites of every transformation.")] = False,
    show_catalog: Annotated[bool, Option("--catalog", help="List the transformations and their parameters.")] = False,
    imports: Annotated[
        list[str] | None, Option("--import", metavar="FILE", help="A module that defines transformations.")
    ] = None,
    output: GraphOutput = None,
    as_json: Json = False,
) -> None:
    """A SITE is what --list prints after the @, or `all`, or criteria: variable=i, tensor=x, line=12, label=NAME.

    It may be left out where just one is legal. If a step is refused, nothing is written and the exit code is 1.
    """
    for name in imports or ():
        imported(name)
    if show_catalog:
        return _print_catalog(as_json)
    if place is None:
        raise SdflowError("transform needs a graph.", remedy="See sdflow transform --help.")
    check_graph_file(output)
    graph = open_subject(place, values).graph
    sdflow.validate(graph)
    start = len(graph.history)
    with together(graph):
        if recipe:
            _replay(recipe, graph)
        for step in map(Step.parse, steps or ()):
            step.apply(graph)
    if not (sites or list_all) and (steps or recipe or output):
        return _deliver(graph, start, output, as_json)
    if output:
        sdflow.save(graph, output)
    return _print_sites(graph, sites or list(catalog()), as_json)


def optimize(
    place: Place,
    values: Values = None,
    target: Target = None,
    output: GraphOutput = None,
    as_json: Json = False,
    grad: Grad = None,
) -> None:
    """The graph stays good for all sizes. It is planned for those that are given, or else for its example's."""
    check_graph_file(output)
    subject = open_subject(place, values, grad=grad)
    _deliver(subject.prepared(target, True), len(subject.graph.history), output, as_json)


def export(
    place: Place,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="A .cpp file for a CPU, or a .cu file for a GPU.")
    ],
    values: Values = None,
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="Of the C function. The default is the graph's.")
    ] = None,
    optimize: Optimize = None,
    as_json: Json = False,
    grad: Grad = None,
) -> None:
    """The header is written beside the source. The function takes any sizes, and is planned for those given."""
    subject, header = open_subject(place, values, grad=grad), output.with_suffix(".h")
    exported = sdflow.export(subject.graph, output, name=name, optimize=subject.optimizes(optimize))
    data = {"function": exported.name, "source": str(output), "header": str(header), "build": exported.command}
    answer(f"Wrote {output} and {header}. To build {exported.name}:\n    {exported.command}", data, as_json)


def _replay(place: str, graph: Graph) -> None:
    if not place.endswith(".py"):
        Recipe.of(sdflow.load(place)).replay(graph)
    elif callable(schedule := getattr(imported(place), "schedule", None)):
        with users_errors():
            schedule(graph)
    else:
        raise SdflowError(f"{place} has no function schedule.", remedy="sdflow show --script writes such a file.")


def _deliver(graph: Graph, start: int, output: Path | None, as_json: bool) -> None:
    """Save the graph and list the new steps, or else print it."""
    taken = Recipe.of(graph)[start:]
    if output:
        sdflow.save(graph, output)
    text = f"{taken}\nWrote {output} after {counted(len(taken), 'step')}.".lstrip() if output else graph
    steps = [{"transformation": r.transformation, "parameters": r.parameters, "site": r.summary} for r in taken]
    answer(text, {"steps": steps, "graph": str(graph), "output": output and str(output)}, as_json)


def _print_sites(graph: Graph, words: Sequence[str], as_json: bool) -> None:
    lines, data = [], []
    for word, site, refusal in _verdicts(graph, words):
        lines.append(f"{'no' if refusal else 'ok'}  {word}@{address(site)}  {describe_site(site)}")
        if refusal:
            lines.append(textwrap.indent(str(dataclasses.replace(refusal, location=None)), " " * 6))
        why = refusal and refusal_data(refusal)
        data.append({"step": f"{word}@{address(site)}", "site": describe_site(site), "legal": not why, "refusal": why})
    answer("\n".join(lines) or "Nothing matches.", {"sites": data}, as_json)


def _verdicts(graph: Graph, words: Sequence[str]) -> Iterator[tuple[str, Any, Refusal | None]]:
    for word in words:
        step = Step.parse(word).transformation
        for site in list(step.sites(graph)):
            yield word.partition("@")[0], site, step.check(graph, site)


def _print_catalog(as_json: bool) -> None:
    entries = {name: {"summary": kind.summary(), "parameters": to_plain(kind())} for name, kind in catalog().items()}
    lines = []
    for name, entry in entries.items():
        defaults = ", ".join(f"{parameter}={value!r}" for parameter, value in entry["parameters"].items())
        lines += [f"{name}({defaults})", f"    {entry['summary']}"]
    answer("\n".join(lines), entries, as_json)
