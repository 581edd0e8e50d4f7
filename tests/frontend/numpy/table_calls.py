"""Seeded calls of every entry of the function table, made from the entries' own signatures."""

import copy
import importlib
import inspect
import itertools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial

import numpy as np
import scipy.special

import sdflow.frontend.python.tracing  # noqa: F401 (fills the table)
from sdflow.frontend.arrays.elementwise import is_supported
from sdflow.frontend.numpy import table
from tests.frontend.numpy.examples import (
    AS_DATA,
    BY_ENTRY,
    BY_NAME,
    DTYPES,
    FLAVOURS,
    NOT_IN_NUMPY,
    OBJECTS,
    SHAPES,
    UFUNC_OPERANDS,
    Draw,
    one_of,
)
from tests.support import widen

Parameter = inspect.Parameter
UFUNCS = sorted(
    {f for module in (np, scipy.special) for f in vars(module).values() if isinstance(f, np.ufunc) and is_supported(f)},
    key=table.name_of,
)
_ATTEMPTS = 30


def _rules_for(name, rules):
    return [rule for names, rule in rules.items() if name == names or any(_is_named(name, n) for n in names.split())]


def _is_named(name, pattern):
    return name == pattern or ("*" in pattern and fnmatchcase(name, pattern))


@dataclass(frozen=True)
class Subject:
    """An entry of the table. A call picks one of `targets`, each a function as the user would call it."""

    name: str
    targets: list[Callable]
    parameters: list[Parameter]
    makers: dict = field(default_factory=dict)
    takes_out: bool = False

    @property
    def options(self):
        named = [p.name for p in self.parameters if p.default is not p.empty and p.name != "out"]
        return named + ["out"] * self.takes_out

    @property
    def options_in_numpy(self):
        return set(self.options).difference(*_rules_for(self.name, NOT_IN_NUMPY))


@dataclass(frozen=True)
class Call:
    """`function(*arguments())` is the call, in plain Python. `sdflow.program(function)` compiles it.

    If it `is_arbitrary`, it may have several mistakes, and so there is no one right exception.
    """

    subject: Subject
    target: Callable
    positional: list
    keywords: dict
    constants: dict
    dtype: np.dtype
    flavour: str
    is_arbitrary: bool = False

    @property
    def function(self):
        target, count, names, constants = self.target, len(self.positional), tuple(self.keywords), self.constants
        as_data = (_rules_for(self.subject.name, AS_DATA) or [None])[-1]

        def function(*values):
            result = target(*values[:count], **dict(zip(names, values[count:], strict=True)), **constants)
            return result if as_data is None else as_data(result)

        return function

    @property
    def reference(self):
        """`function`, but without NumPy's masked loops, some of which write to wrong places on AVX-512."""
        is_masked = self.target in UFUNCS and "where" in self.keywords
        return replace(self, target=partial(_masked, self.target)).function if is_masked else self.function

    def arguments(self):
        """New ones each time, since a call may write to them."""
        return copy.deepcopy([*self.positional, *self.keywords.values()])

    def without(self, *names):
        return replace(self, keywords={name: value for name, value in self.keywords.items() if name not in names})

    @property
    def named(self):
        names = [p.name for p in self.subject.parameters]
        return dict(zip(names, self.positional, strict=False)) | self.keywords | self.constants

    def __str__(self):
        named = (f"{name}={value!r}" for name, value in (self.keywords | self.constants).items())
        name = getattr(self.target, "label", self.subject.name)
        return " ".join(f"{name}({', '.join([*map(repr, self.positional), *named])})".split())


def _masked(ufunc, *operands, where, out, **options):
    mask = np.broadcast_to(where, out.shape)
    chosen = [np.broadcast_to(x, out.shape)[mask] if isinstance(x, np.ndarray) else x for x in operands]
    out[mask] = ufunc(*chosen, out=out[mask], **options)
    return out


def _method(name):
    return lambda x, *arguments, **keywords: getattr(x, name)(*arguments, **keywords)


def _attribute(name):
    return lambda x: getattr(x, name)


def _ufunc_method(ufunc, name):
    def method(*arguments, **keywords):
        return getattr(ufunc, name)(*arguments, **keywords)

    method.label = f"{table.name_of(ufunc)}.{name}"
    return method


def _subject(name, targets, entry, skipped=0, makers=None):
    makers = dict(makers or {})
    for rule in _rules_for(name, BY_ENTRY):
        makers |= rule
    parameters = list(entry.signature.parameters.values())[skipped:]
    takes_out = "out" in entry.theirs or "out" in entry.signature.parameters
    has_one_result = getattr(entry.original, "nout", 1) == 1
    is_several_transforms = fnmatchcase(name, "np.fft.*fft[2n]")  # NumPy passes `out` to each of them, or to none
    return Subject(name, targets, parameters, makers, takes_out and has_one_result and not is_several_transforms)


