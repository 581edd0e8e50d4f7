"""Whether the iterations of a map or a loop are independent of one another."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from sdflow.analysis.conflicts import Conflict, conflict, follows, precedes
from sdflow.analysis.memory_accesses import MemoryAccess, accesses
from sdflow.errors import Refusal
from sdflow.ir import (
    Binding,
    Branch,
    Break,
    Element,
    Exit,
    Loop,
    Map,
    Nest,
    Region,
    StateGraph,
    cached_on_graph,
    title,
    uses_of,
)


@cached_on_graph
def race(scope: Map) -> Refusal | None:
    """Why the order of a map's iterations could change the result, if it could."""
    if all(axis.length == 1 for axis in scope.params):
        return None
    accessed = _contested(scope)
    found = conflict(accessed, accessed, precedes([axis.index for axis in scope.params]))
    if found is None:
        return None
    names = ", ".join(axis.name for axis in scope.params)
    return found.refusal(f"The iterations of the map over {names} race on {found.tensor}.", _race_remedy(found))


def _race_remedy(found: Conflict) -> str:
    if found.first.mode == found.second.mode == "update":
        return "Use a loop, or make all updates with one combiner that is associative and commutative."
    if found.first.mode == found.second.mode == "write":
        return "Use a loop, give each iteration its own element, or make the write an update such as +=."
    return "Use a loop, or write to another array than the one that is read."


def carried_dependence(loop: Loop, ignoring: Collection[str] = ()) -> Refusal | None:
    """Why a loop's trips must run in order, if they must. `ignoring` names tensors and symbols to leave aside.

    Updates with one reorderable combiner do not count. Values that are used after the loop are the caller's to check.
    """
    if loop.axis is None:
        reason = "A while loop's next trip depends on the last."
        return Refusal(reason, loop.nearest_location, remedy="Keep the loop.", element_ids=(loop.id,))
    reason = f"The trips of the loop over {loop.axis.name} depend on one another"
    for jump in jumps_out(loop):
        remedy = "Keep the loop, or replace the jump by a test."
        return Refusal(f"{reason}: `{title(jump)}` ends it early.", jump.nearest_location, None, remedy, (jump.id,))
    for name in sorted(loop.uses.assigned & exposed_symbols(loop.body) - set(ignoring)):
        remedy = f"Keep the loop, or compute {name} from {loop.axis.name}."
        return Refusal(f"{reason}: {name} is carried between them.", loop.nearest_location, None, remedy, (loop.id,))
    accessed = [access for access in _contested(loop) if access.tensor not in ignoring]
    found = conflict(accessed, accessed, (follows if loop.axis.range.descends else precedes)([loop.axis.index]))
    return found.refusal(f"{reason} through {found.tensor}.", "Keep the loop.") if found else None


def _contested(scope: Nest) -> list[MemoryAccess]:
    changed = scope.uses.changes
    return [access for access in accesses(scope) if access.tensor in changed]


def jumps_out(loop: Loop) -> Iterator[Element]:
    """The jumps that end a loop early."""
    for jump in loop.walk():
        if isinstance(jump, Break) and jump.enclosing(Loop) is loop:
            yield jump
        elif isinstance(jump, Exit):
            around = (e for e in jump.ancestors() if e is loop or (isinstance(e, Region) and e.name == jump.region))
            if next(around) is loop:
                yield jump


def exposed_symbols(body: StateGraph) -> frozenset[str]:
    """The symbols that a body may use before it has assigned them."""
    line = body.chain()
    if line is None:
        return body.uses.symbols
    exposed: set[str] = set()
    assigned: set[str] = set()
    for item in line:
        if isinstance(item, Branch):
            used = item.condition.symbols | exposed_symbols(item.then) | exposed_symbols(item.otherwise)
        elif isinstance(item, Loop | Region):
            used = item.header_uses.symbols.union(
                exposed_symbols(item.body), *(t.symbols for t in item.tensors.values())
            )
        else:
            used = uses_of(item).symbols
        exposed |= used - assigned
        assigned |= {item.name} if isinstance(item, Binding) else set()
    return frozenset(exposed)
