"""Effect: the base of nodes that act outside the graph."""

from __future__ import annotations

from typing import ClassVar

from sdflow.ir.nodes import LIBRARY, LibraryNode

TURN, NEXT_TURN = "turn", "next_turn"


class Effect(LibraryNode):
    """A step such as a message, a printed line or a random draw. It runs once each time that it is reached.

    Each reads and writes one scalar, the turn, which carries no value. That makes their order a dependence, so the
    usual proofs keep them in order and their loops sequential. An output may be the very memlet of an input.
    """

    INPUTS: ClassVar[tuple[str, ...]] = (TURN,)
    OUTPUTS: ClassVar[tuple[str, ...]] = (NEXT_TURN,)
    HAS_EFFECTS = True

    @property
    def data_ports(self) -> tuple[str, ...]:
        return tuple(port for port in super().data_ports if port not in (TURN, NEXT_TURN))


del LIBRARY[Effect.__name__]
