"""Builds the wheel, checks what is in it, installs it in a new environment, and tries it outside the checkout.

The dependencies are borrowed from the Python that runs this, so only the build needs the network.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = {"sdflow": "sdflow", "gui": "sdflow/gui", "transformations": "sdflow/transformations"}
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def build(scratch: Path) -> Path:
    """From a copy, since setuptools would pack whatever an earlier build has left in build/."""
    ignore = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "dist", "shared")
    shutil.copytree(ROOT, scratch / "source", symlinks=True, ignore=ignore)
    shutil.rmtree(scratch / "source" / "build", ignore_errors=True)
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", scratch, scratch / "source"], check=True)
    return next(scratch.glob("sdflow-*-py3-none-any.whl"))


def check_contents(wheel: Path, source: Path) -> None:
    expected = {
        f"{place}/{Path(parent, name).relative_to(source / folder)}"
        for folder, place in PACKAGES.items()
        for parent, _, names in os.walk(source / folder)
        for name in names
    }
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    if packed != expected:
        sys.exit(f"The wheel lacks {sorted(expected - packed)}, and should not have {sorted(packed - expected)}.")


def install(wheel: Path, home: Path) -> Path:
    """A folder that a .pth file names has its own .pth files ignored, so an editable install stays out of sight."""
    venv.create(home, symlinks=True)
    python = home / "bin" / "python"
    subprocess.run([*PIP, "--python", python, "install", "--no-deps", "--no-index", "--no-compile", wheel], check=True)
    (next(home.glob("lib/python*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return python


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="sdflow-wheel-") as folder:
        scratch = Path(folder)
        wheel = build(scratch)
        check_contents(wheel, scratch / "source")
        python = install(wheel, scratch / "venv")
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        subprocess.run([python, ROOT / ".ci" / "try_installed.py"], env=environment, check=True)
        print(f"{wheel.name} is complete, and works.")


if __name__ == "__main__":
    main()
