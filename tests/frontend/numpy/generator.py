"""Seeded random NumPy programs: shapes, dtypes, views, updates in place, loops and reductions.

Floats hold small whole numbers and NaNs, so that arithmetic is exact in any order and a test may branch on it.
A statement that breaks this, or that NumPy rejects, is drawn again. Only the last result is rounded.
In the text, «...» marks each value to be checked.
"""

import linecache
import math
import random
import textwrap
import warnings
from dataclasses import dataclass

import numpy as np

import sdflow

DTYPES = ["float64"] * 4 + ["float32"] * 3 + ["int64"] * 3 + ["int32", "int16", "int8", "uint8", "float16", "bool"]
SIZES = [0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 7, 7, 8, 9, 16, 17, 33, 64, 259]
LAYOUTS = ["plain"] * 6 + ["fortran", "reversed", "strided"]
LARGEST = {2: 2**8, 4: 2**11, 8: 2**24, 16: 2**24}
BINARY = [
    *["{} + {}", "{} - {}", "{} * {}"] * 4,
    *["np.maximum({}, {})", "np.minimum({}, {})", "{} // {}", "{} % {}", "{} < {}", "{} >= {}", "{} == {}"],
    *["{} & {}", "{} ^ {}", "np.fmax({}, {})", "np.logical_or({}, {})"],
]
UNARY = ["-{}", "abs({})", "{} ** 2", "np.sign({})", "np.clip({}, -2, 3)", "~{}", "np.isnan({})"]
REARRANGED = ["np.roll({}, 1, -1)", "np.roll({}, -2, 0)", "np.cumsum({}, 0)", "np.cumsum({}, -1)", "np.sort({})"]
REDUCTIONS = ["sum"] * 5 + ["max", "max", "min", "argmax", "argmin", "any", "all"]
RESHAPED = [
    *["{}.T", "{}.ravel()", "{}.reshape(-1, 1)", "{}[None]", "np.diff({})", "np.pad({}, 1)", "np.triu({})"],
    *["np.concatenate([{0}, {0}[::-1]])", "np.stack([{0}, {0}], -1)", "np.repeat({}, 2, 0)", "np.tile({}, 2)"],
    *["{0}[{0} > 0]", "{0}[{0} != 1].sum()", "{}[[0, -1, 0]]", "{}.reshape(2, -1)", "np.diagonal({}).copy()"],
]
ROUNDED = ["np.sqrt(abs({}))", "{} / 7", "np.tanh({})", "abs({}).mean()", "({} * 1.0).var(-1)", "abs({}).mean(0)"]
UPDATES = ["=", "=", "+=", "+=", "-=", "*="]


class Inexact(Exception):
    """The statement's result could depend on rounding, or its type on the path taken."""


REJECTED = (Inexact, ArithmeticError, LookupError, TypeError, ValueError, AttributeError, NameError, Warning)


def exact(value):
    values = np.asarray(value)
    if values.size > 40_000 or values.ndim > 4:
        raise Inexact
    if values.dtype.kind == "f" and (abs(values) > LARGEST[values.itemsize]).any():
        raise Inexact
    return value


def kind_of(value):
    return type(value), np.result_type(value), np.ndim(value)


def run_checked(text, variables):
    """Runs statements on the variables, and raises unless all that they compute is exact."""
    variables |= {"np": np, "sdflow": sdflow, "exact": exact}
    with warnings.catch_warnings(action="error"), np.errstate(divide="ignore", over="ignore"):
        exec(text.replace("«", "exact(").replace("»", ")"), variables)  # noqa: S102
    return variables


