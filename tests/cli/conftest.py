import json
import shlex
import textwrap
from typing import NamedTuple

import pytest

from sdflow.cli import main

KERNELS = """
    import numpy as np
    import sdflow

    M, N = sdflow.symbol("M"), sdflow.symbol("N")


    def centre(x: sdflow.float32[M, N], scale: float, shift=0.0):
        return (x - x.mean(axis=1, keepdims=True)) * scale + shift


    def sums(x, y):
        for i in range(len(x)):
            y[i] = 2 * x[i]
        for i in range(1, len(x)):
            y[i] += y[i - 1]
        return y.max(), x.argmin()


    def pick(x, at):
        return x[at]


    def makes_a_set(x):
        return {1, 2}
"""


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def data(self):
        return json.loads(self.out)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in a folder that has k.py."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "k.py").write_text(textwrap.dedent(KERNELS).lstrip())

    def run(line):
        code = main(shlex.split(line))
        return Outcome(code, *capsys.readouterr())

    return run
