"""The sparse types of SciPy, CuPy and torch: their arrays without a copy, and results of the same type.

No library is imported here: a value of one shows that it is loaded.
"""

from __future__ import annotations

import functools
import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from sdflow.errors import Unsupported
from sdflow.frontend.index.formats import Format
from sdflow.runtime.sparse.levels import CSC, CSR, Levels

Spread: TypeAlias = tuple[Any, ...]
"""A sparse value as plain ones: its `Kind`, its extents, and then its arrays."""

Reader: TypeAlias = Callable[[Any], Spread | None]

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))


class ConversionNote(UserWarning):
    """An operand is not stored as a program needs it, and is converted at each call."""


@dataclass(frozen=True, eq=False)
class Kind:
    """There is one for each library and format, so that calls can compare them by identity."""

    library: str
    format: Format

    @property
    def is_owned(self) -> bool:
        """Whether the structure was checked when it was made, and cannot change."""
        return self.library == "sdflow"


kind = functools.cache(Kind)


class Owner:
    """A value that holds its own spread form."""

    spread: Spread


@dataclass(frozen=True)
class Operand:
    kind: Kind
    levels: Levels

    @classmethod
    def of(cls, spread: Sequence[Any]) -> Operand:
        format_ = spread[0].format
        return cls(spread[0], Levels.of(format_, spread[1 : format_.ndim + 1], spread[format_.ndim + 1 :]))


def is_sparse(value: Any) -> bool:
    return reader(type(value)) is not None and str(getattr(value, "layout", "")) != "torch.strided"


def has_sparse(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    return any(map(is_sparse, (*args, *kwargs.values())))


def operand_of(value: Any) -> Operand | None:
    """None for what is not sparse."""
    read = reader(type(value))
    return Operand.of(parts) if read and (parts := read(value)) else None


def note(text: str) -> None:
    """Warns at the user's own line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE + os.sep):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, ConversionNote, stacklevel=level)


def result_in(library: str, levels: Levels) -> Any | None:
    """None where the library has no such format."""
    format_, (*indices, values) = levels.format, levels.arrays
    name = {CSR: "csr", CSC: "csc", _listing(2): "coo"}.get(format_)
    if name is None or library == "sdflow":
        return None
    if library == "torch":
        torch = sys.modules["torch"]
        if name == "coo":
            return torch.sparse_coo_tensor(
                torch.stack(indices).long(), values, levels.shape, is_coalesced=True, check_invariants=False
            )
        wide = functools.reduce(torch.promote_types, (array.dtype for array in indices))
        make = getattr(torch, f"sparse_{name}_tensor")
        return make(*(array.to(wide) for array in indices), values, levels.shape, check_invariants=False)
    module, family = library.split()
    make = getattr(sys.modules[module], f"{name}_{family}")
    return make((values, tuple(indices)) if name == "coo" else (values, *indices[::-1]), shape=levels.shape)


def is_matrix(library: str) -> bool:
    """Whether `*` is the matrix product."""
    return library.endswith(" matrix")


def _find_reader(cls: type) -> Reader | None:
    if issubclass(cls, Owner):
        return lambda value: value.spread
    if issubclass(cls, getattr(sys.modules.get("torch"), "Tensor", ())):
        return functools.partial(_read_torch, sys.modules["torch"])
    for module in ("scipy.sparse", "cupyx.scipy.sparse"):
        for family, base in (("array", "sparray"), ("matrix", "spmatrix")):
            if issubclass(cls, getattr(sys.modules.get(module), base, ())):
                library = f"{module} {family}"
                return functools.partial(_read_scipy, {"csr": kind(library, CSR), "csc": kind(library, CSC)})
    return None


reader: Callable[[type], Reader | None] = functools.lru_cache(maxsize=256)(_find_reader)


def _read_scipy(kinds: dict[str, Kind], value: Any) -> Spread:
    """CuPy's types have the same attributes."""
    shape, compressed = value.shape, kinds.get(value.format)
    if compressed and len(shape) == 2:
        return compressed, *shape, value.indptr, value.indices, value.data
    if value.format == "coo" or len(shape) != 2:
        value = value.tocoo(copy=False)
        coordinates = getattr(value, "coords", None) or (value.row, value.col)
        return kind(kinds["csr"].library, _listing(len(shape))), *shape, *coordinates, value.data
    note(f"A {type(value).__name__} is converted to CSR at each call. Convert it once, with tocsr().")
    return _read_scipy(kinds, value.tocoo().tocsr())


def _read_torch(torch: Any, value: Any) -> Spread | None:
    layout = value.layout
    if layout == torch.strided:
        return None
    if layout == torch.sparse_coo and value.sparse_dim():
        values = value._values().detach().requires_grad_(value.requires_grad)
        format_ = Format(_listing(value.sparse_dim()).levels + "d" * value.dense_dim())
        return kind("torch", format_), *value.shape, *value._indices(), values
    if layout == torch.sparse_csr and value.ndim == 2:
        return kind("torch", CSR), *value.shape, value.crow_indices(), value.col_indices(), value.values()
    if layout == torch.sparse_csc and value.ndim == 2:
        return kind("torch", CSC), *value.shape, value.ccol_indices(), value.row_indices(), value.values()
    raise Unsupported(
        f"A tensor of {value.ndim} dimensions has the layout {layout}.",
        remedy="Pass a CSR or CSC matrix, or convert it with to_sparse_coo().",
    )


def _listing(ndim: int) -> Format:
    return Format("u" + ("c" * (ndim - 2) + "q") * (ndim > 1))
