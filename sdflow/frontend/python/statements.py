"""Statements other than loops."""

from __future__ import annotations

import ast
import importlib
import sys
from contextlib import ExitStack
from functools import partial

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays import gathering
from sdflow.frontend.arrays.conversion import assembled, converted, data_of
from sdflow.frontend.arrays.errstate import updating
from sdflow.frontend.arrays.indexing import Subscript, subscript
from sdflow.frontend.arrays.integers import members_of
from sdflow.frontend.arrays.storing import check_cast, store, store_result
from sdflow.frontend.arrays.values import (
    Array,
    Failure,
    Listed,
    Number,
    Value,
    as_number,
    complex_whole,
    integer,
    leaves,
)
from sdflow.frontend.numpy.table import call_builtin, on_host
from sdflow.frontend.python import records
from sdflow.frontend.python.arithmetic import python_int
from sdflow.frontend.python.calls import call
from sdflow.frontend.python.cases import as_operands, by_cases, by_owner, mixed_in, promoted_alike, single
from sdflow.frontend.python.containers import change_container, member_of
from sdflow.frontend.python.effects.routing import unpacked
from sdflow.frontend.python.expressions import attribute_of, closure_of, operated, outcome_of, subscripted, term_of
from sdflow.frontend.python.forms import hint_for, pinned
from sdflow.frontend.python.frames import Frame, evaluate, evaluate_all, execute, statement
from sdflow.frontend.python.heap import UNBOUND, Appended
from sdflow.frontend.python.held import known_of
from sdflow.frontend.python.joining import branch, gather
from sdflow.frontend.python.liveness import assigned_in
from sdflow.frontend.python.mixed import Mixed, is_numeric, number_as, number_forms
from sdflow.frontend.python.modular import Term
from sdflow.frontend.python.objects import assign_attribute
from sdflow.frontend.python.operators import OPERATORS, operate
from sdflow.frontend.python.paths import Target
from sdflow.frontend.python.records import Records
from sdflow.frontend.python.special_methods import by_method
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Const, DType
from sdflow.ir.dtypes import kind_of

_LONGEST_NESTED_CHAIN = 12


def assign_to(target: ast.expr, value: Value, frame: Frame) -> None:
    t = frame.t
    if isinstance(target, ast.Name):
        frame.assign(target.id, value)
    elif isinstance(target, ast.Tuple | ast.List):
        is_held = known_of(value) and not any(isinstance(part, ast.Starred) for part in target.elts)
        members = members_of(t, unpacked(t, value, len(target.elts)) if is_held else single(t, value))
        _unpack(target.elts, t.settle(members, (assigned_in([target]) or ["tmp"])[0]), frame)
    elif isinstance(target, ast.Subscript):
        with t.holding(value):
            by_owner(t, lambda container, key: _set_item(t, container, key, value), *subscripted(target, frame))
    else:
        assert isinstance(target, ast.Attribute)
        with t.holding(value):
            owner = evaluate(target.value, frame)
        _set_attribute(t, owner, target.attr, value)


def _set_item(t: Tracer, container: Value, key: Value, value: Value) -> None:
    if not isinstance(container, Array):
        _set_member(t, container, key, value)
    elif is_numeric(value):
        chosen = _destination(t, container, key)
        gathering.assign(t, chosen, _element(t, value, chosen))
    elif any(mixed_in(value)):
        by_cases(t, partial(_set_item, t, container, key), *as_operands(t, [value]))
    else:
        data = assembled(t, value, container.dtype) if isinstance(value, tuple | list) else data_of(t, value)
        gathering.assign(t, _destination(t, container, key), data)


def _set_member(t: Tracer, container: Value, key: Value, value: Value) -> None:
    if isinstance(container, Records):
        records.assign(t, container, key, single(t, value))
    elif by_method(t, "setitem", container, key, value, changes=True) is NotImplemented:
        change_container(t, container, "__setitem__", key, value)


