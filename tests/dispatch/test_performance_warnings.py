"""A function that is slow for a reason that the user can remove says so, once."""

import functools
import warnings
from contextlib import contextmanager

import lanewise as lw
from lanewise.dispatch.warnings import warn_once


@contextmanager
def recorded():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", lw.PerformanceWarning)
        yield caught


def test_a_warning_comes_once_for_each_function_and_cause():
    def other(x):
        return x

    with recorded() as caught:
        for _ in range(3):
            warn_once(lambda x: x, "is slow", "hurry")
            warn_once(functools.partial(other), "is slow", "hurry")
            warn_once(other, "is late", "leave", "\n  at a.py:1")
    first, second, third = (str(each.message) for each in caught)
    assert first.startswith(f"<lambda> is slow; hurry\n  at {__file__}:")
    assert second.endswith(': warn_once(functools.partial(other), "is slow", "hurry")')
    assert third == "other is late; leave\n  at a.py:1"
    assert {each.filename for each in caught} == {__file__}
