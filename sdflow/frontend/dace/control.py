"""DaCe's control flow. States that branch or cycle become a region with the same transitions, to be raised later."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import networkx as nx

from sdflow.errors import SdflowError
from sdflow.frontend.dace import values
from sdflow.frontend.dace.arrays import Container
from sdflow.frontend.dace.dataflow import Connected, Dataflow, view_of
from sdflow.frontend.dace.expressions import Reader, parsed
from sdflow.frontend.dace.namespace import Namespace, plain_name
from sdflow.frontend.dace.parts import Damaged, Part, no_counterpart, quoted
from sdflow.frontend.dace.survey import parsed_code
from sdflow.frontend.dace.values import Value, truth
from sdflow.frontend.dace.versions import Version
from sdflow.ir import Binding, Block, Break, Const, Exit, Region, Scalar, StateGraph, Statement, Transition, const
from sdflow.symbolic.parse import excerpt

MAX_NESTING = 40

_REGIONS = ("SDFG", "ControlFlowRegion", "NamedRegion", "FunctionCallRegion", "UserRegion", "UnstructuredControlFlow")


def run_sdfg(space: Namespace) -> None:
    for key in ("init_code", "exit_code"):
        codes = space.sdfg.get(key)
        for code in [codes] if codes["language"] else dict(codes.items()).values():
            with code.blamed():
                if code.text.strip():
                    raise no_counterpart(key)
    flow = _Flow(space)
    with space.build.aside() as statements:
        flow.region(space.sdfg)
    space.build.add(*space.prologue.statements, *flow.end.around(statements))


def _inline(outer: Namespace, reader: Reader, node: Part, arrays: Mapping[str, Connected]) -> None:
    mapping = node.get("symbol_mapping")

    def given(name: str) -> Value | None:
        if not mapping[name]:
            return None
        value, dtype = reader.value(parsed(mapping[name].text)), space.declared_type(name)
        is_whole = isinstance(value, values.Ratio) and (dtype is None or dtype.kind in "iu")
        if is_whole or (values.is_integer(value) and values.as_scalar(value).dtype.kind != "b"):
            return reader.index(value, plain_name(name))
        return reader.build.register(plain_name(name), values.as_scalar(value).dtype, values.as_scalar(value))

    space = Namespace(node.get("sdfg"), outer.build, given, outer)
    for name, descriptor in space.descriptors.items():
        if name in arrays:
            with descriptor.blamed(), space.at_start():
                space.arrays[name] = _seen_inside(*arrays[name], descriptor, space)
    for name in space.survey.assigned:
        if mapping[name] and outer.is_settled(parsed(mapping[name].text), reader):
            space.start_variable(name)
    run_sdfg(space)


def _seen_inside(whole: Container, part: Container, descriptor: Part, space: Namespace) -> Container:
    if space.version is Version.NEW:
        return view_of(whole, descriptor, space.entry_reader())
    seen = view_of(part, descriptor, space.entry_reader())
    if space.version is Version.ALPHA and seen.shape == whole.shape and seen.first != whole.first:
        what = "a nested SDFG whose subscripts may count from its memlet or from the start of the array"
        raise no_counterpart(what, "The alphas of DaCe 2 leave that open. Save the graph with a later release.")
    return seen


@dataclass
class _Landing:
    """The end of some statements, which a jump among them may ask for."""

    space: Namespace
    hint: str
    name: str | None = None

    def jump(self) -> Exit:
        self.name = self.name or self.space.build.namer.fresh(self.hint)
        return Exit(self.name)

    def around(self, statements: list[Statement]) -> list[Statement]:
        return statements if self.name is None else [Region(self.name, body=StateGraph.of(statements))]


class _Flow:
    def __init__(self, space: Namespace) -> None:
        self.space, self.build = space, space.build
        self.end = _Landing(space, "call")
        self.trips: list[_Landing] = []

    def block(self, block: Part) -> None:
        with block.blamed():
            if len(self.build.frames) > 2 * MAX_NESTING:
                raise SdflowError(
                    f"The nesting is deeper than the limit of {MAX_NESTING} scopes.", remedy="Flatten it."
                )
            match block.type:
                case "SDFGState":
                    Dataflow(self.space, block, _inline).run()
                case "LoopRegion":
                    self._loop(block)
                case "ConditionalBlock":
                    self._conditional(block["branches"].pairs())
                case "ReturnBlock":
                    self.build.add(self.end.jump())
                case "BreakBlock" | "ContinueBlock" if self.trips:
                    self.build.add(Break() if block.type == "BreakBlock" else self.trips[-1].jump())
                case kind if kind in _REGIONS:
                    self.region(block)
                case kind:
                    raise no_counterpart(f"a block of the type {quoted(kind)} here")

    def _test(self, condition: Part) -> Scalar | None:
        """None stands for true."""
        if not condition or not condition.text.strip():
            return None
        value = self.space.reader().value(parsed(condition.text))
        is_true = value.value if isinstance(value, Const) else value == 1
        return None if is_true else truth(value)

    def _conditional(self, branches: list[tuple[Part, Part]]) -> None:
        if not branches:
            return
        test = self._test(branches[0][0])
        if test is None:
            self.block(branches[0][1])
            return
        with self.build.if_(test):
            self.block(branches[0][1])
        with self.build.else_():
            self._conditional(branches[1:])

    def _loop(self, loop: Part) -> None:
        self._header(loop.get("init_statement"))
        is_inverted, steps_first = (
            loop.get("inverted").of(bool, False),
            loop.get("update_before_condition").of(bool, True),
        )
        with self.build.aside() as check:
            test = None if is_inverted else self._test(loop.get("loop_condition"))
        with self.build.while_(const(True) if check or test is None else test):
            if check:
                self.build.add(*check)
                self._leave_unless(test)
            self.trips.append(_Landing(self.space, "trip"))
            with self.build.aside() as body:
                self.region(loop)
            self.build.add(*self.trips.pop().around(body))
            if is_inverted and not steps_first:
                self._leave_unless(self._test(loop.get("loop_condition")))
            self._header(loop.get("update_statement"))
            if is_inverted and steps_first:
                self._leave_unless(self._test(loop.get("loop_condition")))

    def _leave_unless(self, test: Scalar | None) -> None:
        if test is not None:
            with self.build.if_(~test):
                self.build.add(Break())

    def _header(self, code: Part) -> None:
        for statement in parsed_code(code.text) if code else ():
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    self.space.assign(name, self.space.reader().value(value))
                case ast.AugAssign(target=ast.Name(id=name) as target, op=op, value=value):
                    self.space.assign(name, self.space.reader().value(ast.BinOp(target, op, value)))
                case _:
                    raise no_counterpart(f"the statement {excerpt(statement)} in a loop's header")

    def _assignments(self, edge: Part) -> None:
        with edge.blamed():
            for name, value in edge.get("data").get("assignments").items():
                if name in self.space.descriptors or not name.isidentifier():
                    raise no_counterpart(f"a transition that assigns to the data {quoted(name)}")
                self.space.assign(name, self.space.reader().value(parsed(value.text)))

    # ---- Graphs of blocks ----

    def region(self, region: Part) -> None:
        blocks = {block["id"].id: block for block in region["nodes"]}
        exits: dict[str, list[Part]] = defaultdict(list)
        network: nx.DiGraph[str] = nx.DiGraph()
        network.add_nodes_from(blocks)
        for edge in sorted(region["edges"], key=lambda edge: not _condition(edge)):
            if not {edge["src"].id, edge["dst"].id} <= blocks.keys():
                raise edge.damaged("The transition joins blocks that are not there.")
            exits[edge["src"].id].append(edge)
            network.add_edge(edge["src"].id, edge["dst"].id)
        order = list(nx.dfs_postorder_nodes(network, _start(region, network)))[::-1] if blocks else []
        edges = [edge for key in order for edge in exits[key]]
        if len(edges) >= len(order) > 0 or any(len(exits[key]) > 1 for key in order) or any(map(_condition, edges)):
            self._states({key: blocks[key] for key in order}, exits)
            return
        for key in order:
            self.block(blocks[key])
            for edge in exits[key]:
                self._assignments(edge)

    def _states(self, blocks: dict[str, Part], exits: Mapping[str, list[Part]]) -> None:
        parts: list[Block] = []
        transitions: list[Transition] = []

        def chain(statements: list[Statement]) -> tuple[Block, Block]:
            body = StateGraph.of(statements)
            parts.extend(body.blocks)
            transitions.extend(body.transitions)
            return body.blocks[0], body.blocks[-1]

        starts: dict[str, Block] = {}
        jumps: list[tuple[Block, str, Scalar | None, tuple[Binding, ...]]] = []
        for key, block in blocks.items():
            with self.build.aside() as statements:
                self.block(block)
                tests = self._tests(exits[key])
            starts[key], last = chain(statements)
            for edge, test in zip(exits[key], tests, strict=True):
                with self.build.aside() as statements:
                    self._assignments(edge)
                bindings = tuple(statement for statement in statements if isinstance(statement, Binding))
                if len(bindings) < len(statements):
                    first, end = chain(statements)
                    transitions.append(Transition(last, first, test))
                    jumps.append((end, edge["dst"].id, None, ()))
                    continue
                jumps.append((last, edge["dst"].id, test, bindings))
        transitions += [Transition(source, starts[key], test, bindings) for source, key, test, bindings in jumps]
        transitions.sort(key=lambda transition: transition.condition is None)
        self.build.add(Region(self.build.namer.fresh("states"), body=StateGraph(tuple(parts), tuple(transitions))))

    def _tests(self, edges: list[Part]) -> list[Scalar | None]:
        """The second of two opposite conditions is left out."""
        conditions = [edge.get("data").get("condition") for edge in edges]
        tests = []
        for at, condition in enumerate(conditions):
            with condition.blamed():
                is_else = at == 1 and len(edges) == 2 and _are_opposite(*map(_condition, edges))
                tests.append(None if is_else else self._test(condition))
        return tests


def _condition(edge: Part) -> str:
    condition = edge.get("data").get("condition")
    text = condition.text.strip() if condition else ""
    return "" if text in ("1", "True") else text


def _are_opposite(first: str, second: str) -> bool:
    if not second:
        return True
    trees = parsed(first), parsed(second)
    return any(ast.dump(ast.UnaryOp(ast.Not(), a)) == ast.dump(b) for a, b in (trees, trees[::-1]))


def _start(region: Part, network: nx.DiGraph[str]) -> str:
    """`start_block` may be stale, and counts only where no single block lacks a way in."""
    sources = [key for key, degree in network.in_degree if not degree]
    if len(sources) == 1:
        return sources[0]
    marked = region["start_block"] or region["start_state"]
    if not marked or marked.id not in network:
        raise Damaged("It is not clear which state comes first.")
    return marked.id
