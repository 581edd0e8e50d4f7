"""Read index notation, and TACO's schedule commands."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal, NoReturn, TypeAlias, TypeVar

from sdflow.errors import Location, SdflowError
from sdflow.frontend.index.notation import (
    Access,
    Assignment,
    Binary,
    Expression,
    Negation,
    Number,
    Sum,
    free_indices,
    with_sums,
)

T = TypeVar("T")

_TOKEN = re.compile(r"(?P<number>(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)|(?P<name>[A-Za-z_]\w*)|(?P<sign>\+=|\S)", re.ASCII)
_MOST_PARTS = 150

Argument: TypeAlias = Expression | tuple[Expression, ...]


@dataclass(frozen=True)
class Command:
    """One step of a schedule. A bare name among its arguments is an `Access` without indices; `{...}` is a tuple."""

    name: str
    arguments: tuple[Argument, ...]
    location: Location

    def __str__(self) -> str:
        return self.location.text


def parse(text: str) -> Assignment:
    """Read `y(i) = A(i,j) * x(j)`. With `+=`, the result's old value is one more operand."""
    reader = _Reader(text, "expression")
    result = reader.access()
    if len(set(result.indices)) < len(result.indices):
        reader.fail(f"The result {result} repeats an index.", "Give each of its modes an index of its own.", since=0)
    adds = reader.takes("+=")
    if not adds:
        reader.expect("=")
    value = reader.expression()
    if not reader.at_end:
        reader.unexpected("an operator")
    value = with_sums(Binary("+", result, value) if adds else value, frozenset(result.indices))
    return Assignment(result, value, Location("expression", 1, text=reader.text))


def parse_schedule(schedule: str | Iterable[str]) -> list[Command]:
    """Read `split(i, a, b, 32), ...`, from one text or from several."""
    commands: list[Command] = []
    for text in schedule if isinstance(schedule, list | tuple) else [schedule]:
        reader = _Reader(text, "schedule")
        while not reader.at_end:
            commands.append(reader.command(len(commands) + 1))
            reader.takes(",")
    return commands


class _Reader:
    def __init__(self, text: object, what: str) -> None:
        if not isinstance(text, str):
            raise SdflowError(f"The {what} must be text, not {type(text).__name__}.")
        self.text, self._what = " ".join(text.split()), what
        self._tokens, self._at = list(_TOKEN.finditer(self.text)), 0
        self._modes: dict[str, int] = {}
        self._parts = 0

    @property
    def at_end(self) -> bool:
        return self._at == len(self._tokens)

    def fail(self, cause: str, remedy: str = "", since: int | None = None) -> NoReturn:
        """Blames the next token, or those read `since` an earlier one."""
        tokens = self._tokens[self._at : self._at + 1] if since is None else self._tokens[since : self._at]
        start, end = (tokens[0].start(), tokens[-1].end()) if tokens else (len(self.text) - 1, len(self.text))
        raise SdflowError(cause, Location(self._what, 1, start, end, self.text), remedy)

    def unexpected(self, wanted: str) -> NoReturn:
        found = f"the end of the {self._what}" if self.at_end else repr(self._tokens[self._at][0])
        example = "y(i) = A(i,j) * x(j)" if self._what == "expression" else "split(i, a, b, 32), unroll(b, 4)"
        self.fail(f"Expected {wanted}, but found {found}.", f"An example is {example}.")

    def takes(self, sign: str) -> bool:
        found = not self.at_end and self._tokens[self._at][0] == sign
        self._at += found
        return found

    def expect(self, sign: str) -> None:
        if not self.takes(sign):
            self.unexpected(repr(sign))

    def _take(self, kind: str) -> str | None:
        token = None if self.at_end else self._tokens[self._at][kind]
        self._at += token is not None
        return token

    def _name(self) -> str:
        return self._take("name") or self.unexpected("a name")

    def _list(self, member: Callable[[], T], closing: str) -> tuple[T, ...]:
        members: list[T] = []
        while not self.takes(closing):
            if members and not self.takes(","):
                self.unexpected(f"',' or {closing!r}")
            members.append(member())
        return tuple(members)

    def command(self, number: int) -> Command:
        start, name = self._at, self._name()
        self.expect("(")
        arguments = self._list(self._argument, ")")
        text = self.text[self._tokens[start].start() : self._tokens[self._at - 1].end()]
        return Command(name, arguments, Location("schedule", number, text=text))

    def _argument(self) -> Argument:
        self._modes, self._parts = {}, 0
        return self._list(self.expression, "}") if self.takes("{") else self.expression()

    def expression(self) -> Expression:
        return self._chain(("+", "-"), lambda: self._chain(("*", "/"), self._factor))

    def _chain(self, signs: Iterable[Literal["+", "-", "*", "/"]], part: Callable[[], Expression]) -> Expression:
        value = part()
        while sign := next((sign for sign in signs if self.takes(sign)), None):
            value = Binary(sign, value, part())
        return value

    def _factor(self) -> Expression:
        self._parts += 1
        if self._parts > _MOST_PARTS:
            self.fail(f"The {self._what} has more than {_MOST_PARTS} parts.", "Compute it in several steps.")
        if self.takes("-"):
            operand = self._factor()
            return replace(operand, value=-operand.value) if isinstance(operand, Number) else Negation(operand)
        if self.takes("("):
            inner = self.expression()
            self.expect(")")
            return inner
        if number := self._take("number"):
            return Number(int(number) if number.isdigit() and len(number) < 19 else float(number))
        if self.at_end or not self._tokens[self._at]["name"]:
            self.unexpected("a tensor or a number")
        return self._sum() if self._is_sum() else self.access()

    def _is_sum(self) -> bool:
        """`sum(j, A(i,j))` and not a tensor of that name, whose brackets hold only indices."""
        ahead = "".join(token[0] for token in self._tokens[self._at :])
        return ahead.startswith("sum(") and not re.match(r"sum\([\w,]*\)", ahead)

    def _sum(self) -> Sum:
        start = self._at
        self._at += 2
        index = self._name()
        self.expect(",")
        operand = self.expression()
        self.expect(")")
        if index not in free_indices(operand):
            self.fail(f"Nothing in this sum depends on {index}.", "Sum over an index of its tensors.", since=start)
        return Sum((index,), operand)

    def access(self) -> Access:
        start, name = self._at, self._name()
        access = Access(name, self._list(self._name, ")") if self.takes("(") else ())
        if self._modes.setdefault(name, len(access.indices)) != len(access.indices):
            cause = f"{name} has {len(access.indices)} indices here, and {self._modes[name]} elsewhere."
            self.fail(cause, "Give it as many each time.", since=start)
        return access
