"""The library nodes. Importing one registers it in `LIBRARY`."""

from sdflow.ir.library.callback import Callback
from sdflow.ir.library.communication import (
    AllGather,
    AllReduce,
    AllToAll,
    Broadcast,
    Communication,
    ExclusiveScan,
    HaloExchange,
)
from sdflow.ir.library.copy import Copy
from sdflow.ir.library.derivative_marks import StopGradient, WithDerivative
from sdflow.ir.library.draw import Draw
from sdflow.ir.library.effect import Effect
from sdflow.ir.library.fourier import Fourier
from sdflow.ir.library.lapack import Lapack
from sdflow.ir.library.linear import Cholesky, Inverse, Pivots, Solve
from sdflow.ir.library.matmul import MatMul
from sdflow.ir.library.nonzero import Nonzero
from sdflow.ir.library.pick import Pick
from sdflow.ir.library.reduce import Reduce
from sdflow.ir.library.scan import Scan
from sdflow.ir.library.search import SearchSorted
from sdflow.ir.library.selection import ArgPartition, Partition, Select
from sdflow.ir.library.sort import ArgSort, Sort
from sdflow.ir.library.tile_product import TileProduct

__all__ = [
    "AllGather",
    "AllReduce",
    "AllToAll",
    "ArgPartition",
    "ArgSort",
    "Broadcast",
    "Callback",
    "Cholesky",
    "Communication",
    "Copy",
    "Draw",
    "Effect",
    "ExclusiveScan",
    "Fourier",
    "HaloExchange",
    "Inverse",
    "Lapack",
    "MatMul",
    "Nonzero",
    "Partition",
    "Pick",
    "Pivots",
    "Reduce",
    "Scan",
    "SearchSorted",
    "Select",
    "Solve",
    "Sort",
    "StopGradient",
    "TileProduct",
    "WithDerivative",
]
