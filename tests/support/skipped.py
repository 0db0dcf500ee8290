"""A pytest plugin that lists the tests that one run skipped, for a later run to take only those.

CI installs the optional tools between the two, so no test has to declare that it needs one.
"""

from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--list-skipped", type=Path, metavar="FILE", help="write the skipped tests")
    parser.addoption("--only-listed", type=Path, metavar="FILE", help="run only the tests in it")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not (path := config.getoption("only_listed")):
        return
    listed = set(path.read_text().splitlines())
    # A module that skips on import is listed as a whole.
    names = {item: {item.nodeid, item.nodeid.partition("::")[0]} for item in items}
    if lost := listed.difference(*names.values()):
        raise pytest.UsageError(f"listed in {path}, but not collected: {sorted(lost)}")
    config.hook.pytest_deselected(items=[item for item in items if not names[item] & listed])
    items[:] = [item for item in items if names[item] & listed]


def pytest_terminal_summary(terminalreporter, config):
    if (path := config.getoption("list_skipped")) and not hasattr(config, "workerinput"):
        skipped = {report.nodeid for report in terminalreporter.stats.get("skipped", [])}
        path.write_text("".join(f"{name}\n" for name in sorted(skipped)))
