from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from onnx import helper

from support.nets import Net

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=1000)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--cases", type=Path, help="a folder of model cases to check besides those in models/")
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped for a missing tool")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", report.longrepr[2]
    return report


def pytest_generate_tests(metafunc):
    """A test marked `cases("tiny/*", ...)` gets each matching path as `case`. Without --cases there are none."""
    if marker := metafunc.definition.get_closest_marker("cases"):
        root = metafunc.config.getoption("--cases")
        paths = [path for pattern in marker.args for path in sorted(root.glob(pattern))] if root else []
        metafunc.parametrize("case", paths, ids=[path.name for path in paths])


def pytest_configure(config):
    config.addinivalue_line("markers", "cases(*patterns): runs once for each path under --cases that matches")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--cases"):
        items[:] = [item for item in items if not item.get_closest_marker("cases")]


@pytest.fixture(scope="session")
def models():
    return Path(__file__).parent.parent / "models"


@pytest.fixture
def hostile_name():
    return (
        'a"\'*/ </script><script>document.title=\'broken\'</script>??/\n#error """ größe ${X} {{7*7}} [red]\x1b[2J %s\\'
    )


@pytest.fixture
def hostile_model(hostile_name):
    net = Net()
    x = net.input([1, 2], np.float32, hostile_name)
    net.nodes.append(helper.make_node("Relu", [x], [f"{hostile_name}!"], hostile_name))
    return net.model(f"{hostile_name}!")
