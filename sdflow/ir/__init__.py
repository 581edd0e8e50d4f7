"""The graph, its builder and its text form."""

from sdflow.ir.builder import Builder, GraphBuilder, expansion
from sdflow.ir.combiner import Combiner
from sdflow.ir.connecting import connect
from sdflow.ir.control import Allocate, Branch, Break, Continue, Exit, Loop, Nest, Raise, Region, Swap
from sdflow.ir.device import WARP_SIZE, Device
from sdflow.ir.distribution import Blocked, Distribution, Partition
from sdflow.ir.dtypes import DType
from sdflow.ir.element import Element, Scope, cached_on_contents, cached_on_graph
from sdflow.ir.graph import Aligned, Assumption, Graph, Record, Result, Results, Symbol
from sdflow.ir.indices import Axis, Binding, Derivation, Fuse, Schedule, Search, Split
from sdflow.ir.library import Communication, Copy, MatMul, Reduce
from sdflow.ir.maps import Map, as_steps, maps_below, reconnect
from sdflow.ir.names import Namer, declared_names
from sdflow.ir.nodes import LIBRARY, Access, Assign, Call, Edge, LibraryNode, Node, Operand, Tasklet
from sdflow.ir.rewriting import Rewriter, clone, redirect, rename, substitute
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
from sdflow.ir.tensor import IndexFacts, Memlet, Storage, Tensor
from sdflow.ir.text import text, title
from sdflow.ir.uses import Uses

__all__ = [
    "LIBRARY",
    "WARP_SIZE",
    "Access",
    "Aligned",
    "Allocate",
    "Assign",
    "Assumption",
    "Axis",
    "Binding",
    "Block",
    "Blocked",
    "Branch",
    "Break",
    "Builder",
    "Call",
    "Cast",
    "Combiner",
    "Communication",
    "Const",
    "Continue",
    "Copy",
    "DType",
    "Derivation",
    "Device",
    "Distribution",
    "Edge",
    "Element",
    "Exit",
    "Field",
    "Fuse",
    "Graph",
    "GraphBuilder",
    "Index",
    "IndexFacts",
    "LibraryNode",
    "Load",
    "Loop",
    "Map",
    "MatMul",
    "Memlet",
    "Namer",
    "Nest",
    "Node",
    "Op",
    "Operand",
    "Pack",
    "Partition",
    "Port",
    "Raise",
    "Record",
    "Reduce",
    "Region",
    "Result",
    "Results",
    "Rewriter",
    "Scalar",
    "ScalarLike",
    "Schedule",
    "Scope",
    "Search",
    "Split",
    "State",
    "StateGraph",
    "Statement",
    "Step",
    "Storage",
    "Swap",
    "Symbol",
    "Tasklet",
    "Tensor",
    "Transition",
    "Uses",
    "as_steps",
    "cached_on_contents",
    "cached_on_graph",
    "clone",
    "connect",
    "const",
    "declared_names",
    "expansion",
    "maps_below",
    "node_of",
    "op",
    "pack",
    "reconnect",
    "redirect",
    "rename",
    "scalar",
    "substitute",
    "text",
    "title",
    "uses_of",
    "where",
]
