"""Read expressions, ranges, subsets and conditions from the text that they print as. Nothing is evaluated."""

from __future__ import annotations

import ast
import operator
import re
import warnings
from collections.abc import Callable

from sdflow.errors import SdflowError
from sdflow.symbolic.condition import Condition, at_least, at_most, equal, less, unequal
from sdflow.symbolic.expr import ONE, ZERO, Expr, expr, maximum, minimum, sym
from sdflow.symbolic.subset import Range, Subset

MAX_LENGTH = 20_000
MAX_DEPTH = 100
MAX_TERMS = 400

_OPERATORS: dict[type[ast.operator], Callable[[Expr, Expr], Expr]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_RELATIONS: dict[type[ast.cmpop], Callable[[Expr, Expr], Condition]] = {
    ast.GtE: at_least,
    ast.LtE: at_most,
    ast.Lt: less,
    ast.Gt: lambda left, right: less(right, left),
    ast.Eq: equal,
    ast.NotEq: unequal,
}


def parse_tree(text: str, what: str, template: str = "{}") -> ast.expr:
    """The syntax tree of `text`, within limits that keep every later walk over it safe."""
    if len(text) > MAX_LENGTH:
        raise SdflowError(f"{what} is longer than {MAX_LENGTH} characters.", remedy="Split it up.")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(template.format(text.strip()), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise SdflowError(f"{text[:80]!r} is not {what.lower()}: {getattr(error, 'msg', error)}.") from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level:
            return tree
    raise SdflowError(f"{what} is nested more than {MAX_DEPTH} deep.", remedy="Split it up.")


def expr_from_tree(node: ast.expr) -> Expr:
    match node:
        case ast.Constant(value=int(value)) if not isinstance(value, bool) and abs(value) <= 2**64:
            return expr(value)
        case ast.Name(id=name):
            return sym(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -expr_from_tree(operand)
        case ast.BinOp(op=op) if type(op) in _OPERATORS:
            left, right = expr_from_tree(node.left), expr_from_tree(node.right)
            if isinstance(op, ast.Mult) and len(left.terms) * len(right.terms) > MAX_TERMS:
                raise SdflowError(f"An integer expression has more than {MAX_TERMS} terms.", remedy="Simplify it.")
            result = _OPERATORS[type(op)](left, right)
            if all(abs(factor) <= 2**64 for _, factor in result.terms):
                return result
        case ast.Call(func=ast.Name(id="min" | "max" as name), args=[_, *_] as args, keywords=[]):
            return (minimum if name == "min" else maximum)(*map(expr_from_tree, args))
    raise SdflowError(
        f"{excerpt(node)} is not an integer expression.",
        remedy="Use names, 64-bit integers, + - * // %, min and max.",
    )


def excerpt(node: ast.AST) -> str:
    """A piece of a syntax tree, quoted for a message."""
    try:
        return repr(ast.unparse(node)[:80])
    except ValueError:  # an integer too long to print
        return "A number"


def parse_expr(text: str) -> Expr:
    return expr_from_tree(parse_tree(text, "An integer expression"))


def _parts(text: str, what: str) -> list[Expr | Range]:
    if not text.strip():
        return []
    match parse_tree(text.strip().removesuffix(","), what, "_[{},]"):
        case ast.Subscript(value=ast.Name(), slice=ast.Tuple(elts=parts)):
            return [_range(part) if isinstance(part, ast.Slice) else expr_from_tree(part) for part in parts]
    raise SdflowError(f"{text[:80]!r} is not {what.lower()}.", remedy="Write it like `0:N, i`.")


def _range(node: ast.Slice) -> Range:
    if node.upper is None:
        raise SdflowError(f"The range {excerpt(node)} has no end.", remedy="Write start:stop or start:stop:step.")
    start = expr_from_tree(node.lower) if node.lower else ZERO
    return Range(start, expr_from_tree(node.upper), expr_from_tree(node.step) if node.step else ONE)


def parse_range(text: str) -> Range:
    """`start:stop:step`, `start:stop` or `stop`."""
    parts = _parts(text, "A range")
    if len(parts) != 1:
        raise SdflowError(f"{text[:80]!r} is not one range.", remedy="Write start:stop or start:stop:step.")
    return parts[0] if isinstance(parts[0], Range) else Range.of(parts[0])


def parse_exprs(text: str) -> tuple[Expr, ...]:
    """Expressions between commas, as in a shape."""
    subset = Subset.of(*_parts(text, "A list of integer expressions"))
    if subset.shape:
        raise SdflowError(f"{text[:80]!r} holds a range.", remedy="Write it like `M, N + 1`.")
    return subset.indices


def parse_subset(text: str) -> Subset:
    """A box such as `0:N, i`, or indices and a shape such as `_1, _0 over N, M`."""
    # After an operator or a comma, `over` is a symbol's name.
    general = re.fullmatch(r"(?:(.*?[\w)])\s+)?over\s+((?:[\w(]|-\S).*)", text.strip(), re.DOTALL)
    if general:
        return Subset(parse_exprs(general[1] or ""), parse_exprs(general[2]))
    return Subset.of(*_parts(text, "A subset"))


def parse_condition(text: str) -> Condition:
    match parse_tree(text, "A condition"):
        case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _RELATIONS:
            return _RELATIONS[type(op)](expr_from_tree(left), expr_from_tree(right))
    raise SdflowError(f"{text[:80]!r} is not a condition.", remedy="Compare two integer expressions, as in N >= 1.")
