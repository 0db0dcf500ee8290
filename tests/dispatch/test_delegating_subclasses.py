"""A subclass of `np.ndarray` is traced as a plain array only where it acts as one."""

import collections

import numpy as np
import pytest

import lanewise as lw

X = np.arange(12, dtype=np.float32).reshape(3, 4) / 8


def bare(values):
    return [x.view(np.ndarray) if isinstance(x, np.ndarray) else x for x in values]


class Unwrapping(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return getattr(ufunc, method)(*bare(inputs), **options)


class Labelled(np.ndarray):
    uses = 0

    def __array_finalize__(self, source):
        self.label = getattr(source, "label", None) or "none"

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        self.uses += 1
        result = super().__array_ufunc__(ufunc, method, *bare(inputs), **options)
        if isinstance(result, np.ndarray):
            result = result.view(Labelled)
            result.label = self.label
        return result


class Delegating(np.ndarray):
    def __getitem__(self, key):
        return super().__getitem__(key)

    def __add__(self, other):
        return super().__add__(other)

    def __array_function__(self, function, types, args, options):
        return super().__array_function__(function, types, args, options)

    def sum(self, *args, **options):
        return np.asarray(self).sum(*args, **options)


class Mapped(np.memmap):
    def __getitem__(self, key):
        return super().__getitem__(key)


def program(a, i):
    return np.exp(a[1]) + (a + 1) * a[::-1] - a[i].max() + a.sum(0) + np.sum(a, axis=0) + a[2, 3]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("kind", [Unwrapping, Labelled, Delegating, np.memmap, Mapped])
def test_a_subclass_that_only_delegates_is_compiled(kind, dynamic, tmp_path):
    value, i = X.view(kind), np.array([2, 0])
    if issubclass(kind, np.memmap):
        X.tofile(tmp_path / "x")
        value = kind(tmp_path / "x", X.dtype, "r", shape=X.shape)
    held = collections.deque([value])  # so that the function is traced on each call
    for function in program, lambda a, i: a * value, lambda a, i: a - held[0]:
        result = lw.jit(function, dynamic=dynamic)(value, i)
        np.testing.assert_allclose(result, np.asarray(function(value, i)), rtol=1e-6)
    assert "traced again" not in lw.jit(program).prepare(value, i).explain()


def test_a_subclass_that_widens_numbers_warns_once():
    class Widening(np.ndarray):
        def __array_ufunc__(self, ufunc, method, *inputs, **options):
            return getattr(ufunc, method)(*map(np.asarray, inputs), **options)

    value = X.view(Widening)
    with pytest.warns(UserWarning, match="a Python number beside a Widening") as warned:
        for function in lambda a: a + a, lambda a: a * a:
            np.testing.assert_array_equal(lw.jit(function)(value), function(value), strict=True)
    assert len(warned) == 1


class Saturating(Unwrapping):
    """No number of a probe is this large."""

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        inputs = [np.minimum(x, 1e30) if np.ndim(x) else x for x in bare(inputs)]
        return getattr(ufunc, method)(*inputs, **options)


class Length(Unwrapping):
    unit = "m"

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        scaled = [np.asarray(x) / 100 if getattr(x, "unit", "m") == "cm" else x for x in inputs]
        return getattr(ufunc, method)(*bare(scaled), **options)


class OddSine(Unwrapping):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return getattr(np.cos if ufunc is np.sin else ufunc, method)(*bare(inputs), **options)


class OddNorm(np.ndarray):
    def __array_function__(self, function, types, args, options):
        function = np.max if function is np.linalg.norm else function
        return super().__array_function__(function, types, args, options)


class Overwriting(np.ndarray):
    def __iadd__(self, other):
        return other


@pytest.mark.parametrize("odd", [np.cross, np.trace, np.convolve, np.linalg.matrix_power])
def test_each_function_that_can_be_traced_is_probed(odd):
    class Odd(np.ndarray):
        def __array_function__(self, function, types, args, kwargs):
            return (
                7 if function is odd else super().__array_function__(function, types, args, kwargs)
            )

    with pytest.raises(lw.DTypeError, match="Odd, whose own __"):
        lw.jit(lambda a: a + a)(X.view(Odd))


@pytest.mark.parametrize("kind", [Saturating, Length, OddSine, OddNorm, Overwriting])
def test_arithmetic_that_may_differ_is_refused(kind):
    with pytest.raises(lw.DTypeError, match=f"{kind.__name__}, whose own __"):
        lw.jit(lambda a: np.sin(a + a))(X.view(kind))


class FromOne(np.ndarray):
    def __getitem__(self, key):
        return np.asarray(self)[key if isinstance(key, slice | tuple) else key - 1]


class WithoutNans(np.ndarray):
    def __getitem__(self, key):
        picked = np.asarray(self)[key]
        return np.where(picked == picked, picked, 0)


@pytest.mark.parametrize("kind", [FromOne, WithoutNans])
def test_indexing_that_may_differ_is_refused(kind):
    for function in lambda a, i: a[1], lambda a, i: a[i]:
        with pytest.raises(lw.TraceError, match=f"__getitem__ that {kind.__name__} defines"):
            lw.jit(function)(np.zeros_like(X).view(kind), np.array([1]))
