"""Conditions on a call's numbers, and values that follow from them, as code for the extension's stack machine."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Mapping
from enum import IntEnum

from sdflow.symbolic import Condition, Expr, ExprLike, expr

_INT64 = range(-(2**63), 2**63)


class _Operation(IntEnum):
    """CONSTANT, NUMBER and IS_NUMBER are followed by a word. The last four take the top of the stack, and test it."""

    CONSTANT = 0
    NUMBER = 1
    ADD = 2
    MULTIPLY = 3
    DIVIDE = 4
    REMAINDER = 5
    MINIMUM = 6
    MAXIMUM = 7
    IS_NUMBER = 8
    IS_ZERO = 9
    IS_NOT_ZERO = 10
    IS_NOT_NEGATIVE = 11


_FUNCTIONS = {
    "floordiv": _Operation.DIVIDE,
    "mod": _Operation.REMAINDER,
    "min": _Operation.MINIMUM,
    "max": _Operation.MAXIMUM,
}
_TESTS = {"==": _Operation.IS_ZERO, "!=": _Operation.IS_NOT_ZERO, ">=": _Operation.IS_NOT_NEGATIVE}


class Formulas:
    """A `free` symbol is the number at its position. Any other keeps the value that it has in `symbols`."""

    def __init__(self, symbols: Mapping[str, int], free: Mapping[str, int]) -> None:
        self.symbols, self._free = symbols, free
        self._tests: dict[tuple[int, ...], None] = {}
        self._values: list[int] = []

    def varies(self, value: Expr) -> bool:
        return not value.symbols.isdisjoint(self._free)

    def match(self, position: int, value: ExprLike) -> None:
        """Requires a number to have a value."""
        code = self._code(expr(value))
        if code != [_Operation.NUMBER, position]:
            self._tests[*code, _Operation.IS_NUMBER, position] = None

    def require(self, condition: Condition) -> None:
        """For a condition that holds now."""
        if self.varies(condition.value):
            self._tests[*self._code(condition.value), _TESTS[condition.relation]] = None

    def leave(self, values: Iterable[ExprLike]) -> None:
        """Leaves values on the stack, after those so far."""
        for value in values:
            self._values += self._code(expr(value))

    def packed(self, most_depth: int) -> bytes | None:
        """None if a constant is too large, or the stack may be too small."""
        words = [word for test in self._tests for word in test] + self._values
        longest = max(map(len, (self._values, *self._tests)))
        fits = longest <= most_depth and all(_INT64.start <= word < _INT64.stop for word in words)
        return struct.pack(f"{len(words)}q", *words) if fits else None

    def _code(self, value: Expr) -> list[int]:
        if not self.varies(value):
            return [_Operation.CONSTANT, value.evaluate(self.symbols)]
        terms = []
        for atoms, factor in value.terms:
            factors = [[_Operation.CONSTANT, factor]] if factor != 1 or not atoms else []
            for atom in atoms:
                if not isinstance(atom, str):
                    factors.append(_folded(map(self._code, atom.args), _FUNCTIONS[atom.kind]))
                elif atom in self._free:
                    factors.append([_Operation.NUMBER, self._free[atom]])
                else:
                    factors.append([_Operation.CONSTANT, self.symbols[atom]])
            terms.append(_folded(factors, _Operation.MULTIPLY))
        return _folded(terms, _Operation.ADD)


def _folded(operands: Iterable[list[int]], operation: _Operation) -> list[int]:
    first, *others = operands
    return first + [word for other in others for word in (*other, operation)]
