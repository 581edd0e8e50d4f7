"""The arguments and options that commands share, and the one use of typer's parser."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

from sdflow.errors import SdflowError

Place: TypeAlias = Annotated[
    str, typer.Argument(metavar="GRAPH", help="A .sdflow or .sdfg file, or module.py:function.", show_default=False)
]
Values: TypeAlias = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="VALUES",
        help="Arguments and sizes, in order or as NAME=VALUE: x.npy, all.npz, all.npz:x, 0.5, 'float32[64,128]'.",
        show_default=False,
    ),
]
Target: TypeAlias = Annotated[
    str | None,
    typer.Option(
        "--target",
        "-t",
        metavar="TARGET",
        help="cpu, cuda, emulator or interpreter. The default is the program's own, or the one that the graph is for.",
    ),
]
Optimize: TypeAlias = Annotated[
    bool | None,
    typer.Option(
        "--optimize/--no-optimize",
        "-O",
        help="By default a function is optimised, and a graph file is taken as it stands.",
        show_default=False,
    ),
]
Grad: TypeAlias = Annotated[
    str | None, typer.Option("--grad", metavar="NAMES", help="Take the gradient by these arguments, as in --grad w,b.")
]
Json: TypeAlias = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Seed: TypeAlias = Annotated[int, typer.Option(min=0, metavar="N", help="For random inputs.")]
GraphOutput: TypeAlias = Annotated[
    Path | None, typer.Option("--output", "-o", metavar="FILE", help="Save the graph here, instead of printing it.")
]


def parse_and_call(name: str, summary: str, function: Callable[..., Any], words: list[str]) -> int | None:
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    description = f"{summary}\n\n{inspect.getdoc(function) or ''}"
    app.command(help=description, context_settings={"help_option_names": ["-h", "--help"]})(function)
    command = typer.main.get_command(app)
    words = [f" {word}" if re.match(r"-([0-9.]|inf$)", word) else word for word in words]  # numbers, not options
    try:
        context = command.make_context(f"sdflow {name}", words)
    except typer.Exit as stop:
        return stop.exit_code
    except Exception as error:  # its class is click's, or that of typer's own copy of click
        if not hasattr(error, "format_message"):
            raise
        raise SdflowError(error.format_message(), remedy=f"See sdflow {name} --help.") from None
    with context:
        code: int | None = command.invoke(context)
        return code
