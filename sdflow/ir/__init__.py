"""The graph, its builder and its text form. `__all__` is what is public; the other names serve sdflow itself."""

# ruff: noqa: F401

from sdflow.ir.builder import Builder, GraphBuilder, expansion
from sdflow.ir.combiner import Combiner
from sdflow.ir.connecting import connect
from sdflow.ir.control import (
    Allocate,
    Branch,
    Break,
    Continue,
    Exit,
    Loop,
    Nest,
    Raise,
    Region,
    Swap,
    bodies_of,
    body_around,
    nest_around,
)
from sdflow.ir.device import WARP_SIZE, Device
from sdflow.ir.distribution import Blocked, Distribution, Partition
from sdflow.ir.dtypes import DType
from sdflow.ir.element import Element, Scope, cached_on_contents, cached_on_control, cached_on_graph, cached_on_header
from sdflow.ir.graph import Aligned, Assumption, Graph, Record, Result, Results, Symbol, Traits
from sdflow.ir.indices import Axis, Binding, Derivation, Fuse, Schedule, Search, Split
from sdflow.ir.library import Communication, Copy, Effect, MatMul, Reduce, Scan
from sdflow.ir.maps import Map, as_steps, assignments_in, maps_below, own_bindings, reconnect
from sdflow.ir.names import Namer, declared_names
from sdflow.ir.nodes import LIBRARY, Access, Assign, Call, Edge, LibraryNode, Node, Operand, Tasklet
from sdflow.ir.rewriting import Rewriter, clone, redirect, rename, substitute
from sdflow.ir.routine import CRoutine
from sdflow.ir.scalar import (
    Cast,
    Const,
    Field,
    Index,
    Load,
    Op,
    Pack,
    Port,
    Scalar,
    ScalarLike,
    const,
    op,
    pack,
    scalar,
    where,
)
from sdflow.ir.state import Block, State, Step, node_of
from sdflow.ir.stategraph import StateGraph, Statement, Transition, uses_of
from sdflow.ir.tensor import Fragments, IndexFacts, Memlet, Storage, Tensor
from sdflow.ir.text import text, title
from sdflow.ir.uses import Uses

__all__ = [
    "Access",
    "Aligned",
    "Axis",
    "Branch",
    "Break",
    "CRoutine",
    "Combiner",
    "Continue",
    "Copy",
    "Device",
    "Edge",
    "Effect",
    "Element",
    "Exit",
    "Graph",
    "GraphBuilder",
    "LibraryNode",
    "Loop",
    "Map",
    "MatMul",
    "Memlet",
    "Reduce",
    "Region",
    "Scan",
    "Schedule",
    "State",
    "StateGraph",
    "Storage",
    "Tasklet",
    "Tensor",
    "Transition",
    "connect",
    "const",
    "op",
    "where",
]
