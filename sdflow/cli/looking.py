"""Commands that look at a graph: show, check, explain, diff and edit."""

import difflib
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import sdflow
from sdflow.cli.exits import Exit, refusal_data, refusals_in
from sdflow.cli.options import Grad, Json, Optimize, Place, Seed, Target, Values
from sdflow.cli.output import answer, counted
from sdflow.cli.subjects import open_subject
from sdflow.errors import InvalidGraph, Mismatch, Refusal, SdflowError, Unsupported
from sdflow.files import dumps, write_text
from sdflow.ir import Graph


def show(
    place: Place,
    values: Values = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="A picture: .svg, .png, .pdf or .dot.")
    ] = None,
    theme: Annotated[str, Option(metavar="NAME", help="Of the picture: light or dark.")] = "light",
    code: Annotated[bool, Option("--code", help="The C++ or CUDA that it compiles to.")] = False,
    lowered: Annotated[bool, Option("--lowered", help="The graph with the decisions behind that code.")] = False,
    history: Annotated[bool, Option("--history", help="The steps that were applied to it.")] = False,
    script: Annotated[bool, Option("--script", help="Those steps as Python.")] = False,
    optimize: Annotated[bool, Option("--optimize", "-O", help="Optimise it first.")] = False,
    target: Target = None,
    as_json: Json = False,
    grad: Grad = None,
) -> None:
    """With --json it prints the graph in the file format. With another choice of text, -o saves that text."""
    if code + lowered + history + script + as_json > 1:
        raise SdflowError(
            "--code, --lowered, --history, --script and --json each choose what is shown.", remedy="Give one."
        )
    subject = open_subject(place, values, grad=grad)
    graph = subject.prepared(target, optimize)
    if code:
        text = sdflow.compile(graph, subject.target(target)).source
    elif lowered:
        from sdflow.lowering import lower

        text = str(lower(sdflow.compile(graph, subject.target(target)).graph))
    elif history or script:
        from sdflow.transformations import Recipe

        text = Recipe.of(graph).script() if script else str(Recipe.of(graph)) or "No steps were applied."
    elif output and not as_json:
        return sdflow.draw(graph, output, theme)
    else:
        text = dumps(graph) if as_json else str(graph)
    return write_text(text.rstrip("\n") + "\n", output) if output else print(text.rstrip("\n"))


def check(
    place: Place,
    values: Values = None,
    target: Annotated[
        str | None, Option("--target", "-t", metavar="TARGET", help="Also generate its code for this target.")
    ] = None,
    as_json: Json = False,
) -> Exit:
    """The exit code is 1 for an invalid graph, and for a function that cannot be compiled."""
    problems: tuple[Refusal, ...] = ()
    try:
        subject = open_subject(place, values)
        if not (problems := tuple(subject.refusals())):
            sdflow.validate(subject.graph)
        if target and not problems:
            sdflow.compile(subject.graph, target)
    except (InvalidGraph, Unsupported) as error:
        problems = refusals_in(error)
    verdict = f"{place} has {counted(len(problems), 'problem')}." if problems else f"{place} is valid."
    data = {"valid": not problems, "problems": list(map(refusal_data, problems))}
    answer("\n\n".join([*map(str, problems), verdict]), data, as_json)
    return Exit.NO if problems else Exit.OK


def explain(
    place: Place,
    values: Values = None,
    target: Target = None,
    optimize: Optimize = None,
    as_json: Json = False,
    grad: Grad = None,
) -> None:
    """Counts are for the sizes that are given, or else for those of the graph's example."""
    report = sdflow.explain(open_subject(place, values, grad=grad).prepared(target, optimize))
    answer(report, report.data(), as_json)


def diff(
    first: Place,
    second: Place,
    values: Values = None,
    results: Annotated[
        bool, Option("--results", help="Run both on random inputs, and compare what they give.")
    ] = False,
    target: Annotated[
        str, Option("--target", "-t", metavar="TARGET", help="Where --results runs the second graph.")
    ] = "interpreter",
    seed: Seed = 0,
    as_json: Json = False,
) -> Exit:
    """The text leaves out ids, source lines and the history. The exit code is 1 if the graphs differ."""
    before, after = (open_subject(place, values).graph for place in (first, second))
    if results:
        same, text = _compare_results(before, after, target, seed)
    else:
        lines = difflib.unified_diff(str(before).splitlines(), str(after).splitlines(), first, second, lineterm="")
        text = "\n".join(lines)
        same = not text
    if text or as_json:
        answer(text, {"same": same, "difference": None if same else text}, as_json)
    return Exit.OK if same else Exit.NO


def _compare_results(before: Graph, after: Graph, target: str, seed: int) -> tuple[bool, str]:
    try:
        return True, str(sdflow.verify(before, after, seed=seed, target=target))
    except Mismatch as mismatch:
        return False, str(mismatch)


def edit(
    place: Annotated[
        str | None, Argument(metavar="GRAPH", help="A graph file, module.py or module.py:function.")
    ] = None,
    values: Values = None,
) -> None:
    """It needs the gui extra."""
    from sdflow import gui

    gui.edit(open_subject(place, values).graph if place and values else place)
