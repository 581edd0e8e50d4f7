"""Go through a graph whose layout is settled, and leave one rank's share of each statement."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sdflow.errors import Refusal, Refused
from sdflow.ir import (
    Assign,
    Axis,
    Binding,
    Branch,
    Break,
    Call,
    Continue,
    Element,
    Exit,
    Load,
    Loop,
    Map,
    Memlet,
    Region,
    Rewriter,
    Scalar,
    StateGraph,
    Statement,
    Step,
    Tensor,
    bodies_of,
    clone,
    const,
    nest_around,
    node_of,
    op,
    title,
    uses_of,
)
from sdflow.ir.library import Broadcast
from sdflow.symbolic import Range, Subset, sym
from sdflow.transformations.core.statements import replace_statement, set_if_changed
from sdflow.transformations.distribution.layout import NEAR, Decomposition, outer_scopes, with_axis
from sdflow.transformations.distribution.messages import Messenger
from sdflow.transformations.distribution.planning import best_plan
from sdflow.transformations.distribution.sharing import Share
from sdflow.transformations.distribution.time_loops import TimeLoop
from sdflow.transformations.distribution.work import Work, steps_in


class Rewriting:
    """Blocked tensors keep their whole shapes until all statements are done, since plans are made from those."""

    def __init__(self, layout: Decomposition, ranks: int, trips: int) -> None:
        self.layout, self.graph, self.ranks, self.trips = layout, layout.graph, ranks, trips
        self.messenger = Messenger(layout)

    def run(self) -> None:
        self.graph.declare(self.messenger.turn)
        self._agree(self.graph.body)
        for step in list(steps_in(self.graph.body)):
            self._index_fixed_rows(step)
        self._share_body(self.graph.body)
        for scope in outer_scopes(self.graph):
            scope.declare(*(self.layout.local(name) for name in scope.tensors if name in self.layout.blocked))
        start = Assign(self.messenger.turn.whole(), const(0, self.messenger.turn.dtype))
        self.graph.body.set_statements([start, *self.graph.body.statements()])

    def _is_distributed(self, statement: Statement) -> bool:
        return not uses_of(statement).tensors.isdisjoint(self.layout.blocked)

    # ---- Decisions ----

    def _agree(self, body: StateGraph) -> None:
        """Take each decision that depends on data on the first rank's values. Ranks may round differently."""
        statements: list[Statement] = []
        for statement in body.statements():
            if isinstance(statement, Binding):
                before, value = self._agreed(statement.value, body)
                statements += [*before, replace(statement, value=value) if before else statement]
                continue
            if isinstance(statement, Branch | Loop | Region) and self._steers(statement):
                for inner in bodies_of(statement):
                    self._agree(inner)
                if isinstance(statement, Branch):
                    before, statement.condition = self._agreed(statement.condition, statement)
                    statements += before
                elif isinstance(statement, Loop) and statement.condition:
                    self._test_inside(statement, statement.condition)
            statements.append(statement)
        set_if_changed(body, statements)

    def _steers(self, block: Branch | Loop | Region) -> bool:
        jumps = any(isinstance(part, Exit) for part in block.walk())
        jumps |= not isinstance(block, Loop) and any(isinstance(part, Break | Continue) for part in block.walk())
        return jumps or self._is_distributed(block) or bool(block.uses.assigned)

    def _test_inside(self, loop: Loop, condition: Scalar) -> None:
        before, test = self._agreed(condition, loop.body)
        if before:
            leave = Branch(op("logical_not", test), StateGraph.of([Break()]), location=loop.location)
            loop.condition = const(True)
            loop.body.set_statements([*before, leave, *loop.body.statements()])

    def _agreed(self, value: Scalar, place: Element) -> tuple[list[Statement], Scalar]:
        """Statements that copy what a value reads from the first rank, and the value in terms of the copies."""
        build, copies = self.messenger.builder(place.nearest_location), {}
        for load in dict.fromkeys(value.loads):
            if load.tensor in self.layout.blocked or load.tensor not in self._constants:
                own, copies[load] = (build.tensor(f"{load.tensor}_{kind}", load.dtype) for kind in ("own", "agreed"))
                build.assign(own[()], load)
                self.messenger.send(build, Broadcast(), x=own, out=copies[load])
        nest_around(place).declare(*build.tensors.values())
        self.layout.owners |= dict.fromkeys(build.tensors, nest_around(place))
        return build.statements, value.map(lambda n: copies[n][()] if isinstance(n, Load) and n in copies else n)

    @property
    def _constants(self) -> set[str]:
        return set(self.graph.arguments) - self.graph.body.uses.changes

    # ---- Single rows ----

    def _index_fixed_rows(self, step: Step) -> Step:
        """Give a statement that writes one row of a blocked tensor an index over that row, so that it can be cut."""
        if isinstance(step, Call) or step.uses.changes.isdisjoint(self.layout.blocked):
            return step
        work, blocked = Work.of(step), self.layout.blocked
        written = next(access for access in work.accessed if access.mode != "read" and access.tensor in blocked)
        anchor = blocked[written.tensor]
        position = written.subset.indices[anchor.axis] + anchor.offset
        if not work.is_fixed(position):
            return step
        row = Axis(self.messenger.namer.fresh("row"), Range.of(1))

        def indexed(memlet: Memlet) -> Memlet:
            own = blocked[memlet.name]
            distance = (memlet.indices[own.axis] + own.offset - position).constant
            if own.partition != anchor.partition or distance is None or abs(distance) > NEAR:
                return memlet
            indices = with_axis(memlet.indices, own.axis, memlet.indices[own.axis] + sym(row.name))
            return replace(memlet, subset=Subset(indices, memlet.shape))

        new = Rewriter(moves=dict.fromkeys(blocked, indexed)).apply(work.rebuilt({}))
        if isinstance(new, Map):
            new.params = (row, *new.params)
        else:
            new = Map((row,), body=StateGraph.of([new]), location=new.location)
        replace_statement(work.node, [new])
        return new

    # ---- Statements ----

    def _share_body(self, body: StateGraph) -> None:
        for statement in filter(self._is_distributed, body.statements()):
            if isinstance(statement, Assign | Call | Map):
                self._share(statement)
            elif not (isinstance(statement, Loop) and self._share_time_loop(statement)):
                for inner in bodies_of(statement):
                    self._share_body(inner)

    def _share_time_loop(self, loop: Loop) -> bool:
        found = None if self.trips == 1 else TimeLoop.of(loop, self.layout)
        trips = self.trips or (found.best_trips(self.ranks) if found else 1)
        if found is None or trips == 1:
            return False
        replace_statement(loop, [found.write(self.messenger, trips)])
        return True

    def _share(self, step: Step) -> None:
        plan = best_plan(Work.of(step), self.layout)
        if isinstance(plan, Refusal) or plan.claims:
            if not (isinstance(step, Call) and self._through_temporary(step)):
                raise Refused(plan if isinstance(plan, Refusal) else _unsettled(step))
            return
        share = Share(plan, self.messenger)
        self._replace(step, share.write(), share.build.tensors.values())
        self._share_new(share.afterwards.statements)

    def _through_temporary(self, call: Call) -> bool:
        """Every rank makes a small output whole, and keeps its own rows of it."""
        out = call.operands().get("out")
        if out is None or out.tensor.name not in self.layout.blocked or not self.layout.is_small(out.shape):
            return False
        build = self.messenger.builder(call.location)
        whole = build.tensor(f"{out.tensor.name}_whole", out.dtype, *out.shape)
        build.call(clone(call.node), **{**call.memlets, "out": whole.whole()})
        with build.over(out.shape) as index:
            build.assign(out[index], whole[index])
        self._replace(call, build.statements, [whole])
        self._share_new(build.statements)
        return True

    def _share_new(self, statements: Sequence[Statement]) -> None:
        for statement in filter(self._is_distributed, statements):
            assert isinstance(statement, Call | Map)
            self._share(self._index_fixed_rows(statement))

    def _replace(self, old: Step, statements: Sequence[Statement], tensors: Iterable[Tensor]) -> None:
        """A tensor whose size is bound in its scope needs a scope of its own."""
        node, own = node_of(old), {tensor.name: tensor for tensor in tensors}
        scope = nest_around(node)
        if any(tensor.symbols & scope.body.uses.assigned for tensor in own.values()):
            scope = Region(self.messenger.namer.fresh("scope"), body=StateGraph.of(statements), location=node.location)
            statements = [scope]
        scope.declare(*own.values())
        self.layout.owners |= dict.fromkeys(own, scope)
        replace_statement(node, statements)


def _unsettled(step: Step) -> Refusal:
    reason = f"`{title(step)}` writes an array by rows that is needed whole elsewhere."
    return Refusal(reason, step.location, remedy="Write it to an array of its own.")
