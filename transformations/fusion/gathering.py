"""Bring statements of one body together, by moving those between them out of the way."""

from __future__ import annotations

from collections.abc import Sequence

from sdflow.ir import Statement
from sdflow.transformations.core.statements import Effects, may_jump


class Gathering:
    """Walks on from a first member. A statement that is passed goes before the members, unless it has to follow."""

    def __init__(self, first: Statement) -> None:
        self.before: list[Statement] = []
        self.after: list[Statement] = []
        self.is_closed = False
        """Whether a jump was passed, which nothing may cross."""
        self._members = Effects([first])
        self._followers = Effects()

    def blockers(self, statement: Statement) -> Sequence[str]:
        """The names through which the statement depends on one that has to follow the members."""
        return sorted(self._followers.shared_with(statement))

    def is_blocked(self, statement: Statement) -> bool:
        return self._followers.meets(statement)

    def join(self, statement: Statement) -> None:
        self._members.add(statement)

    def skip(self, statement: Statement) -> None:
        self.is_closed |= may_jump(statement)
        if self._followers.meets(statement) or self._members.meets(statement):
            self._followers.add(statement)
            self.after.append(statement)
        else:
            self.before.append(statement)
