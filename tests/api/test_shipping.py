"""Programs in the processes of multiprocessing and Dask."""

import subprocess
import sys

import numpy as np
import pytest

import sdflow
from tests.support import assert_matches

# As in a notebook, the source is nowhere but in linecache, and no worker can import the main module.
CELL = """
import numpy as np, sdflow
SCALE = 3.0
def shifted(x):
    return x - x.max(axis=1, keepdims=True)
@sdflow.program
def scaled(x):
    return SCALE * shifted(x)
"""
NOTEBOOK = f"""
import linecache, multiprocessing, dask.array
linecache.cache["<cell>"] = 1, None, {CELL.splitlines(keepends=True)!r}, "<cell>"
exec(compile({CELL!r}, "<cell>", "exec"))
x = np.random.default_rng(0).normal(size=(8, 5))
blocks = dask.array.from_array(x, chunks=(4, 5))
both = [blocks.map_blocks(f, meta=x[:0]) for f in (scaled, scaled.variant(x[:4]))]
for y in dask.compute(*both, scheduler="processes", num_workers=1):
    np.testing.assert_allclose(y, 3 * shifted(x))
with multiprocessing.get_context("fork").Pool(1) as pool:
    np.testing.assert_allclose(pool.apply(scaled, [x]), 3 * shifted(x))
"""


def test_map_blocks_takes_a_program():
    dask_array = pytest.importorskip("dask.array")
    x = np.random.default_rng(0).normal(size=(7, 5))
    squares = dask_array.from_array(x, chunks=(4, 5)).map_blocks(sdflow.program(lambda x: x * x, target="interpreter"))
    assert_matches(squares.compute(), x * x)


def test_a_notebooks_program_goes_to_other_processes():
    pytest.importorskip("dask.array")
    done = subprocess.run([sys.executable, "-c", NOTEBOOK], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
