"""Integer expressions, ranges, subsets, and proofs about them."""

from sdflow.symbolic.condition import Condition, at_least, at_most, equal, less, unequal
from sdflow.symbolic.expr import ONE, ZERO, Expr, ExprLike, Func, ceil_div, expr, maximum, minimum, product, sym, total
from sdflow.symbolic.parse import parse_condition, parse_expr, parse_exprs, parse_range, parse_subset
from sdflow.symbolic.subset import Range, Subset, in_bounds, is_view_axis, view_axis

__all__ = [
    "ONE",
    "ZERO",
    "Condition",
    "Expr",
    "ExprLike",
    "Func",
    "Range",
    "Subset",
    "at_least",
    "at_most",
    "ceil_div",
    "equal",
    "expr",
    "in_bounds",
    "is_view_axis",
    "less",
    "maximum",
    "minimum",
    "parse_condition",
    "parse_expr",
    "parse_exprs",
    "parse_range",
    "parse_subset",
    "product",
    "sym",
    "total",
    "unequal",
    "view_axis",
]