def _subjects():
    for original, entry in table.FUNCTIONS.items():
        if not entry.is_internal:
            yield _subject(entry.name, [original], entry)
    for (module, name), entry in table.OPTIONAL.items():
        yield _subject(entry.name, [getattr(importlib.import_module(module), name)], entry)
    for name, entry in table.METHODS.items():
        yield _subject(entry.name, [_method(name)], entry)
    for name, entry in table.ATTRIBUTES.items():
        yield _subject(entry.name, [_attribute(name)], entry)
    for entry in {entry.name: entry for entry in table.SUBSCRIPTED.values()}.values():
        yield _subject(entry.name, OBJECTS[entry.name], entry, skipped=1)
    for ufunc in UFUNCS:
        yield _subject(table.name_of(ufunc), [ufunc], table.UFUNC_METHODS["__call__"], 1, UFUNC_OPERANDS[ufunc.nin])
    for name, entry in table.UFUNC_METHODS.items():
        if name != "__call__":
            yield _subject(entry.name, [_ufunc_method(f, name) for f in UFUNCS if f.nin == 2], entry, skipped=1)


SUBJECTS = {subject.name: subject for subject in _subjects()}


def _maker(subject, parameter):
    name = parameter.name
    if name in subject.makers:
        return subject.makers[name]
    is_first = parameter is subject.parameters[0]
    if is_first and name in ("v", "val", "y"):
        return Draw.array
    if isinstance(parameter.default, bool) and name not in ("where", "copy"):
        return one_of(not parameter.default)
    if name in BY_NAME:
        return BY_NAME[name]
    if parameter.default is not parameter.empty:
        raise LookupError(f"Say in examples.py how to make {name!r} for {subject.name}.")
    return Draw.array if is_first else Draw.operand


def _drawn(subject, draw, options):
    shape = list(draw.pick(*subject.makers.get("", SHAPES)))
    if draw.flavour == "empty" and shape:
        shape[draw.rng.integers(len(shape))] = 0
    draw.shape = tuple(shape)
    positional, keywords, constants = [], {}, {}
    by_position = draw.pick(True, False)
    for parameter in subject.parameters:
        if parameter.kind == parameter.VAR_POSITIONAL:
            made = _maker(subject, parameter)(draw)
            positional += made if isinstance(made, list | tuple) else [made]
        elif parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD:
            positional.append(_maker(subject, parameter)(draw))
        elif parameter.name not in options or parameter.name == "out":
            by_position = False
        elif by_position and parameter.kind != parameter.KEYWORD_ONLY:
            positional.append(_maker(subject, parameter)(draw))
        else:
            value = _maker(subject, parameter)(draw)
            is_constant = not isinstance(value, np.ndarray | list) and draw.pick(True, False)
            (constants if is_constant else keywords)[parameter.name] = value
    call = Call(subject, draw.pick(*subject.targets), positional, keywords, constants, draw.dtype, draw.flavour)
    if "out" in options or (call.target in UFUNCS and "where" in options):
        return _with_out(call, draw)
    return call


def _with_out(call, draw):
    """A masked ufunc always gets one: without, the elements that it skips are not defined."""
    plain, mask = (call.without("where"), call.keywords.get("where")) if call.target in UFUNCS else (call, None)
    result, _ = outcome(plain.function, plain.arguments())
    if not isinstance(result, np.ndarray | np.generic):
        return plain
    shape = max(result.shape, np.shape(mask), key=len)
    dtype = draw.pick(result.dtype, result.dtype, widen(result).dtype, wrong=[np.int8])
    out = draw.plain(draw.pick(shape, wrong=[(2, *shape)]), dtype)
    return replace(call, keywords=call.keywords | {"out": out})


def outcome(function, arguments):
    """What a call returns or raises, and the text of its warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = function(*arguments)
        except Exception as error:
            result = error
    return result, " ".join(str(warning.message) for warning in caught)


def _is_accepted(call):
    return not isinstance(outcome(call.reference, call.arguments())[0], Exception)


def _found(subject, rng, dtype, flavour, wanted, turn):
    """A call that NumPy accepts, if there is one. On some turns it gets one mistake, or is taken as it comes."""
    for _ in range(_ATTEMPTS):
        options = {name for name in subject.options if wanted and (name == wanted or rng.random() < 0.35)}
        seed = rng.integers(1 << 32)
        call = _drawn(subject, draw := Draw(np.random.default_rng(seed), dtype, flavour), options)
        if not _is_accepted(call):
            if turn == "arbitrary":
                break
        elif turn == "mistake":
            mistake = int(rng.integers(draw.chances + 1))
            return _drawn(subject, Draw(np.random.default_rng(seed), dtype, flavour, mistake), options)
        else:
            return call
    return replace(call, is_arbitrary=True)


def calls_of(subject, seed=0, dtypes=DTYPES, flavours=FLAVOURS, mistakes=True):
    """Calls without end. Dtypes, flavours and optional parameters each take turns, so that few calls see them all."""
    rng = np.random.default_rng([seed, *subject.name.encode()])
    dtypes, flavours = ([values[k] for k in rng.permutation(len(values))] for values in (dtypes, flavours))
    options = [None, *subject.options]
    first = int(rng.integers(len(options)))
    for count in itertools.count():
        dtype, flavour = dtypes[count % len(dtypes)], flavours[(count + count // 28) % len(flavours)]
        turn = rng.choice(["right"] * 4 + ["mistake", "arbitrary"] * mistakes)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            call = _found(subject, rng, dtype, flavour, options[(first + count) % len(options)], turn)
        yield call
