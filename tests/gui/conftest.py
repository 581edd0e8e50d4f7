import pytest

from sdflow.gui.window import Window
from sdflow.gui.work.pool import Workers
from tests.gui.driver import Driver


@pytest.fixture(scope="session")
def workers(qapp):
    workers = Workers()
    yield workers
    workers.close()


@pytest.fixture
def editor(workers, qtbot, tmp_path, monkeypatch):
    """A window with settings of its own. A fault in a worker fails the test, as one in the window does."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    window, faults = Window(workers), []
    connection = workers.failed.connect(lambda failure: faults.append(failure.details))
    yield Driver(window)
    workers.failed.disconnect(connection)
    window.filing.may_discard = lambda sheet: True
    window.close()
    window.deleteLater()
    assert not "".join(faults)
