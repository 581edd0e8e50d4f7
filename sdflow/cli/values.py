"""Arguments as the command line gives them, and results as it saves them."""

from __future__ import annotations

import ast
import functools
import io
import math
import re
import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdflow.cli.output import suggestion
from sdflow.errors import SdflowError
from sdflow.files import FileError, write_atomically
from sdflow.ir.dtypes import NAMES, UNNAMED_HALF, DType, dtype_name, dtype_named
from sdflow.runtime.mpi import npy
from sdflow.runtime.mpi.stand_ins import StandIns

_FORMS = "Give x.npy, all.npz:x, a number, True, None, a tuple, a quoted string, or a type like 'float32[64,128]'."
_MOST_ELEMENTS, _MOST_AXES = 1 << 56, 64


@dataclass(frozen=True)
class Shaped:
    """An array of which only the type is given."""

    dtype: DType
    shape: tuple[int, ...]


def read_values(
    words: Sequence[str], order: Sequence[str], known: Collection[str] | None, owner: str, unread: bool = False
) -> dict[str, Any]:
    """Values by name. Unnamed ones go to the first names of `order` that have none, and an archive names its own.

    With `unread`, the array of a .npy file is only described, by a stand-in whose owner maps the file.
    """
    value_of = functools.partial(_unread_value, StandIns()) if unread else _value
    spelled: dict[str, Any] = {}
    named: dict[str, Any] = {}
    unnamed = []
    for word in words:
        if pair := re.fullmatch(r"([^\W\d]\w*)=(.*)", word, re.DOTALL):
            if known is not None and pair[1] not in known:
                remedy = suggestion(pair[1], known) or f"It has: {', '.join(known)}."
                raise SdflowError(f"{owner} has no argument or size {pair[1]}.", remedy=remedy)
            if pair[1] in spelled:
                raise SdflowError(f"{owner} got two values for {pair[1]}.")
            spelled[pair[1]] = value_of(pair[2])
        elif word.endswith(".npz"):
            named |= _wanted_in(word, order if known is None else known, owner)
        else:
            unnamed.append(value_of(word))
    named |= spelled  # a value by name overrides an archive's
    free = [name for name in order if name not in named]
    if len(unnamed) > len(free):
        raise SdflowError(f"There are too many values for {owner}({', '.join(order)}).")
    return named | dict(zip(free, unnamed, strict=False))


def _wanted_in(path: str, known: Collection[str], owner: str) -> dict[str, Any]:
    wanted = {name: array for name, array in _arrays_in(path).items() if name in known}
    if not wanted:
        remedy = f"Name its arrays after the arguments ({', '.join(known)}), or pick one with NAME={path}:KEY."
        raise SdflowError(f"{path} holds no argument of {owner}.", remedy=remedy)
    return wanted


def _unread_value(stand_ins: StandIns, text: str) -> Any:
    stored = npy.mapped(text) if text.endswith(".npy") else None
    return _value(text) if stored is None or not stored.ndim else stand_ins.whole(stored)


def _value(text: str) -> Any:
    if file := re.fullmatch(r"(.*\.np[yz])(?::(.+))?", text, re.DOTALL):
        arrays = _arrays_in(file[1])
        key = file[2] or (next(iter(arrays)) if len(arrays) == 1 else None)
        if key not in arrays:
            raise SdflowError(f"{text} names no one array.", remedy=f"Write {file[1]}:KEY, with one of {list(arrays)}.")
        return arrays[key]
    if (typed := re.fullmatch(r"(\w+)\[([0-9,\s]*)\]", text)) and typed[1] in NAMES:
        shape = tuple(int(extent[:20]) for extent in typed[2].replace(",", " ").split())
        if math.prod(filter(None, shape)) > _MOST_ELEMENTS or len(shape) > _MOST_AXES:
            raise SdflowError(f"An array of {text[:60]} is too large.")
        return Shaped(dtype_named(typed[1]), shape)
    if (cast := re.fullmatch(r"(\w+)\((.+)\)", text)) and cast[1] in NAMES:
        try:
            return dtype_named(cast[1]).type(literal(cast[2]))
        except (OverflowError, TypeError, ValueError):
            raise SdflowError(f"{cast[1]} cannot hold {cast[2][:60]}.") from None
    return literal(text)


def literal(text: str) -> Any:
    if re.fullmatch(r" *[+-]?(inf|nan)", text):
        return float(text)
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise SdflowError(f"{text[:60]!r} is no value.", remedy=_FORMS) from None


def _arrays_in(path: str) -> dict[str, Any]:
    """A 0-d array comes back as a number."""
    try:
        with open(path, "rb") as file:
            data = np.load(file, allow_pickle=False)
            arrays = {Path(path).stem: data} if isinstance(data, np.ndarray) else dict(data)
    except OSError as error:
        raise FileError(f"Cannot read {path}: {error.strerror or error}.") from None
    except MemoryError:
        raise
    except Exception:  # NumPy lets through whatever zipfile, zlib and ast raise
        raise FileError(f"{path} is damaged, or holds no plain arrays.", remedy="Write it with np.save.") from None
    return {name: _typed(array) for name, array in arrays.items() if isinstance(array, np.ndarray)}


def _typed(array: NDArray[Any]) -> Any:
    if array.dtype == UNNAMED_HALF:
        array = array.view(dtype_named("bfloat16"))
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    return array if array.ndim else array[()]


def check_array_file(path: Path) -> None:
    if path.suffix not in (".npy", ".npz"):
        raise SdflowError(f"{path} is no name for a file of arrays.", remedy="End it in .npy or .npz.")


def write_arrays(arrays: Mapping[str, Any], path: Path) -> None:
    data = io.BytesIO()
    if path.suffix == ".npz":
        with zipfile.ZipFile(data, "w") as archive:  # np.savez keeps some names for its own parameters
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    elif len(arrays) == 1:
        np.save(data, *arrays.values())
    else:
        names = ", ".join(arrays) or "none"
        raise SdflowError(f"A .npy file holds one array, but the outputs are: {names}.", remedy="Use a .npz file.")
    write_atomically(data.getvalue(), path)


def type_of(value: Any) -> str:
    array = value if hasattr(value, "dtype") else np.asarray(value)
    return dtype_name(array.dtype) + (str(list(array.shape)) if array.ndim else "")
