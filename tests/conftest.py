import os
import re
import shutil
import tempfile

import pytest

pytest_plugins = ["support.skipped"]
SLOW = re.compile(
    r"^tests/gpu/|pytorch/test_(operators|transformers)\.py|\[lw\.llm\.load\]"
    r"|test_(other_cpus|windows_python|arm_model|real_models|against_transformers)\.py"
    r"|test_docs\.py.*start-(pytorch|onnx|llm)"
)


def pytest_configure(config):
    """Kernels go to a cache of this run's own, which its workers and subprocesses share."""
    if "LANEWISE_CACHE_DIR" not in os.environ:
        folder = os.environ["LANEWISE_CACHE_DIR"] = tempfile.mkdtemp(prefix="lanewise-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    if emulated := os.environ.get("LANEWISE_TEST_EMULATES"):
        from lanewise.targets.host import host_target

        if host_target().name != emulated:
            pytest.exit(f"the host is detected as {host_target().name}, not as {emulated}", 1)


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    """The long runs under emulation go first, so that no worker is left alone with them."""
    for item in items:
        if SLOW.search(item.nodeid):
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: not re.search("test_other_cpus|test_windows_python", item.nodeid))


@pytest.fixture
def split_small_work(monkeypatch):
    """Make plans use every thread that they are given, however small the problem."""
    from lanewise.dispatch import cache
    from lanewise.kernels import partition

    monkeypatch.setattr(partition, "work_per_thread", lambda settings: 0)
    cache.clear()
    yield
    cache.clear()


@pytest.fixture(autouse=True)
def sizes_never_fail(monkeypatch):
    """A trace with plain sizes would hide a fault of the one with run-time sizes."""
    from lanewise.dispatch.varying import Variation

    def fail(self, error):
        raise AssertionError("only plain sizes served this call") from error

    monkeypatch.setattr(Variation, "note_failure", fail)
