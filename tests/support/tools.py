"""The rule for tools that tests need: a skip with the reason, but in CI a failure."""

import os
import shutil

import pytest


def missing(what):
    reason = f"{what} is not installed: run `make tools`"
    if os.environ.get("LANEWISE_REQUIRE_TOOLS") == "1":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def program(name, folders=()):
    path = os.pathsep.join([*map(str, folders), os.environ.get("PATH", "")])
    return shutil.which(name, path=path) or missing(name)
