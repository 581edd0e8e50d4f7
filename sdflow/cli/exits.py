"""Exit codes, and how an exception becomes one."""

from __future__ import annotations

import enum
import json
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

from sdflow.errors import InvalidGraph, MissingDependency, ProgramRaised, Refusal, Refused, SdflowError, Unsupported
from sdflow.runtime.mpi import launcher


class Exit(enum.IntEnum):
    OK = 0
    NO = 1
    BAD_INPUT = 2
    NOT_INSTALLED = 3
    PROGRAM_RAISED = 4
    INTERNAL = 70
    INTERRUPTED = 130
    PIPE_CLOSED = 141


_CODES: dict[type[BaseException], Exit] = {
    InvalidGraph: Exit.NO,
    Refused: Exit.NO,
    Unsupported: Exit.NO,
    MissingDependency: Exit.NOT_INSTALLED,
    ProgramRaised: Exit.PROGRAM_RAISED,
    MemoryError: Exit.PROGRAM_RAISED,
    SdflowError: Exit.BAD_INPUT,
    OSError: Exit.BAD_INPUT,
}


def reported(command: Callable[[], int | None], as_json: bool) -> int:
    """Run a command. Only a fault in sdflow itself shows a traceback, unless SDFLOW_TRACEBACK is set."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
            code = command()
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return Exit.INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it ends
        return Exit.PIPE_CLOSED
    except Exception as error:
        return _report(error, as_json)
    return code or Exit.OK


def _report(error: Exception, as_json: bool) -> Exit:
    import traceback

    code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), Exit.INTERNAL)
    if launcher.is_shared(error) and launcher.rank():  # the first rank reports it
        return code
    message = str(error) or type(error).__name__
    if code == Exit.INTERNAL or os.environ.get("SDFLOW_TRACEBACK"):
        traceback.print_exception(error)
    if code == Exit.INTERNAL:
        message = f"This is a fault in sdflow, not in your input: {type(error).__name__}: {message}"
    print(message, file=sys.stderr)
    if as_json:
        problems = [refusal_data(refusal) for refusal in refusals_in(error)]
        print(json.dumps({"error": {"kind": type(error).__name__, "message": message, "problems": problems}}, indent=2))
    return code


def refusals_in(error: Exception) -> tuple[Refusal, ...]:
    match error:
        case InvalidGraph():
            return error.problems
        case Refused():
            return (error.refusal,)
        case SdflowError():
            return (Refusal(error.cause, error.location, remedy=error.remedy),)
    return ()


def refusal_data(refusal: Refusal) -> dict[str, Any]:
    return {
        "reason": refusal.reason,
        "file": refusal.location and refusal.location.file,
        "line": refusal.location and refusal.location.line,
        "witness": refusal.witness and str(refusal.witness),
        "remedy": refusal.remedy,
        "element_ids": list(refusal.element_ids),
    }
