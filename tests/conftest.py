from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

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