def _element(t: Tracer, value: Value, chosen: Subscript) -> Number:
    """A number for an array. NumPy makes an int of a Python float, and of any scalar for a signed element."""
    dtype = chosen.view.dtype
    if isinstance(value, Mixed):
        if (value.shared and value.shared.dtype == dtype) or kind_of(dtype) == "c" or _are_real(value, dtype):
            return Number(number_as(t, value, dtype))
        return as_number(by_cases(t, lambda case: Number(converted(t, _element(t, case, chosen), dtype)), value))
    number = as_number(value)
    is_strict = dtype.kind in "iu" if number.weak else dtype.kind == "i" and not chosen.arrays
    if is_strict and kind_of(number.dtype) != "c" and not np.can_cast(number.dtype, dtype):
        return number if isinstance(number.tree, Const) else as_number(python_int(t, number))
    return number


def _are_real(value: Value, dtype: DType) -> bool:
    return kind_of(dtype) == "f" and all(form.dtype.kind != "c" for form in number_forms(value))


def _destination(t: Tracer, array: Array, key: Value) -> Subscript:
    """A slice of a complex array's part is written through. Any other formula is computed first."""
    chosen = subscript(t, array, key) if complex_whole(array) else None
    return chosen if chosen and not chosen.arrays else subscript(t, t.settle(array), key)


def _set_attribute(t: Tracer, owner: Value, name: str, value: Value) -> None:
    if not isinstance(owner, Array | Number):
        assign_attribute(t, single(t, owner), name, value)
        return
    if not isinstance(owner, Array) or name not in ("shape", "real", "imag", "flat"):
        raise Unsupported("Assigning this attribute cannot be compiled.", t.location, "Assign a variable, or x[...].")
    if name == "flat" and data_of(t, value).ndim:
        value = call(t, np.resize, [value, integer(owner.size)])
    if name != "shape":
        store(t, attribute_of(t, t.settle(owner), name), data_of(t, value))
        return
    tensor = t.settle(owner).load.tensor
    born = t.aliases.born[tensor]
    is_elsewhere = any((d.may_be_skipped or d.is_trial) and d.opened > born for d in t.draft.path())
    is_argument = born == 0 and owner.tree == Array.of(t.tensors[tensor]).tree
    if is_elsewhere or is_argument or len(t.aliases.sharers(tensor)) > 1:
        cause = "A shape can be assigned only in the block that made the array."
        raise Unsupported(cause, t.location, "Write x = x.reshape(...).")
    view = call_builtin(t, np.reshape, [owner, value], {})
    if not view.stored:
        raise Failure(AttributeError, "Incompatible shape for in-place modification. Use `.reshape()` to make a copy.")
    owner.tree, owner.shape = view.tree, view.shape


def _unpack(targets: list[ast.expr], values: list[Value], frame: Frame) -> None:
    for at, target in enumerate(targets):
        if isinstance(target, ast.Starred) and len(values) >= len(targets) - 1:
            end = len(values) - (len(targets) - at - 1)
            values[at:end] = [values[at:end]]
    if len(values) != len(targets):
        problem = "too many" if len(values) > len(targets) else "not enough"
        raise Failure(ValueError, f"{problem} values to unpack (expected {len(targets)}, got {len(values)})")
    for target, value in zip(targets, values, strict=True):
        assign_to(target.value if isinstance(target, ast.Starred) else target, value, frame)


@statement.register
def _assign(node: ast.Assign, frame: Frame) -> bool:
    t, first = frame.t, node.targets[0]
    outer, t.target = t.target, hint_for(first.id) if isinstance(first, ast.Name) and frame.file else t.target
    term = term_of(node.value, frame)
    value, t.target = term.value, outer
    if _is_left_unreduced(node, term, frame):
        return True
    if len(node.targets) > 1:
        frame.t.settle(value)
    for target in node.targets:
        assign_to(target, value, frame)
    return True


def _is_left_unreduced(node: ast.Assign | ast.AugAssign, term: Term, frame: Frame) -> bool:
    """In `h *= prime` followed by `h &= mask`, the second statement takes the product as it is."""
    if not term.operation or node not in frame.liveness.reduced_at_once:
        return False
    (name,) = assigned_in([node])
    frame.unreduced[name] = term
    return True


@statement.register
def _annotated(node: ast.AnnAssign, frame: Frame) -> bool:
    if node.value is not None:
        assign_to(node.target, evaluate(node.value, frame), frame)
    return True


