"""Jobs that turn files and Python functions into graphs. A user's module runs here, never in the window's process."""

from __future__ import annotations

import ast
import inspect
import linecache
import re
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sdflow.api.files import load
from sdflow.api.modules import import_file, users_errors
from sdflow.errors import SdflowError
from sdflow.files import dumps
from sdflow.gui.model.notes import write_note
from sdflow.gui.model.revision import Revision
from sdflow.gui.model.schedule import Step, continued, outcome_of, steps_of
from sdflow.gui.model.source import Source, files_digest, source_of
from sdflow.gui.model.timeline import SOURCE, has_edits_by_hand, mark_unedited, with_origin
from sdflow.gui.work.snapshots import shared_graph
from sdflow.ir import DType, Graph, Record
from sdflow.ir.dtypes import NAMES, dtype_named

_EXAMPLE_ROW = 8


class Function(NamedTuple):
    """`untyped` are the parameters that have neither an annotation nor a default. `defaults` has the text of those."""

    name: str
    parameters: tuple[str, ...] = ()
    untyped: tuple[str, ...] = ()
    defaults: Mapping[str, str] = {}


def functions_in(path: Path) -> list[Function]:
    """Read from the text, so that nothing runs before the user has chosen."""
    try:
        tree = ast.parse(path.read_bytes(), path.name)
    except OSError as error:
        raise SdflowError(f"Cannot read {path}: {error.strerror}.") from None
    except (SyntaxError, ValueError) as error:
        raise SdflowError(f"{path.name} is not valid Python: {error}.") from None
    found = [
        _function(node) if isinstance(node, ast.FunctionDef) else Function(name)
        for node in tree.body
        if (name := defined_by(node))
    ]
    if not found:
        raise SdflowError(f"{path.name} defines no function.")
    return found


def defined_by(node: ast.stmt) -> str | None:
    """The name of the function or the index program that a statement defines."""
    match node:
        case ast.FunctionDef(name):
            return name
        case ast.Assign([ast.Name(name)], ast.Call(ast.Name("index_program") | ast.Attribute(_, "index_program"))):
            return name
    return None


def _function(node: ast.FunctionDef) -> Function:
    positional = node.args.posonlyargs + node.args.args
    given = [*[None] * (len(positional) - len(node.args.defaults)), *node.args.defaults, *node.args.kw_defaults]
    pairs = list(zip(positional + node.args.kwonlyargs, given, strict=True))
    return Function(
        node.name,
        tuple(parameter.arg for parameter, _ in pairs),
        tuple(parameter.arg for parameter, default in pairs if default is None and parameter.annotation is None),
        {parameter.arg: ast.unparse(default) for parameter, default in pairs if default is not None},
    )


def imported_text(path: Path) -> tuple[str, str]:
    """The graph, and what the importer has warned of."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        text = dumps(load(path))
    return text, "\n".join(str(warning.message) for warning in caught or ())


def traced_text(path: Path, name: str, examples: Mapping[str, str]) -> str:
    """A program's own schedule arrives as steps."""
    graph, schedule = _traced(path, name, examples)
    return dumps(continued(graph, steps_of(graph), list(map(Step, schedule))))


def retraced(text: str, path: Path) -> Revision:
    """The graph of the function as it is now, with the steps that were taken in the editor."""
    old = shared_graph(text)
    source, steps = source_of(old), steps_of(old)
    assert source is not None
    graph, _ = _traced(path, source.function, source.examples)
    graph.device = old.device
    continued(mark_unedited(graph), steps_of(graph), steps[source.own_steps :])
    revision = Revision(dumps(graph), f"{path.name} was traced again. {outcome_of(graph)}")
    if not has_edits_by_hand(old):
        return revision
    question = (
        f"{path.name} has changed. Its steps can be replayed, but not the edits by hand. Undo would restore them."
    )
    return revision._replace(question=question, answer="Follow the source")


def _traced(path: Path, name: str, examples: Mapping[str, str]) -> tuple[Graph, tuple[Record, ...]]:
    """`examples` has a type like `float32[64, 128]`, or a number, for each parameter, unless all are annotated."""
    from sdflow.api.index_program import IndexProgram
    from sdflow.api.program import Program

    arguments = {parameter: _example(parameter, text) for parameter, text in examples.items()}
    linecache.checkcache()
    function = _imported(path, name)
    if isinstance(function, Graph | IndexProgram):
        graph = function if isinstance(function, Graph) else function.to_graph()
        graph.name = name
        graph = with_origin(graph)
    else:
        bound = inspect.signature(getattr(function, "__sdflow_function__", function)).parameters
        by_position = [arguments.pop(n) for n, p in bound.items() if p.kind == p.POSITIONAL_ONLY and n in arguments]
        with users_errors():
            graph = Program(function).to_graph(*by_position, **arguments)
    write_note(graph, SOURCE, Source(path.name, name, examples, files_digest(graph, path), len(graph.history)))
    return mark_unedited(graph), function.steps if isinstance(function, Program) else ()


def expression_text(expression: str, formats: str, schedule: str) -> str:
    """`formats` is like `A:ds B:ds:1,0`."""
    from sdflow.api.index_program import index_program

    pairs = (word.partition(":")[::2] for word in re.sub(r",(?!\d)|-f=", " ", formats).split())
    return dumps(index_program(expression, dict(pairs), schedule).to_graph())


def _imported(path: Path, name: str) -> Callable[..., Any] | Graph:
    with users_errors(importing=True):
        function: Callable[..., Any] | Graph | None = getattr(import_file(path), name, None)
    if not (callable(function) or isinstance(function, Graph)):
        raise SdflowError(f"{path.name} has no function {name}.")
    return function


def _example(parameter: str, text: str) -> Any:
    array = re.fullmatch(r"(\w+)\s*(?:\[([0-9,\s]*)\])?", text.strip())
    if array and array[1] in NAMES:
        zeros = np.zeros([int(size) for size in (array[2] or "").replace(",", " ").split()], dtype_named(array[1]))
        return zeros if array[2] is not None else zeros[()]
    if matrix := re.fullmatch(r"(csr|csc|coo)\s+(\w+)\s*\[\s*([0-9]+)\s*,\s*([0-9]+)\s*\]", text.strip()):
        return _matrix(matrix[1], dtype_named(matrix[2]), int(matrix[3]), int(matrix[4]))
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError):
        remedy = "Write an array like float32[64, 128] or csr float64[900, 900], or a value like 0.5."
        raise SdflowError(f"{text[:60]!r} is no example for {parameter}.", remedy=remedy) from None


def _matrix(format_: str, dtype: DType, rows: int, columns: int) -> Any:
    import scipy.sparse

    count, rng = rows * min(columns, _EXAMPLE_ROW), np.random.default_rng(0)
    places = [rng.integers(extent or 1, size=count, dtype=np.int32) for extent in (rows, columns)]
    return scipy.sparse.coo_array((np.ones(count, dtype), places), (rows, columns)).asformat(format_)
