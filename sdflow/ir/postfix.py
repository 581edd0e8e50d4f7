"""Scalars and dtypes as exact text. A scalar is a flat list of instructions, each after its operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

from sdflow.errors import SdflowError
from sdflow.ir.dtypes import DType, dtype_name, dtype_named, kind_of, tuple_of
from sdflow.ir.operations import OPERATIONS
from sdflow.ir.scalar import Cast, Const, Field, Index, Load, Op, Pack, Port, Scalar, const
from sdflow.symbolic import parse_expr, parse_exprs

MAX_DEPTH = 400
MAX_TUPLES = 64

_NUMBERS: dict[str, Callable[[str], object]] = {
    "b": {"True": True, "False": False}.__getitem__,
    "i": int,
    "u": int,
    "f": float,
    "c": lambda text: complex(*map(float, text.split())),
}


@lru_cache(maxsize=256)
def parse_dtype(text: str) -> DType:
    """A dtype's name, or a tuple such as `(float32, int64)`."""
    if text.count("(") > MAX_TUPLES:
        raise SdflowError(f"A dtype holds more than {MAX_TUPLES} tuples.")
    open_tuples: list[list[DType]] = [[]]
    for word in text.replace("(", " ( ").replace(")", " ) ").replace(",", " ").split():
        if word == "(":
            open_tuples.append([])
        elif word == ")" and len(open_tuples) > 1 and open_tuples[-1]:
            members = open_tuples.pop()
            open_tuples[-1].append(tuple_of(*members))
        else:
            open_tuples[-1].append(dtype_named(word))
    if len(open_tuples) != 1 or len(open_tuples[0]) != 1:
        raise SdflowError(f"{text[:60]!r} is not a dtype.", remedy="Write it like float32 or (float32, int64).")
    return open_tuples[0][0]


def to_postfix(value: Scalar) -> list[str]:
    """`again N` stands for the value of the instruction at position N, so a shared part is written once."""
    _check_depth(value)
    instructions: list[str] = []
    shared, positions = value.shared_parts(), dict[Scalar, int]()
    pending = [(value, False)]
    while pending:
        node, operands_done = pending.pop()
        if node in positions:
            instructions.append(f"again {positions[node]}")
        elif node.operands and not operands_done:
            pending += [(node, True), *((operand, False) for operand in reversed(node.operands))]
        else:
            if node in shared:
                positions[node] = len(instructions)
            instructions.append(_instruction(node))
    return instructions


def from_postfix(instructions: Sequence[str]) -> Scalar:
    stack: list[Scalar] = []
    results: list[Scalar] = []
    for instruction in instructions:
        try:
            results.append(_result(instruction, stack, results))
        except (TypeError, ValueError, KeyError, OverflowError) as error:
            raise SdflowError(f"The instruction {instruction[:60]!r} is wrong: {str(error)[:100]}.") from None
        _check_depth(results[-1])
        stack.append(results[-1])
    if len(stack) != 1:
        raise SdflowError(f"An expression must leave one value, but this leaves {len(stack)}.")
    return stack[0]


def _result(instruction: str, stack: list[Scalar], earlier: Sequence[Scalar]) -> Scalar:
    """The value of an instruction, whose operands are taken off the stack."""
    if instruction.startswith("again "):
        position = int(instruction.removeprefix("again "))
        if not 0 <= position < len(earlier):
            raise ValueError("it names no earlier instruction")
        return earlier[position]
    count, make = _meaning(instruction)
    if not 0 <= count <= len(stack):
        raise ValueError("it lacks operands")
    return make(*reversed([stack.pop() for _ in range(count)]))


def _check_depth(value: Scalar) -> None:
    if value.depth > MAX_DEPTH:
        raise SdflowError(f"An expression is nested more than {MAX_DEPTH} deep.", remedy="Split it up.")


@lru_cache(maxsize=256)
def _word(dtype: DType) -> str:
    return dtype_name(dtype).replace(" ", "")


def _number(value: complex) -> str:
    if isinstance(value, complex):
        return f"{_number(value.real)} {_number(value.imag)}"
    return "-nan" if value != value and math.copysign(1, value) < 0 else repr(value)


def _instruction(node: Scalar) -> str:
    match node:
        case Op():
            return node.name
        case Port():
            return f"port {_word(node.dtype)} {node.name}"
        case Const():
            return f"const {_word(node.dtype)} {_number(node.value)}"
        case Load():
            return f"load {_word(node.dtype)} {node.tensor}[{', '.join(map(str, node.indices))}]"
        case Index():
            return f"index {node.value}"
        case Cast():
            return f"cast {_word(node.dtype)}"
        case Pack():
            return f"pack {len(node.args)}"
        case Field():
            return f"field {node.position}"
    raise SdflowError(f"A {type(node).__name__} cannot be written to a file.")


@lru_cache(maxsize=4096)
def _meaning(instruction: str) -> tuple[int, Callable[..., Scalar]]:
    """How many operands an instruction takes, and what it makes of them."""
    if instruction in OPERATIONS:
        return OPERATIONS[instruction].arity, lambda *operands: Op(instruction, operands)
    verb, _, rest = instruction.partition(" ")
    match verb:
        case "cast":
            return 1, lambda operand: Cast(operand, parse_dtype(rest))
        case "field":
            return 1, lambda operand: Field(operand, int(rest))
        case "pack":
            return int(rest), lambda *members: Pack(members)
    leaf = _leaf(verb, rest)
    return 0, lambda: leaf


def _leaf(verb: str, rest: str) -> Scalar:
    word, _, text = rest.partition(" ")
    match verb:
        case "index":
            return Index(parse_expr(rest))
        case "port":
            return Port(text, parse_dtype(word))
        case "const":
            dtype = parse_dtype(word)
            return const(_NUMBERS[kind_of(dtype)](text), dtype)
        case "load" if text.endswith("]") and "[" in text:
            tensor, _, indices = text[:-1].rpartition("[")
            return Load(tensor, parse_exprs(indices), parse_dtype(word))
    raise ValueError("there is no such operation")
