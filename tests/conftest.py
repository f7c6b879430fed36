import contextlib
import os
import signal
import uuid
from pathlib import Path

import psutil
import pytest
from hypothesis import settings

import environments
import harness

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # Kept between runs, since overlays take a while. Its entries are keyed by our own code too.
    os.environ["TORCHDBG_CACHE"] = str(environments.HOME / "cache")
    os.environ["TORCHDBG_TRACEBACK"] = "1"
    # Without bytecode, each start of torch takes twice as long.
    os.environ["PYTHONPYCACHEPREFIX"] = str(environments.HOME / "bytecode")
    unwanted = "PYTHONBREAKPOINT PYTHONDONTWRITEBYTECODE NO_COLOR VIRTUAL_ENV CONDA_PREFIX"
    for name in unwanted.split():
        os.environ.pop(name, None)
    # A background job ignores these, and so would every process that a test starts.
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.fixture
def no_process_left(monkeypatch, tmp_path):
    """Fails a test that leaves a process behind, and ends that process."""
    mark = uuid.uuid4().hex
    monkeypatch.setenv("TORCHDBG_TEST", mark)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    yield
    ours = [
        each
        for each in psutil.process_iter(["environ"])
        if (each.info["environ"] or {}).get("TORCHDBG_TEST") == mark
    ]
    left = harness.wait_until_gone(ours)
    described = [each.cmdline() for each in left]
    for each in left:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()
    assert not described


@pytest.fixture(scope="session")
def old_torch():
    return environments.python(environments.OLD_TORCH)


@pytest.fixture(scope="session")
def new_torch():
    return environments.python(environments.NEW_TORCH)


@pytest.fixture(params=[environments.OLD_TORCH, environments.OLD_TORCH_NEW_PYTHON])
def each_python(request):
    """Python 3.11 stops through sys.settrace, and 3.12 through sys.monitoring."""
    return environments.python(request.param)


@pytest.fixture(scope="session")
def source(old_torch):
    fetched = harness.run("source", "fetch", "--python", old_torch)
    assert fetched.status == 0, fetched
    return Path(fetched.text.splitlines()[-1])