@dataclass(frozen=True)
class Argument:
    """`axes` picks from a program's sizes. With `overlaps`, it is a view of the argument of that name."""

    name: str
    dtype: str
    axes: tuple[int, ...]
    layout: str
    has_nans: bool
    overlaps: str | None = None

    def make(self, rng, sizes, earlier):
        if self.overlaps:
            return earlier[self.overlaps][::-1]
        shape = [sizes[axis] * (2 if self.layout == "strided" else 1) for axis in self.axes]
        values = rng.integers(0 if self.dtype in ("bool", "uint8") else -3, 2 if self.dtype == "bool" else 5, shape)
        array = values.astype(self.dtype, order="F" if self.layout == "fortran" else "C")
        if self.has_nans and array.dtype.kind == "f":
            array[rng.random(shape) < 0.1] = np.nan
        return array[(slice(None, None, {"reversed": -1, "strided": 2}.get(self.layout, 1)),) * array.ndim]


@dataclass(frozen=True)
class RandomProgram:
    """It was drawn for `sizes`. With `other_sizes` it may raise, or be inexact."""

    seed: int
    parameters: tuple[Argument, ...]
    sizes: tuple[int, ...]
    other_sizes: tuple[int, ...]
    body: str
    results: tuple[str, ...]

    def arguments(self, sizes):
        rng, made = np.random.default_rng(self.seed), {}
        for parameter in self.parameters:
            made[parameter.name] = parameter.make(rng, sizes, made)
        return made | {"n": sizes[0], "s": 2.0}

    @property
    def source(self):
        body = self.body.replace("«", "(").replace("»", ")")
        lines = [line for line in body.splitlines() if not line.endswith("# check")]
        text = textwrap.indent("\n".join([*lines, f"return ({', '.join(self.results)},)"]), "    ")
        names = ", ".join(self.arguments(self.sizes))
        return f"import numpy as np\nimport sdflow\n\n\ndef random_{self.seed}({names}):\n{text}\n"


