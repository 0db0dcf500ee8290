"""Run-time sizes against Python's ints: their arithmetic, their conditions, and the binder's."""

import itertools
import operator
import random

import numpy as np
import pytest

from lanewise.base.algebra import Algebra
from lanewise.base.sizes import bucket, least, most
from lanewise.runtime.native.blocks import BinderBlock
from lanewise.runtime.native.directory import Directory

pytestmark = pytest.mark.core
ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod]
ARITHMETIC += [least, most, min, max, lambda a, b: -(-a // b), lambda a, b: abs(a) * b >> 2]
QUESTIONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
QUESTIONS += [lambda a, b: a > 7.5, lambda a, b: a <= -2.5, lambda a, b: bucket(abs(a))]
POINTS = np.array(list(itertools.product(range(14), range(26))))


def run(seed, *symbols):
    """Every value of a random program, or None if it divides by 0."""
    rng, values = random.Random(seed), list(symbols)
    for _ in range(rng.randint(1, 7)):
        a, b = rng.choice(values), rng.choice([*values, rng.choice([-3, 1, 2, 3, 4, 6, 12])])
        function = rng.choice(QUESTIONS if rng.random() < 0.15 else ARITHMETIC)
        try:
            values.append(function(*((a, b) if rng.random() < 0.8 else (b, a))))
        except ZeroDivisionError:
            return None
    return values


def accepted_by(algebra, rows):
    directory, first = Directory(2, [(0, 0, 0, 1)] * 2), BinderBlock(algebra)
    directory.add(1, BinderBlock(algebra, first))
    directory.add(0, first)
    return directory.survey(rows)[0]


def test_wherever_the_conditions_hold_the_expressions_give_what_ints_give():
    served = 0
    for seed in range(1500):
        start = random.Random(-seed).choice(POINTS[POINTS.min(1) >= 2].tolist())
        algebra = Algebra(is_public=False)
        symbols = [algebra.symbol(value, 2) for value in start]
        recorded = run(seed, *symbols)
        if recorded is None:
            continue
        rows = POINTS[accepted_by(algebra, POINTS)].tolist()
        assert start in rows and min(map(min, rows)) >= 2, seed
        served += len(rows)
        for row in random.Random(seed).sample(rows, min(len(rows), 4)):
            wanted, before = run(seed, *row), algebra.point.conditions
            # As further conditions, the values are worked out by the binder itself.
            with algebra.at(type(algebra.point)(row)):
                algebra.point.conditions = {}
                assert [int(value) for value in recorded] == wanted, (seed, row)
                assert accepted_by(algebra, np.array([row]))[0], (seed, row)
            assert algebra.point.conditions is before
    assert served > 1500 * 100  # so most programs pinned nothing


def test_equal_expressions_are_one_object_and_need_no_condition():
    algebra = Algebra(is_public=False)
    a, b = algebra.symbol(8, 2), algebra.symbol(5, 2)
    assert (a + b) * 384 // (12 * (b + a)) == 32 and (a * b + a) // a is b + 1
    assert a // 2 // 3 is a // 6 and -(-a // 4) is (a + 3) // 4 and a * b % b == 0
    assert a * b > 3 and a != 1 and (a - 2) // 2 >= 0
    assert all(c.high > 99 and not c.excluded for c in algebra.point.conditions.values())


def test_an_overflow_fails_the_conditions():
    algebra = Algebra(is_public=False)
    a, b = algebra.symbol(8, 2), algebra.symbol(5, 2)
    assert a * b * b > a + 7
    rows = np.array([[8, 1 << 20], [(1 << 24) + 1, 1 << 20], [8, 1 << 32]])
    assert accepted_by(algebra, rows).tolist() == [True, False, False]
