"""The command line. Only the module of the chosen command is imported, so that help comes at once."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from typing import NamedTuple

from sdflow.cli.exits import Exit, reported
from sdflow.errors import SdflowError

__all__ = ["main"]


class Command(NamedTuple):
    """The function of the command's name in `module` declares its options to typer, and may return an `Exit`.

    A `raw` command's function takes the list of words instead.
    """

    module: str
    summary: str
    raw: bool = False


COMMANDS = {
    "show": Command("looking", "Print a graph, its code or its history, or draw it."),
    "check": Command("looking", "Say whether a graph is valid or a function compiles, and if not, why."),
    "explain": Command("looking", "Report the kernels, their traffic, and what keeps loops in order."),
    "diff": Command("looking", "Compare two graphs, by their text or by their results."),
    "convert": Command("changing", "Save a function or any graph file as .sdflow."),
    "transform": Command("changing", "List where transformations apply, or apply steps or a recipe."),
    "optimize": Command("changing", "Fuse and plan a graph for a target."),
    "tune": Command("running", "Time other plans, and keep the fastest."),
    "run": Command("running", "Run on arrays from files, and print or save the results."),
    "bench": Command("running", "Time a run, kernel by kernel."),
    "export": Command("changing", "Write C++ or CUDA with a C header, to build without sdflow."),
    "taco": Command("taco", "Compile tensor index notation, with TACO's flags.", raw=True),
    "edit": Command("looking", "Open the editor."),
    "doctor": Command("machine", "Say what this machine has, and what to install."),
    "cache": Command("machine", "Show or clear the cache of compiled code."),
}

_HELP = """\
Usage: sdflow COMMAND [ARGUMENTS]...

  A dataflow compiler for NumPy programs. Wherever a command takes a graph, give
  a .sdflow or .sdfg file, or module.py:function.

Commands:
{commands}

Options:
  --version   Print the version.
  -h, --help  Print this, or after a command, its own help.

Example:
  sdflow run softmax.py:softmax x=x.npy -o y.npy"""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit code."""
    words = list(sys.argv[1:] if argv is None else argv)
    return int(reported(lambda: _dispatch(words), as_json="--json" in words))


def _dispatch(words: list[str]) -> int | None:
    match words:
        case [name, *rest] if name in COMMANDS:
            return _run(name, rest)
        case ["help", name] if name in COMMANDS:
            return _run(name, ["--help"])
        case [] | ["help" | "--help" | "-h", *_]:
            commands = "\n".join(f"  {name:<10}  {command.summary}" for name, command in COMMANDS.items())
            print(_HELP.format(commands=commands), file=sys.stdout if words else sys.stderr)
            return Exit.OK if words else Exit.BAD_INPUT
        case ["--version", *_]:
            from sdflow.cli.output import print_version

            print_version()
            return Exit.OK
    from sdflow.cli.output import suggestion

    remedy = suggestion(words[0], COMMANDS) or "sdflow --help lists them."
    raise SdflowError(f"There is no command {words[0]!r}.", remedy=remedy)


def _run(name: str, words: list[str]) -> int | None:
    command = COMMANDS[name]
    function = getattr(importlib.import_module(f"sdflow.cli.{command.module}"), name)
    if command.raw:
        code: int | None = function(words)
        return code
    from sdflow.cli.options import parse_and_call

    return parse_and_call(name, command.summary, function, words)
