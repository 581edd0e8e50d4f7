"""Time the named programs, or all, plain and compiled."""

import io
import statistics
import sys
import time
from contextlib import redirect_stdout

import sdflow
from samples.whole import PROGRAMS


def timed(function):
    start = time.perf_counter()
    with redirect_stdout(io.StringIO()) as text:
        function()
    return time.perf_counter() - start, text.getvalue()


def main(names):
    gains = []
    print(f"{'':10}{'plain':>9}{'first':>9}{'again':>9}{'gain':>8}  printed text")
    for name in names:
        program = sdflow.program(PROGRAMS[name])
        (plain, expected), (first, _), (again, text) = map(timed, (PROGRAMS[name], program, program))
        gains.append(plain / again)
        verdict = "the same" if text == expected else "differs"
        print(f"{name:10}{plain:7.3f} s{first:7.3f} s{again:7.3f} s{gains[-1]:8.1f}  {verdict}")
    print(f"geometric mean of the gains: {statistics.geometric_mean(gains):.1f}")


if __name__ == "__main__":
    main(sys.argv[1:] or PROGRAMS)
