import signal

import pytest
from lab import lab_fixture  # noqa: F401
from runs import run_fixture, running_fixture  # noqa: F401
from scripted import scripted_daemon

# Under nohup or in a background job these are ignored, which the programs under test would inherit.
for inherited in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(inherited) == signal.SIG_IGN:
        signal.signal(inherited, lambda *_: None)

pytest.register_assert_rewrite("job", "trainer", "tcp_group", "cluster")


def pytest_addoption(parser):
    parser.addoption("--transports", help="of the tests that run on several transports, keep only these")
    parser.addoption("--sample", action="store_true", help="keep only the first case of each test")


def pytest_collection_modifyitems(config, items):
    if wanted := config.getoption("--transports"):
        kept = {None, *wanted.split(",")}
        items[:] = [item for item in items if transport_of(item) in kept]
    if config.getoption("--sample"):
        firsts = {}
        items[:] = [item for item in items if firsts.setdefault(item.function, item) is item]


def transport_of(item):
    return item.callspec.params.get("transport") if hasattr(item, "callspec") else None


@pytest.fixture
def daemon(lab):
    return lab.daemon()


@pytest.fixture
def ask(lab):
    with scripted_daemon(lab) as call:
        yield call
