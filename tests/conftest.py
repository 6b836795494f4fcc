import compileall
import os

import pytest

import runners
from client_fixtures import client, protocol  # noqa: F401
from programs import PACKAGE

# Read when ONNX Runtime is imported, which happens while the tests are collected.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

OPTIONAL_MARKERS = ("full", "zoo", "emulated")

collect_ignore = ["gpu/hardware"]  # scripts/test --gpu runs these.


def pytest_addoption(parser):
    for marker in OPTIONAL_MARKERS:
        parser.addoption(f"--{marker}", action="store_true", help=f"also run the `{marker}` tests")


def pytest_configure():
    """Hundreds of child processes import the package, and may not write its bytecode themselves."""
    compileall.compile_dir(PACKAGE, quiet=1)


def pytest_collection_modifyitems(config, items):
    for marker in OPTIONAL_MARKERS:
        if not config.getoption(marker):
            marked = [item for item in items if item.get_closest_marker(marker)]
            config.hook.pytest_deselected(items=marked)
            items[:] = [item for item in items if not item.get_closest_marker(marker)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Some tests log lone surrogates on purpose, which xdist cannot send between processes."""
    report = yield
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return report


@pytest.fixture(scope="session", autouse=True)
def _private_environment(tmp_path_factory):
    """Keeps the tests and the processes they start away from the user's cache and settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("INGOT_")]:
            patch.delenv(name)
        patch.setenv("INGOT_CACHE_DIR", str(tmp_path_factory.mktemp("ingot-cache")))
        yield


@pytest.fixture(params=runners.TARGETS)
def runner(request, tmp_path_factory):
    """Compiles a model for each target in turn, and returns the function that runs it."""

    def compile_model(source):
        return runners.runner_for(source, request.param, tmp_path_factory)

    compile_model.target = request.param
    return compile_model
