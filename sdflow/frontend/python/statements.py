"""Statements other than loops."""

from __future__ import annotations

import ast
import importlib
import sys
from functools import partial

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays import gathering
from sdflow.frontend.arrays.conversion import assembled, data_of
from sdflow.frontend.arrays.indexing import Subscript, subscript
from sdflow.frontend.arrays.integers import members_of
from sdflow.frontend.arrays.storing import check_cast, store, store_result
from sdflow.frontend.arrays.tracer import RUN_TIME_ERRORS, Tracer
from sdflow.frontend.arrays.values import Array, Failure, Listed, Number, Value, complex_whole, integer
from sdflow.frontend.numpy.table import call_builtin
from sdflow.frontend.python.calls import call
from sdflow.frontend.python.containers import change_container, created, member_of
from sdflow.frontend.python.expressions import attribute_of, closure_of, outcome_of
from sdflow.frontend.python.forms import UNBOUND, hint_for
from sdflow.frontend.python.frames import Frame, evaluate, evaluate_all, execute, statement
from sdflow.frontend.python.joining import branch
from sdflow.frontend.python.liveness import assigned_in
from sdflow.frontend.python.operators import OPERATORS, operate


def assign_to(target: ast.expr, value: Value, frame: Frame) -> None:
    t = frame.t
    if isinstance(target, ast.Name):
        frame.assign(target.id, value)
    elif isinstance(target, ast.Tuple | ast.List):
        _unpack(target.elts, t.settle(members_of(t, value), (assigned_in([target]) or ["tmp"])[0]), frame)
    elif isinstance(target, ast.Subscript):
        with t.holding(value):
            container, key = evaluate_all([target.value, target.slice], frame)
        if isinstance(container, Array):
            data = assembled(t, value, container.dtype) if isinstance(value, tuple | list) else data_of(t, value)
            gathering.assign(t, _destination(t, container, key), data)
        else:
            change_container(t, container, "__setitem__", key, value)
    else:
        assert isinstance(target, ast.Attribute)
        with t.holding(value):
            owner = evaluate(target.value, frame)
        _set_attribute(t, owner, target.attr, value)


def _destination(t: Tracer, array: Array, key: Value) -> Subscript:
    """A slice of a complex array's part is written through. Any other formula is computed first."""
    chosen = subscript(t, array, key) if complex_whole(array) else None
    return chosen if chosen and not chosen.arrays else subscript(t, t.settle(array), key)


def _set_attribute(t: Tracer, owner: Value, name: str, value: Value) -> None:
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
    value = evaluate(node.value, frame)
    t.target = outer
    if len(node.targets) > 1:
        frame.t.settle(value)
    for target in node.targets:
        assign_to(target, value, frame)
    return True


@statement.register
def _annotated(node: ast.AnnAssign, frame: Frame) -> bool:
    if node.value is not None:
        assign_to(node.target, evaluate(node.value, frame), frame)
    return True


@statement.register
def _update(node: ast.AugAssign, frame: Frame) -> bool:
    t, target = frame.t, node.target
    if not isinstance(target, ast.Subscript):
        old = evaluate(target, frame) if isinstance(target, ast.Attribute) else frame.lookup(assigned_in([target])[0])
        new = _updated(node, old, frame)
        if new is not old or isinstance(target, ast.Name):
            assign_to(target, new, frame)
        return True
    container, key = evaluate_all([target.value, target.slice], frame)
    if not isinstance(container, Array):
        old = member_of(t, container, key)
        if (new := _updated(node, old, frame)) is not old:
            change_container(t, container, "__setitem__", key, new)
        return True
    chosen = _destination(t, container, key)
    old = gathering.read(t, chosen)
    if isinstance(old, Array) and not chosen.arrays:
        _updated(node, old, frame)
        return True
    with t.holding([old, key]):
        new = data_of(t, operate(t, type(node.op), old, evaluate(node.value, frame)))
    if chosen.arrays:
        check_cast(new, chosen.view, _ufunc_name(node))
    gathering.assign(t, chosen, new)
    return True