class Writer:
    """Draws text that suits the present values of the variables.

    A shape's member is a length, or the text of a slice that depends on a loop's index.
    """

    def __init__(self, rng, variables, names):
        self.rng, self.variables, self.names = rng, variables, names
        self.indices = []

    def pick(self, *choices):
        return self.rng.choice(choices)

    def named(self, *kinds):
        return [name for name, value in self.variables.items() if isinstance(value, kinds) and name not in "ijk"]

    def array(self, least_ndim=1):
        name = self.rng.choice([n for n in self.named(np.ndarray) if self.variables[n].ndim >= least_ndim])
        return name, self.variables[name].shape

    def value(self, text):
        return run_checked(f"_ = {text}", dict(self.variables))["_"]

    def index(self, length):
        if self.indices and self.rng.random() < 0.85:
            i, j = self.pick(*self.indices), self.pick(*self.indices)
            return self.pick(*[i] * 8, f"{i} - 1", f"{i} - 1", f"{i} + 1", f"-1 - {i}", f"{i} // 2", f"({i} + {j}) % 2")
        return str(self.rng.randrange(-length, length))

    def cut(self, length, wanted):
        """A slice with `wanted` elements of `length`."""
        if isinstance(wanted, str):
            return wanted
        if wanted > length:
            return ":1"
        if wanted == (length + 1) // 2 and self.rng.random() < 0.5:
            return self.pick("::2", "::-2")
        start = self.rng.randint(0, length - wanted)
        after = length - wanted - start
        if self.rng.random() < 0.15:
            return f"{-after - 1}:{start - 1 if start else ''}:-1"
        return f"{start or ''}:{-after or ''}"

    def view(self, shape):
        """A part of a variable that broadcasts to `shape`."""
        name, own = self.array()
        if len(own) > 1 and self.rng.random() < 0.25:
            name, own = f"{name}.T", own[::-1]
        count = min(len(own), len(shape))
        kept, filled = (sorted(self.rng.sample(range(len(whole)), count)) for whole in (own, shape))
        parts, last = [], -1
        for axis, length in enumerate(own):
            if axis in kept:
                place = filled[kept.index(axis)]
                parts += [*["None"] * (place - last - 1), self.cut(length, shape[place])]
                last = place
            else:
                parts.append(self.index(length))
        parts += ["None"] * (len(shape) - last - 1)
        return name if set(parts) == {":"} else f"{name}[{', '.join(parts)}]"

    def operand(self, shape, depth):
        if self.rng.random() < 0.25:
            return self.pick("1", "2", "3", "(-1)", "2.0", *self.indices, *self.named(np.generic, int, float))
        return self.expression(shape, depth)

    def expression(self, shape, depth=2):
        if depth == 0 or self.rng.random() < 0.25:
            return self.view(shape)
        forms = [*[self.binary] * 7, self.unary, self.choice, self.cast, *[self.reduction] * 3, self.product]
        return f"«{self.pick(*forms, self.gather, self.rearranged)(shape, depth - 1)}»"

    def binary(self, shape, depth):
        operands = [self.expression(shape, depth), self.operand(shape, depth)]
        return self.pick(*BINARY).format(*operands[:: self.pick(1, 1, -1)])

    def unary(self, shape, depth):
        return self.pick(*UNARY).format(self.expression(shape, depth))

    def choice(self, shape, depth):
        return f"np.where({self.view(shape)} > 0, {self.expression(shape, depth)}, {self.operand(shape, depth)})[()]"

    def cast(self, shape, depth):
        return f"{self.expression(shape, depth)}.astype(np.{self.pick('float32', 'float64', 'int32', 'int64', 'bool')})"

    def rearranged(self, shape, depth):
        return self.pick(*REARRANGED).format(self.expression(shape, depth))

    def length(self):
        if self.indices and self.rng.random() < 0.3:
            return self.pick(":{}", ":{} + 1", "{}:n", "{0}:{0} + 2").format(self.pick(*self.indices))
        return self.pick(*self.array()[1])

    def reduction(self, shape, depth):
        name, axis = self.pick(*REDUCTIONS), self.rng.randint(0, len(shape))
        if not shape and self.rng.random() < 0.5:
            return f"{self.expression(self.array()[1], depth)}.{name}()"
        if shape and self.rng.random() < 0.3:
            return f"{self.expression(shape, depth)}.{name}({axis - 1}, keepdims=True)"
        return f"{self.expression((*shape[:axis], self.length(), *shape[axis:]), depth)}.{name}({axis})"

    def product(self, shape, depth):
        inner, rows = self.length(), shape[: self.pick(1, 1, 0) if len(shape) < 2 else -1]
        return f"{self.expression((*rows, inner), depth)} @ {self.view((inner, *shape[len(rows) :]))}"

    def positions(self, shape, name):
        return f"«{self.view(shape)}.astype(np.int64) % len({name}) - {self.pick(0, 0, 1)}»"

    def gather(self, shape, depth):
        name, own = self.array()
        return f"{name}[{', '.join([self.positions(shape, name), *map(self.index, own[1:])])}]"

    def target(self):
        """A variable, a subscript, and the shape of that part."""
        name, own = self.array()
        parts, shape = [], []
        for length in own:
            if self.rng.random() < (0.65 if self.indices else 0.15):
                parts.append(self.index(length))
            else:
                shape.append(self.pick(length, length, max(length - self.pick(1, 2), 0), self.length()))
                parts.append(self.cut(length, shape[-1]))
        return name, f"{name}[{', '.join(parts)}]", tuple(shape)

    def stored(self, name, shape):
        """A value for an array. Casting a float to a narrow integer is undefined outside its range."""
        text, dtype = self.operand(shape, 2), self.variables[name].dtype
        if dtype.kind in "iu" and dtype.itemsize < 4 and np.result_type(self.value(text)).kind == "f":
            raise Inexact
        return text

    def store(self):
        name, part, shape = self.target()
        update, value = self.pick(*UPDATES), self.stored(name, shape)
        if update == "=" and len(shape) == 1 and value[0] != "«" and np.ndim(source := self.value(value)):
            # NumPy misses the overlap of two vectors whose strides differ, such as a row and a column.
            value += ".copy()" * (source.strides != self.value(part).strides)
        return f"{part} {update} {value}\n«{name}»  # check"

    def masked_store(self):
        name, shape = self.array()
        mask = f"{self.view(shape)} > {self.pick(0, 1)}"
        if not self.value(mask).size:
            raise Inexact  # NumPy lets an empty mask of any shape pass
        value = self.pick(self.stored(name, ()), f"«{name}[{mask}] * 2»")
        return f"{name}[{mask}] {self.pick(*UPDATES)} {value}\n«{name}»  # check"

    def scatter(self):
        name, own = self.array()
        count = (self.length(),)
        places, value = self.positions(count, name), self.stored(name, (*count, *own[1:]))
        form = self.pick("{}[{}] = {}", "{}[{}] += {}", "np.add.at({}, {}, {})", "np.maximum.at({}, {}, {})")
        return f"{form.format(name, places, value)}\n«{name}»  # check"

    def into(self):
        name, part, shape = self.target()
        operands = f"{self.view(shape)}, {self.operand(shape, 1)}"
        return f"np.{self.pick('add', 'multiply', 'minimum')}({operands}, out={part})\n«{name}»  # check"

    def define(self):
        name, shape = self.array()
        computed = self.expression(self.pick(shape, shape, shape, shape[1:], (), (self.length(),)))
        reshaped = f"«{self.pick(*RESHAPED).format(self.expression(shape, 1))}»"
        zeros = f"np.zeros({name}.shape, np.{self.pick(*DTYPES)})"
        value = self.pick(*[computed] * 5, reshaped, reshaped, zeros, f"{name}.copy()", self.target()[1])
        # NumPy lays out a result like its operands, which decides whether reshaping it later gives a view.
        return f"{next(self.names)} = {value}{'.copy()' if 'ravel' in value or 'reshape' in value else ''}"

    def rebind(self):
        name = self.pick(*self.named(np.generic, np.ndarray))
        old = self.variables[name]
        value = f"«{self.pick('{} + {}', '{} - {}', 'np.maximum({}, {})').format(name, self.operand(old.shape, 1))}»"
        if kind_of(self.value(value)) != kind_of(old):
            raise Inexact
        return f"{name} = {value}"

    def repoint(self):
        """A name becomes a view, perhaps of the array that it is a view of already."""
        name = self.array()[0]
        value = self.pick(f"{name}[1:]", f"{name}[:-1]", self.target()[1], self.target()[1], self.array()[0])
        if kind_of(self.value(value)) != kind_of(self.variables[name]):
            raise Inexact
        return f"{name} = {value}"

    def swap(self):
        first, second = self.rng.sample(self.named(np.ndarray), 2)
        if kind_of(self.variables[first]) != kind_of(self.variables[second]):
            raise Inexact
        return f"{first}, {second} = {second}, {first}"

    def block(self, depth, **indices):
        """The body of a loop or branch. Its new variables stay inside."""
        inner = Writer(self.rng, self.variables | indices, self.names)
        inner.indices = [*self.indices, *indices]
        statements = [inner.statement(depth + 1) for _ in range(self.pick(1, 1, 1, 2, 2, 3) if depth == 0 else 1)]
        return textwrap.indent("\n".join(statements), "    ")

    def loop(self, depth):
        (name, shape), index = self.array(), "ijk"[len(self.indices)]
        size = self.pick(*[f"{name}.shape[{self.rng.randrange(len(shape))}]"] * 4, "n", "3", *self.indices)
        bounds = self.pick("{}", "{}", "{}", "1, {}", "1, {} - 1", "{} - 1, -1, -1", "0, {}, 2").format(size)
        trips = self.value(f"range({bounds})")
        if len(trips) > (33, 9, 4)[len(self.indices)]:
            raise Inexact
        body = self.block(depth, **{index: trips[len(trips) // 2] if trips else 0})
        if self.rng.random() < 0.1:
            return f"{index} = 0\nwhile {index} < {size}:\n{body}\n    {index} += {self.pick(1, 2)}"
        if self.rng.random() < 0.15:
            body = f"    if {name}[{index}].sum() > 2:\n        {self.pick('break', 'continue')}\n{body}"
        return f"for {index} in range({bounds}):\n{body}"

    def branch(self, depth):
        by_index = [self.pick(f"{i} % 2 == 0", f"{i} > 1", f"{i} != n - 1") for i in self.indices]
        text = f"if {self.pick(f'{self.expression((), 1)} > 0', *by_index)}:\n{self.block(depth)}"
        return f"{text}\nelse:\n{self.block(depth)}" if self.rng.random() < 0.4 else text

    def statement(self, depth=0):
        simple = [*[self.store] * 7, *[self.define] * (2 if depth else 7), *[self.rebind] * 3]
        simple += [self.masked_store, self.scatter, self.into, self.swap, self.repoint]
        nested = [*[self.loop] * 5, self.branch] if depth < 3 else []
        for _ in range(30):
            form = self.pick(*simple, *nested)
            try:
                text = form(depth) if form in nested else form()
                changed = run_checked(text, copied(self.variables))
            except REJECTED:
                continue
            if form not in nested:
                self.variables = changed
            return text
        return "pass"


def copied(variables):
    return {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in variables.items()}


def parameters_from(rng):
    parameters, usual = [], rng.choice(DTYPES)
    for name in "abc"[: rng.choice([1, 2, 2, 3, 3])]:
        axes = tuple(rng.choice([0, 0, 1, 2]) for _ in range(rng.choice([1, 1, 2, 2, 2, 3])))
        dtype, overlaps = rng.choice([usual, usual, rng.choice(DTYPES)]), name != "a" and rng.random() < 0.04
        parameters.append(Argument(name, dtype, axes, rng.choice(LAYOUTS), rng.random() < 0.15, "a" * overlaps or None))
    return tuple(parameters)


def sizes_from(rng, choices, parameters):
    while True:
        sizes = tuple(rng.choice(choices) for _ in range(3))
        if all(math.prod(sizes[axis] for axis in parameter.axes) <= 20_000 for parameter in parameters):
            return sizes


def random_program(seed):
    rng = random.Random(seed)
    parameters = parameters_from(rng)
    sizes, other_sizes = sizes_from(rng, SIZES, parameters), sizes_from(rng, SIZES[:-3], parameters)
    program = RandomProgram(seed, parameters, sizes, other_sizes, "", ())
    names, statements = (f"v{number}" for number in range(10**6)), []
    variables, wanted = program.arguments(sizes), rng.choice([2, 2, 3, 3, 4])
    for _ in range(20):
        outermost = {*"abcns", *(text.partition(" = ")[0] for text in statements)}
        visible = {name: value for name, value in variables.items() if name in outermost or rng.random() < 0.1}
        text = Writer(rng, copied(visible), names).statement()
        try:
            variables = run_checked("\n".join([*statements, text]), program.arguments(sizes))
        except REJECTED:
            continue
        if len(statements := [*statements, text]) == wanted:
            break
    outermost = {text.partition(" = ")[0] for text in statements}
    results = [name for name in variables if name in (*"abc", *outermost) and name[0] in "abcv"]
    results = [name for name in results if name[0] == "v" and rng.random() < 0.7] or results[-1:]
    last = variables[results[-1]]
    if np.ndim(last) and last.size and last.dtype in (np.float32, np.float64) and not np.isinf(last).any():
        results.append(rng.choice(ROUNDED).format(results[-1]))
    return RandomProgram(seed, program.parameters, sizes, other_sizes, "\n".join(statements), tuple(results))


def function_of(program):
    name, namespace = f"random_{program.seed}", {}
    linecache.cache[f"{name}.py"] = (0, None, program.source.splitlines(keepends=True), f"{name}.py")
    exec(compile(program.source, f"{name}.py", "exec"), namespace)  # noqa: S102
    return namespace[name]
