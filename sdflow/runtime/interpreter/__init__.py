"""The reference: it runs a graph as the IR defines it, with each map's iterations in shuffled order."""

from sdflow.runtime.interpreter.machine import interpret

__all__ = ["interpret"]
