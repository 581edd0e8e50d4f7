"""Find a function's syntax tree."""

from __future__ import annotations

import ast
import linecache
import warnings
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.machinery import SourceFileLoader
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import TypeAlias

from sdflow.errors import Location, Unsupported

Definition: TypeAlias = ast.FunctionDef | ast.Lambda


@dataclass(frozen=True)
class SourceFile:
    name: str
    text: str

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def definitions(self) -> dict[tuple[str, int], list[Definition]]:
        """The functions, by name and first line as their code objects give those."""
        found: dict[tuple[str, int], list[Definition]] = {}
        for node in ast.walk(ast.parse(self.text)):
            if isinstance(node, ast.FunctionDef):
                first = min([node.lineno, *(part.lineno for part in node.decorator_list)])
                found.setdefault((node.name, first), []).append(node)
            elif isinstance(node, ast.Lambda):
                found.setdefault(("<lambda>", node.lineno), []).append(node)
        return found

    @cached_property
    def codes(self) -> list[CodeType]:
        """What Python makes of each function in the text."""
        with warnings.catch_warnings(action="ignore"):
            found = [compile(self.text, self.name, "exec", dont_inherit=True)]
        for code in found:
            found += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        return found

    def excerpt(self, node: Definition, before: str) -> str:
        """An earlier excerpt, with this function at its lines. Graphs are shared, so the rest stays out."""
        lines, end = before.split("\n"), node.end_lineno or node.lineno
        lines += [""] * (end - len(lines))
        lines[node.lineno - 1 : end] = self.lines[node.lineno - 1 : end]
        return "\n".join(lines)

    def location(self, node: ast.expr | ast.stmt) -> Location:
        line = self.lines[node.lineno - 1]
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        start, stop = (len(line.encode()[:offset].decode()) for offset in (node.col_offset, end))
        return Location(self.name, node.lineno, start, stop, line)


@lru_cache(maxsize=64)
def _source_file(name: str, text: str) -> SourceFile:
    return SourceFile(name, text)


def definition_of(function: FunctionType, location: Location | None) -> tuple[SourceFile, Definition]:
    """The function's file and its node there. Notebooks and doctests keep their text in `linecache` too."""
    code = function.__code__
    for _ in range(2):
        text = "".join(linecache.getlines(code.co_filename, function.__globals__))
        file = _source_file(PurePath(code.co_filename).name, text)
        try:
            is_stale = _comes_plainly_from_its_file(function) and code not in file.codes
            candidates = [] if is_stale else file.definitions.get((code.co_name, code.co_firstlineno), [])
        except SyntaxError:
            candidates = []
        candidates = [node for node in candidates if _is_source_of(node, code)]
        if candidates:
            return file, candidates[-1]
        linecache.checkcache(code.co_filename)
    raise Unsupported(
        f"The source of {function.__qualname__} cannot be found, or has changed since it was imported.",
        location,
        "Define it in a file or a notebook cell, and import it again after editing.",
    )


def _comes_plainly_from_its_file(function: FunctionType) -> bool:
    """If so, its code shows whether the file was edited or reloaded. Other loaders, such as pytest's, change code."""
    loader = function.__globals__.get("__loader__")
    is_ours = str(function.__globals__.get("__name__")).startswith("sdflow.")
    return type(loader) is SourceFileLoader and loader.path == function.__code__.co_filename and not is_ours


def _is_source_of(node: Definition, code: CodeType) -> bool:
    """Whether the code has the node's parameters and, for one of several lambdas on a line, its place."""
    parameters = [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs]
    if tuple(parameter.arg for parameter in parameters) != code.co_varnames[: len(parameters)]:
        return False
    if isinstance(node, ast.FunctionDef):
        return True
    body = node.body
    begins, ends = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if a and b and c is not None and d]
    return all(begins <= start and end <= ends for start, end in spans)
