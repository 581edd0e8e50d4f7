"""Check refusals by running accesses, with none of the analysis that made them."""

import itertools

from sdflow.ir import Assign, Branch, Call, Loop, Map, Search
from sdflow.runtime.interpreter.memory import Memory


def assert_witness_holds(graph, refusal):
    """Run the accesses of the witness's two iterations, and see both touch its element as it says."""
    witness = refusal.witness
    assert witness is not None, refusal
    for touch in (witness.first, witness.second):
        node = graph.find(touch.element_id)
        values = {**dict.fromkeys(graph.symbols, 1), **witness.sizes, **touch.iteration}
        _assert_reached(node, values)
        step = node.parent.step_of(node)
        assert (touch.verb, witness.tensor, witness.element) in _touched(step, values), (witness, str(graph))
    assert (witness.first.iteration, witness.first.element_id) != (witness.second.iteration, witness.second.element_id)
    assert {witness.first.verb, witness.second.verb} != {"reads"}


def _assert_reached(node, values):
    """Each index that the witness gives lies in its range, and derived ones follow from their sources."""
    for scope in node.ancestors():
        axes = scope.axes if isinstance(scope, Map) else [scope.axis] if isinstance(scope, Loop) and scope.axis else []
        for axis in axes:
            assert axis.name not in values or values[axis.name] in axis.range.evaluate(values), (axis, values)
        for derivation in scope.derived if isinstance(scope, Map) else ():
            if not isinstance(derivation, Search) and derivation.axes[0].name in values:
                assert [values[a.name] for a in derivation.axes] == [v.evaluate(values) for v in derivation.values]


def _touched(step, values):
    """The (verb, tensor, element) of each access of one statement."""
    if isinstance(step, Assign):
        reads = {("reads", load.tensor, _at(load.indices, values)) for load in step.value.loads}
        return {
            *reads,
            ("updates" if step.target.wcr else "writes", step.target.name, _at(step.target.indices, values)),
        }
    found = set()
    for port, memlet in step.memlets.items():
        verb = "writes" if port in step.node.OUTPUTS else "reads"
        for position in itertools.product(*(range(extent.evaluate(values)) for extent in memlet.shape)):
            found.add((verb, memlet.name, _at(memlet.subset.at(position), values)))
    return found


def _at(indices, values):
    return tuple(index.evaluate(values) for index in indices)


def iterations(scope, values):
    """The values of all symbols in each iteration of a map or counted loop that is not skipped."""
    params = scope.params if isinstance(scope, Map) else (scope.axis,)
    for point in itertools.product(*(axis.range.evaluate(values) for axis in params)):
        inside = {**values, **{axis.name: value for axis, value in zip(params, point, strict=True)}}
        for derivation in scope.derived if isinstance(scope, Map) else ():
            inside |= {a.name: v.evaluate(inside) for a, v in zip(derivation.axes, derivation.values, strict=True)}
            if not all(inside[axis.name] in axis.range.evaluate(inside) for axis in derivation.axes):
                break
        else:
            yield inside


def touched_in(body, values):
    """The (verb, tensor, element) of every access in one run of a body whose control flow uses no data."""
    found = set()
    for statement in body.statements():
        if isinstance(statement, Assign | Call):
            found |= _touched(statement, values)
        elif isinstance(statement, Branch):
            taken = Memory({}, values).value(statement.condition)
            found |= touched_in(statement.then if taken else statement.otherwise, values)
        else:
            for inside in iterations(statement, values):
                found |= {touch for touch in touched_in(statement.body, inside) if touch[1] not in statement.tensors}
    return found
