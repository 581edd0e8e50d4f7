"""Forward mode: each statement gets a companion that computes the tangent of what it writes."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from sdflow.ir import Branch, Call, Load, Nest, Operand, Scalar, Statement, Swap, Tensor, bodies_of, uses_of
from sdflow.transformations.differentiation.activity import is_active
from sdflow.transformations.differentiation.elementwise import as_elementwise
from sdflow.transformations.differentiation.expressions import is_differentiable, tangent
from sdflow.transformations.differentiation.workspace import Workspace, branching, with_body


class Forward:
    """Writes statements with their tangents through the workspace."""

    def __init__(self, work: Workspace, active: Collection[str]) -> None:
        self.work, self.active = work, active
        self.tangents: dict[str, Tensor] = {}

    def declare(self, names: Iterable[str]) -> None:
        """Give those that are active their tangents, in the nearest scope."""
        for tensor in [self.work.known[name] for name in names if name in self.active]:
            self.tangents[tensor.name] = self.work.tensor(f"d_{tensor.name}", tensor.dtype, *tensor.shape)

    def write(self, statements: Iterable[Statement]) -> None:
        for statement in statements:
            self.work.location = statement.location or self.work.location
            self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        work = self.work
        if uses_of(statement).changes.isdisjoint(self.active):
            work.add(statement)
        elif elementwise := as_elementwise(statement):
            space, step = elementwise
            change, target = tangent(step.value, self._tangent_of), self.tangents[step.target.name][step.target.indices]
            with space.sweeping(work, target, *([] if change is None else [change])):
                work.assign(target, 0 if change is None else change, step.target.wcr)
            work.add(statement)
        elif isinstance(statement, Call):
            work.add(statement)
            self._call(statement)
        elif isinstance(statement, Swap):
            work.add(statement, Swap(self.tangents[statement.first].name, self.tangents[statement.second].name))
        elif isinstance(statement, Branch):
            work.add(branching(statement, *(self._written(arm.statements()) for arm in bodies_of(statement))))
        else:
            assert isinstance(statement, Nest)
            with work.scope(statement) as frame:
                self.declare(statement.tensors)
                self.write(statement.body.statements())
            work.add(with_body(statement, frame.statements, frame.tensors.values()))

    def _written(self, statements: Iterable[Statement]) -> list[Statement]:
        with self.work.aside() as written:
            self.write(statements)
        return written

    def _tangent_of(self, load: Load) -> Scalar | None:
        return self.tangents[load.tensor][load.indices] if load.tensor in self.active else None

    def _call(self, call: Call) -> None:
        work, node, operands = self.work, call.node, self.work.operands(call)
        ports = [
            port for port in (*node.differentiable_inputs, *node.OUTPUTS) if call.memlets[port].name in self.active
        ]
        tangents = {port: replace(operands[port], tensor=self.tangents[call.memlets[port].name]) for port in ports}
        if not is_active(call, self.active):
            for output in (tangents[port] for port in node.OUTPUTS if port in tangents):
                with work.each(output.shape) as position:
                    work.assign(output[position], 0)
            return
        for port in node.OUTPUTS:
            if port not in tangents and is_differentiable(operands[port].dtype):
                tangents[port] = Operand.of(work.tensor("unused", operands[port].dtype, *operands[port].shape))
        node.tangent(work, operands, tangents)
