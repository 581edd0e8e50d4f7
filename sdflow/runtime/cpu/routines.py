"""Running the routines of library nodes on the host: the table of those in C, and the call of those in Python."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from sdflow.codegen.abi import External, Module
from sdflow.errors import describe
from sdflow.ir import CRoutine, LibraryNode
from sdflow.runtime.build import toolchain
from sdflow.runtime.build.processes import in_background
from sdflow.runtime.cpu import openmp

_EXPORTED = "sdflow_exported"


def run_on_host(node: LibraryNode, operands: Sequence[Any]) -> None:
    assert node.run is not None
    if node.HAS_EFFECTS:
        node.run(*operands)
        return
    try:
        with np.errstate(all="ignore"):
            node.run(*operands)
    except np.linalg.LinAlgError as error:
        raise np.linalg.LinAlgError(describe(str(error), node.location)) from None


def table_of(module: Module) -> int | None:
    """The address of an `sdflow_routine` for each of the module's externals."""
    return _table_address(module.externals) if module.externals else None


@functools.lru_cache(maxsize=256)
def _table_address(externals: tuple[External, ...]) -> int:
    return ctypes.addressof(_table(tuple(map(_c_routine, externals))))


def _c_routine(external: External) -> CRoutine | None:
    operands = external.operands[: len(external.node.data_ports)]
    if any(operand.on_device for operand in operands):
        return None
    return external.node.c_routine(*(operand.dtype for operand in operands))


@functools.cache
def _table(routines: tuple[CRoutine | None, ...]) -> ctypes.Array[ctypes.c_int64]:
    """The entries, followed by the words of their contexts."""
    present = {at: routine for at, routine in enumerate(routines) if routine}
    wanted = {(routine.function, routine.source) for routine in present.values()}
    builds = {key: in_background(functools.partial(_address, *key)) for key in wanted}
    end = 2 * len(routines)
    table = (ctypes.c_int64 * (end + sum(len(routine.context) for routine in present.values())))()
    for at, routine in present.items():
        table[2 * at] = builds[routine.function, routine.source].result()
        table[2 * at + 1] = ctypes.addressof(table) + 8 * end
        table[end : end + len(routine.context)] = list(routine.context)
        end += len(routine.context)
    return table


@functools.cache
def _address(function: int | str, source: str) -> int:
    if isinstance(function, int):
        return function
    export = f"SDFLOW_EXPORT sdflow_function* const {_EXPORTED} = {function};"
    library = toolchain.load(f'#include "runtime.h"\n{source}\n{export}\n')
    openmp.note_user(library)
    return ctypes.c_int64.in_dll(library, _EXPORTED).value
