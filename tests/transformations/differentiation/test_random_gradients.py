"""Random programs with writes in place, loops and jumps, against central differences and in both modes.

More, optimised and native: python -m tests.transformations.differentiation.test_random_gradients 0 2000 cpu
"""

import importlib.util
import random
import sys
import tempfile
from pathlib import Path

import numpy as np

import sdflow
from tests.transformations.differentiation.differences import check_derivatives, is_smooth

ARRAYS, SIZE = "xyz", 6
PARTS = ("[1:]", "[:-1]", "[::-1][1:]")
OPERATIONS = (
    "{} + {}",
    "{} - 0.5 * {}",
    "np.sin({}) * {}",
    "np.tanh({} * {})",
    "{} / (2 + np.cos({}))",
    "np.maximum({}, 0.7 * {})",
)
WHOLE = ("np.roll({}, 1)", "{}[at]", "np.cumsum({}) / 3", "m @ {} / 3", "np.sort({})", "m[1] * {}", "m.T[::-1, 2] + {}")
NUMBERS = ("{}.mean()", "{}.max()", "{}[2]", "{}[at[1]]", "np.prod(np.cos({}))", "s * 0.5 + {}[0]")


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice

    def combined(self, leaf, depth=2):
        if not depth or self.random.random() < 0.3:
            return leaf()
        return "(" + self.pick(OPERATIONS).format(self.combined(leaf, depth - 1), self.combined(leaf, depth - 1)) + ")"

    def array(self):
        return self.pick(("{}",) * 6 + WHOLE).format(self.pick(ARRAYS))

    def number(self, indices):
        return self.pick(NUMBERS + tuple(f"{{}}[{i}{shift}]" for i in indices for shift in ("", " - 1") * 3)).format(
            self.pick(ARRAYS)
        )

    def assignment(self, indices):
        name, update = self.pick(ARRAYS), self.pick(("=", "+=", "*="))
        number = f"np.tanh({self.combined(lambda: self.number(indices))})"
        whole = f"np.tanh({self.combined(self.array)} + {self.pick(('s', '0.1'))})"
        part = f"np.sin({self.combined(lambda: self.pick(ARRAYS) + self.pick(PARTS))})"
        return self.pick(
            (
                f"{name} = {whole}",
                f"{name}[:] {update} {whole}",
                f"{name}{self.pick(PARTS)} {update} {part}",
                f"{name}[{self.pick((*indices, *indices, 3, 'at[0]'))}] {update} {number}",
                f"s {update} {number}",
                f"m[{self.pick((*indices, 1, ':, 2'))}] {update} {whole}",
                self.pick((f"np.add.at({name}, at, {whole})", f"{name}[at] = {whole}", f"{name}[y > 0.1] *= {number}")),
                "{0}, {1} = {1}, {0}".format(*self.random.sample(ARRAYS, 2)),
            )
        )

    def block(self, depth, indices=(), in_loop=False):
        for _ in range(self.random.randint(1, 3)):
            kind, index = self.pick(("for", "while", "if", "", "", "") if depth else ("",)), f"i{depth}"
            if kind == "for":
                yield f"for {index} in range({self.pick(('1, len(x)', 'len(x) - 1, 0, -2', 'at[2]', 'n', *indices))}):"
                yield from indented(self.block(depth - 1, (*indices, index), True))
            elif kind == "while":
                yield from (f"{index} = 0", f"while {index} < 3 and {self.number(indices)} < 0.8:", f"    {index} += 1")
                yield from indented(self.block(depth - 1, indices, True))
            elif kind == "if":
                yield f"if {self.number(indices)} > 0.2:"
                yield from indented(self.block(depth - 1, indices, in_loop))
                ending = self.pick(
                    ("", "else:", "    return x * y + m[0], s", *("    break", "    continue") * in_loop)
                )
                yield from [ending, *indented(self.block(depth - 1, indices, in_loop) if ending == "else:" else ())]
            else:
                yield self.assignment(indices)


def indented(lines):
    return [f"    {line}" for line in lines]


def random_function(seed, folder):
    writer, path = Writer(seed), Path(folder) / f"random_{seed}.py"
    body = ["z, s = x * y, x[0]", *writer.block(2), *writer.block(1), "return x * y + z * m.sum(axis=0), s * z[1]"]
    path.write_text("\n".join(["import numpy as np", "def function(x, y, m, at, n):", *indented(body)]))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.function


def check_seed(seed, folder, target):
    """Whether there was something to check: a program may have a kink close by, or be one that does not compile."""
    function, rng = random_function(seed, folder), np.random.default_rng(seed)
    args = *rng.uniform(-1, 1, (2, SIZE)), rng.uniform(-1, 1, (SIZE, SIZE)), rng.integers(0, SIZE, SIZE), 4
    try:
        sdflow.program(function).to_graph(*args)
    except sdflow.Unsupported:
        return False
    if is_smooth(function, args):
        check_derivatives(function, *args, target=target)
    return is_smooth(function, args)


def test_random_programs(tmp_path):
    assert sum(check_seed(seed, tmp_path, "interpreter") for seed in range(1, 4)) >= 2


if __name__ == "__main__":
    checked, failed = 0, 0
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(int(sys.argv[1]), int(sys.argv[2])):
            try:
                checked += check_seed(number, scratch, sys.argv[3])
                print(f"Seed {number}: {checked} agree so far.", end="\r", flush=True)
            except Exception as failure:
                failed += 1
                print(number, type(failure).__name__, " ".join(str(failure).split())[:300], flush=True)
    print(f"{checked} programs agree, and {failed} do not.")
    sys.exit(bool(failed))
