import ctypes
import importlib.util
import os
import signal
import tempfile

import pytest

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
# Spinning threads starve the other test workers.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# Races must show however busy the machine is.
os.environ.setdefault("OMP_DYNAMIC", "false")
if "SDFLOW_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="sdflow-tests-")
    os.environ["SDFLOW_CACHE"] = _cache.name

# A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest.register_assert_rewrite("tests.support")


@pytest.fixture(scope="session", autouse=True)
def extension():
    """A process tries only once to build it, and that must not be in a test that takes the compiler away."""
    from sdflow.runtime.calling.shortcuts import native

    native.module()


def why_no_gpu():
    try:
        if ctypes.CDLL("libcuda.so.1").cuInit(0) != 0:
            return "the NVIDIA driver finds no GPU"
    except OSError:
        return "there is no NVIDIA driver"
    return None if importlib.util.find_spec("pycuda") else "the cuda extra is not installed"


def pytest_collection_modifyitems(items):
    marked = [item for item in items if item.get_closest_marker("gpu")]
    if marked and (reason := why_no_gpu()):
        for item in marked:
            item.add_marker(pytest.mark.skip(reason=reason))
