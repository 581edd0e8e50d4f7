"""docs/command-line.md, followed from top to bottom. In what a command prints, `...` stands for anything."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "command-line.md"


def test_the_manual_is_true(cli):
    count = 0
    for language, body in re.findall(r"^```(\w+)\n(.*?)^```$", PAGE.read_text(), re.DOTALL | re.MULTILINE):
        if language != "console":
            Path(body.split()[1]).write_text(body)  # its first line is a comment with its name
            continue
        for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", body, re.MULTILINE):
            code, printed = run(cli, command)
            pattern = re.escape(expected).replace(re.escape("...\n"), "...").replace(r"\.\.\.", "...")
            assert code == 0, f"{command}\n{printed}"
            assert re.fullmatch(pattern.replace("...", ".*"), printed, re.DOTALL), f"{command}\n{printed}"
            count += 1
    assert count > 20


def run(cli, command):
    program, *words = shlex.split(command)
    if program == "sdflow":
        outcome = cli(shlex.join(words))
        return outcome.code, outcome.out + outcome.err
    done = subprocess.run([sys.executable if program == "python" else program, *words], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr
