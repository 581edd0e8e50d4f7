"""The library nodes. Importing one registers it in `LIBRARY`."""

from sdflow.ir.library.copy import Copy
from sdflow.ir.library.matmul import MatMul
from sdflow.ir.library.reduce import Reduce

__all__ = ["Copy", "MatMul", "Reduce"]