def _updated(node: ast.AugAssign, old: Value, frame: Frame) -> Value:
    """What `old op= value` leaves. Arrays and lists change in place."""
    t = frame.t
    with t.holding(None if isinstance(old, Array) else old):
        value = evaluate(node.value, frame)
    if isinstance(old, list | Listed) and isinstance(node.op, ast.Add):
        change_container(t, old, "extend", members_of(t, value))
        return old
    new = operate(t, type(node.op), old, value)
    if not isinstance(old, Array):
        return new
    store_result(t, old, new, _ufunc_name(node))
    return old


def _ufunc_name(node: ast.AugAssign) -> str:
    return f"ufunc {OPERATORS[type(node.op)].ufunc.__name__!r}"


@statement.register
def _expression(node: ast.Expr, frame: Frame) -> bool:
    evaluate(node.value, frame)
    return True


@statement.register
def _pass(node: ast.Pass, frame: Frame) -> bool:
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
    test = outcome_of(node.test, frame)
    if not isinstance(test, Number):
        return execute(node.body if test else node.orelse, frame)
    arms = [partial(execute, arm, frame) for arm in (node.body, node.orelse)]
    return branch(frame, test, arms, assigned_in([*node.body, *node.orelse]), frame.liveness.after[node])


@statement.register
def _jump(node: ast.Break | ast.Continue | ast.Return, frame: Frame) -> bool:
    if isinstance(node, ast.Return):
        value = evaluate(node.value, frame) if node.value else None
        # A formula may leave a function unevaluated, but only along its one path.
        if frame.t.draft is frame.body and not frame.jumps[ast.Return].arrivals:
            frame.variables["return"] = value
        else:
            if isinstance(value, list) and frame.t.draft is not frame.body:
                value = created(frame.t, [*value])  # other paths may go on to change the list
            frame.assign("return", value)
    frame.jumps[type(node)].jump(frame)
    return False


@statement.register
def _define(node: ast.FunctionDef, frame: Frame) -> bool:
    if node.decorator_list:
        raise Unsupported("A decorator cannot be compiled here.", frame.t.location, "Define this function outside.")
    frame.assign(node.name, closure_of(node, frame))
    return True


@statement.register
def _assert(node: ast.Assert, frame: Frame) -> bool:
    test = outcome_of(node.test, frame)
    message = _text(node.msg) if node.msg else f"assert {ast.unparse(node.test)}"
    if test is False:
        raise Failure(AssertionError, message)
    if isinstance(test, Number):
        frame.t.fail_if(~test.tree, AssertionError, message)
        frame.t.draft.context = frame.t.context.assuming(test.holds)
    return True


@statement.register
def _raise(node: ast.Raise, frame: Frame) -> bool:
    made = node.exc if isinstance(node.exc, ast.Call) else None
    error = evaluate(made.func if made else node.exc, frame) if node.exc else None
    message = _text(made.args[0]) if made and made.args else ""
    if error is NotImplementedError and frame.file is None:
        raise Unsupported(message, frame.t.location, "Compute this outside the function.")
    is_error = isinstance(error, type) and issubclass(error, Exception)
    if not is_error or (frame.t.draft.conditional and error not in RUN_TIME_ERRORS):
        names = ", ".join(error.__name__ for error in RUN_TIME_ERRORS)
        raise Unsupported("Compiled code cannot raise this.", frame.t.location, f"Raise one of {names}.")
    assert error is not None
    raise Failure(error, message)


def _text(node: ast.expr) -> str:
    """A message. One that is computed is given as it is written."""
    return str(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)


@statement.register
def _with(node: ast.With, frame: Frame) -> bool:
    for item in node.items:
        manager = item.context_expr
        if not isinstance(manager, ast.Call) or evaluate(manager.func, frame) is not np.errstate:
            raise Unsupported("Only np.errstate can be used in with.", frame.t.location, "Put this around the call.")
    return execute(node.body, frame)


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
