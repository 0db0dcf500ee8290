"""The rule for tools that tests need: a skip with the reason, but in CI a failure.

A tool that is too old counts as missing.
"""

import os

import pytest

from support import programs


def give_up(reason):
    if os.environ.get("LANEWISE_REQUIRE_TOOLS") == "1":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def missing(what):
    give_up(f"{what} is not installed: run `make tools`")


def program(name, folders=(), variables=None):
    try:
        return programs.find(name, folders, variables)
    except programs.MissingProgram as error:
        reason = str(error)
    give_up(reason)