@statement.register
def _update(node: ast.AugAssign, frame: Frame) -> bool:
    t, target = frame.t, node.target
    if isinstance(target, ast.Subscript):
        by_owner(t, partial(_update_item, node, frame), *subscripted(target, frame))
        return True
    if isinstance(target, ast.Attribute):
        owner = evaluate(target.value, frame)
        old = Term(attribute_of(t, owner, target.attr))
        if (new := _updated(node, old, frame)).value is not old.value:
            _set_attribute(t, owner, target.attr, new.value)
    elif not _is_left_unreduced(node, new := _updated(node, term_of(target, frame), frame), frame):
        assign_to(target, new.value, frame)
    return True


def _update_item(node: ast.AugAssign, frame: Frame, container: Value, key: Value) -> None:
    t = frame.t
    if not isinstance(container, Array):
        if isinstance(container, Records):
            old = records.item(t, container, key)
        elif (old := by_method(t, "getitem", container, key, changes=True)) is NotImplemented:
            old = member_of(t, container, key)
        if (new := _updated(node, Term(old), frame).value) is not old:
            _set_member(t, container, key, new)
        return
    chosen = _destination(t, container, key)
    old = gathering.read(t, chosen)
    if isinstance(old, Array) and not chosen.arrays:
        _updated(node, Term(old), frame)
        return
    with t.holding([old, key]):
        right = evaluate(node.value, frame)
        with updating(t):
            new = operate(t, type(node.op), old, right)

    def write_back(new: Value) -> None:
        if chosen.arrays:
            check_cast(new, chosen.view, _ufunc_name(node))
        gathering.assign(t, chosen, new)

    by_cases(t, write_back, _element(t, new, chosen) if is_numeric(new) else new)


def _updated(node: ast.AugAssign, term: Term, frame: Frame) -> Term:
    """What `old op= value` leaves. Arrays and lists change in place."""
    t, old, in_place = frame.t, term.value, "i" + OPERATORS[type(node.op)].python.__name__.strip("_")
    with t.holding(None if isinstance(old, Array) else term):
        right = term_of(node.value, frame)
    if isinstance(old, Mixed) and not is_numeric(old) and any(isinstance(case, Array) for _, case in old.cases):
        by_cases(t, partial(_update_in_place, t, node), old, right.value)
    elif isinstance(old, Array):
        _update_in_place(t, node, old, right.value)
    elif isinstance(old, list | Listed | Appended) and isinstance(node.op, ast.Add):
        change_container(t, old, "extend", members_of(t, right.value))
    elif (new := by_method(t, in_place, old, right.value, changes=True)) is not NotImplemented:
        return Term(new)
    else:
        with updating(t):
            return operated(frame, node.op, term, right)
    return term


def _update_in_place(t: Tracer, node: ast.AugAssign, array: Array, value: Value) -> None:
    if isinstance(value, Mixed) and promoted_alike([array, value]) is None:
        by_cases(t, partial(_update_in_place, t, node, array), value)
    else:
        with updating(t):
            store_result(t, array, operate(t, type(node.op), array, value), _ufunc_name(node))


def _ufunc_name(node: ast.AugAssign) -> str:
    return f"ufunc {OPERATORS[type(node.op)].ufunc.__name__!r}"


@statement.register
def _expression(node: ast.Expr, frame: Frame) -> bool:
    if node in frame.collectors and isinstance(node.value, ast.Call):
        frame.collectors[node].add(frame.t, evaluate(node.value.args[0], frame))
    else:
        frame.t.effects.dropped |= {frame.location(node.value)} if frame.file else set()
        evaluate(node.value, frame)
    return True


@statement.register
def _pass(node: ast.Pass | ast.Global | ast.Nonlocal, frame: Frame) -> bool:
    return True


@statement.register
def _delete(node: ast.Delete, frame: Frame) -> bool:
    for target in node.targets:
        if isinstance(target, ast.Subscript):
            container, key = evaluate_all([target.value, target.slice], frame)
            change_container(frame.t, container, "pop", key)
        elif isinstance(target, ast.Name):
            frame.variables[target.id] = UNBOUND
        else:
            raise Unsupported("Only variables and items can be deleted.", frame.t.location, "Delete each on its own.")
    return True


