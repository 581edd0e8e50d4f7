"""The names that a program uses as `sdflow.<name>`."""

from sdflow.frontend.python.language import Combiner, Type, distinct, reduce, symbol
from sdflow.frontend.python.language import parallel_range as map

bool_ = Type("bool")
int8, int16, int32, int64 = Type("int8"), Type("int16"), Type("int32"), Type("int64")
uint8, uint16, uint32, uint64 = Type("uint8"), Type("uint16"), Type("uint32"), Type("uint64")
float16, bfloat16, float32, float64 = Type("float16"), Type("bfloat16"), Type("float32"), Type("float64")
complex64, complex128 = Type("complex64"), Type("complex128")

__all__ = [
    "Combiner",
    "bfloat16",
    "bool_",
    "complex64",
    "complex128",
    "distinct",
    "float16",
    "float32",
    "float64",
    "int8",
    "int16",
    "int32",
    "int64",
    "map",
    "reduce",
    "symbol",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]