@statement.register
def _if(node: ast.If, frame: Frame) -> bool:
    chain = [node]
    while len(chain[-1].orelse) == 1 and isinstance(chain[-1].orelse[0], ast.If):
        chain.append(chain[-1].orelse[0])
    if len(chain) > _LONGEST_NESTED_CHAIN:
        return gather(
            frame, "cases", partial(_flat_chain, chain, frame), assigned_in([node]), frame.liveness.after[node]
        )
    test = outcome_of(node.test, frame)
    if not isinstance(test, Number):
        return execute(node.body if test else node.orelse, frame)
    arms = [partial(execute, arm, frame) for arm in (node.body, node.orelse)]
    return branch(frame, test, arms, assigned_in([*node.body, *node.orelse]), frame.liveness.after[node])


def _flat_chain(chain: list[ast.If], frame: Frame, end: Target) -> bool:
    """Many `elif`s, one after another: each arm that is taken jumps past the rest."""
    t = frame.t

    def taken(link: ast.If) -> bool:
        if execute(link.body, frame):
            end.jump(t, frame.variables)
        return False

    for link in chain:
        t.location = frame.location(link)
        test = outcome_of(link.test, frame)
        if test is True:
            return execute(link.body, frame)
        if isinstance(test, Number):
            branch(frame, test, [partial(taken, link), lambda: True], [], frozenset())
    return execute(chain[-1].orelse, frame)


@statement.register
def _jump(node: ast.Break | ast.Continue | ast.Return, frame: Frame) -> bool:
    if isinstance(node, ast.Return):
        value = evaluate(node.value, frame) if node.value else None
        # A formula may leave a function unevaluated, but only along its one path.
        if frame.t.draft is frame.body and not frame.jumps[ast.Return].arrivals:
            frame.variables["return"] = value
            if len(frame.t.callers) == 1:  # the program's results are computed here, so that they have this line
                frame.t.settle([x for x in leaves(value) if isinstance(x, Array) and not complex_whole(x)], "result")
        else:
            frame.assign("return", pinned(frame.t, value) if frame.returns_views else value)
    frame.jumps[type(node)].jump(frame.t, frame.variables)
    return False


@statement.register
def _define(node: ast.FunctionDef, frame: Frame) -> bool:
    if node.decorator_list:
        raise Unsupported("A decorator cannot be compiled here.", frame.t.location, "Define this function outside.")
    frame.assign(node.name, closure_of(node, frame))
    return True


@statement.register
def _with(node: ast.With, frame: Frame) -> bool:
    held: list[Value] = []
    with ExitStack() as states:
        for item in node.items:
            manager = item.context_expr
            if not isinstance(manager, ast.Call) or evaluate(manager.func, frame) is not np.errstate:
                held.append(_entered(item, node, frame))
                continue
            actions: dict[str, Value] = {}
            for keyword in manager.keywords:
                value = evaluate(keyword.value, frame)
                actions |= {keyword.arg: value} if keyword.arg else value
            on_host(states.enter_context, on_host(np.errstate, **actions))  # array operations read it from there
        goes_on = execute(node.body, frame)
    for manager in reversed(held) if goes_on else ():
        call(frame.t, attribute_of(frame.t, manager, "__exit__"), [None] * 3)
    return goes_on


def _entered(item: ast.withitem, node: ast.With, frame: Frame) -> Value:
    """A file or a progress bar, which closes itself if an error ends the program."""
    t, manager = frame.t, evaluate(item.context_expr, frame)
    jumps = any(isinstance(part, ast.Return | ast.Break | ast.Continue) for part in ast.walk(node))
    if jumps or not (known := known_of(manager)) or known.name.partition(".")[0] not in ("open", "io", "tqdm"):
        cause = "Only np.errstate can be used in with, and open and tqdm round a block without return or break."
        raise Unsupported(cause, t.location, "Put this around the call.")
    call(t, attribute_of(t, manager, "__enter__"), [])
    if item.optional_vars:
        assign_to(item.optional_vars, manager, frame)
    return manager


@statement.register
def _import(node: ast.Import | ast.ImportFrom, frame: Frame) -> bool:
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            module = importlib.import_module(
                "." * node.level + (node.module or ""), frame.function.__globals__.get("__package__")
            )
            frame.assign(alias.asname or alias.name, attribute_of(frame.t, module, alias.name))
        else:
            module, package = importlib.import_module(alias.name), alias.name.partition(".")[0]
            frame.assign(alias.asname or package, module if alias.asname else sys.modules[package])
    return True
