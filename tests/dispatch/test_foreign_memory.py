"""Other libraries' arrays: memory that moves, writes that autograd must see, and copies."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.errors import ArgumentError, DTypeError, ShapeError, TraceError

CALLS = 4  # the later ones go through a guard


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def double():
    return lw.jit(lambda x: x * 2)


MOVES = {
    "shared": lambda x: x.share_memory_(),
    "grown and shrunk": lambda x: x.resize_(1 << 20).resize_(8),
    "replaced": lambda x: x.set_(x.clone()),
}


@pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_prepared_call_follows_its_tensors(torch, double, move, dtype):
    x, out = torch.ones(8, dtype=getattr(torch, dtype)), torch.ones(8, dtype=getattr(torch, dtype))
    primitive = double.prepare(x, out=out)
    move(x).fill_(3)
    move(out)
    assert primitive().tolist() == [6] * 8
    assert primitive.run() is out and out.tolist() == [6] * 8
    move(x).fill_(4)
    primitive.profile(1)
    assert out.tolist() == [8] * 8


def test_a_prepared_call_follows_its_own_result(torch, double):
    x = torch.ones(8)
    primitive = double.prepare(x)
    primitive.run().share_memory_()
    x.fill_(3)
    assert primitive.run().tolist() == [6] * 8


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_prepared_call_follows_a_captured_tensor(torch, is_hidden):
    w, x = torch.ones(8), np.ones(8, np.float32)
    held = {"w": w}
    primitive = lw.jit((lambda x: x * held["w"]) if is_hidden else (lambda x: x * w)).prepare(x)
    w.share_memory_().fill_(5)
    assert primitive(x).tolist() == primitive.run().tolist() == [5] * 8


def test_a_quantized_operand_follows_its_tensors(torch):
    scale, zero_point = torch.ones(3), torch.zeros(3, dtype=torch.int8)
    w = lw.quantized(np.full((2, 3), 3, np.int8), scale, zero_point)
    scale.share_memory_().fill_(2)
    zero_point.share_memory_().fill_(1)
    assert lw.matmul(np.ones((1, 2), np.float32), w).tolist() == [[8, 8, 8]]
    assert lw.matmul(np.ones((1, 2), np.float32), w.T.T).tolist() == [[8, 8, 8]]


def test_a_tensor_can_be_resized_after_a_call(torch, double):
    x, out = torch.ones(8), torch.ones(8)
    for _ in range(CALLS):
        double(x, out=out)
    lw.constant(x)
    primitive = double.prepare(x)
    assert x.resize_(100).shape == out.resize_(100).shape == (100,)
    with pytest.raises(ShapeError, match=r"shape \(100,\); expected \(8,\), as it was prepared"):
        primitive.run()
    assert primitive(torch.ones(8)).tolist() == [2] * 8


@pytest.mark.parametrize("size", [0, 8])
def test_a_tensor_whose_storage_was_taken_away_is_refused(torch, double, size):
    x = torch.ones(8)
    primitive = double.prepare(x)
    x.untyped_storage().resize_(size)
    for call in (primitive.run, lambda: double(x)):
        with pytest.raises(DTypeError, match="its storage does not hold its elements"):
            call()


def test_a_function_may_not_move_a_tensor_that_it_has_used(torch):
    held = {"w": torch.ones(8)}

    def moving(x):
        y = x * held["w"]
        held["w"].share_memory_()
        return y

    with pytest.raises(TraceError, match="moved or reshaped a tensor"):
        lw.jit(moving)(np.ones(8, np.float32))


def test_autograd_sees_each_write(torch, double):
    x, w = torch.ones(8), torch.ones(8, requires_grad=True)
    pair = lw.jit(lambda x: (x + 1, x - 1))
    primitive, own = double.prepare(x, out=x), double.prepare(x)
    writes = [
        (x, lambda: double(x, out=x)),
        (x, lambda: pair(torch.ones(8), out=(np.empty(8, np.float32), x))),
        (x, lambda: primitive(x, out=x)),
        (x, primitive.run),
        (x, lambda: primitive.profile(1)),
        (own.run(), own.run),
    ]
    for written, write in writes:
        for _ in range(CALLS):
            loss = (w * written).sum()
            write()
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                loss.backward()


def test_reading_and_preparing_are_not_writes(torch, double):
    x, w = torch.ones(8), torch.ones(8, requires_grad=True)
    loss = (w * x).sum()
    double.prepare(x, out=x)
    double.prepare(x).run()
    for _ in range(CALLS):
        double(x, out=torch.empty(8))
    loss.backward()
    assert w.grad.tolist() == [1] * 8


def test_a_tensor_of_inference_mode_can_be_written(torch, double):
    with torch.inference_mode():
        x = torch.ones(8)
        assert double(x, out=x).tolist() == [2] * 8


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_dual_tensor_is_refused(torch, double):
    forward, x = torch.autograd.forward_ad, torch.ones(8)
    for _ in range(CALLS):
        double(x), double(x, out=torch.ones(8))
    with forward.dual_level():
        dual = forward.make_dual(x, x.clone())
        captures = lw.jit(lambda x: x * dual)
        for call in (lambda: double(dual), lambda: double(x, out=dual), lambda: captures(x)):
            with pytest.raises(ArgumentError, match="is a dual tensor"):
                call()
        assert double(dual.detach()).tolist() == [2] * 8


class Exporter:
    """Exports `source` through DLPack: itself, or a copy that it flags or refuses to avoid."""

    def __init__(self, source, manner):
        self.source, self.manner = source, manner

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, copy=None, **options):
        if self.manner == "flags":
            return self.source.__dlpack__(copy=True, **options)
        if self.manner == "refuses" and copy is False:
            raise BufferError("cannot share")
        return (self.source if copy is False else self.source.copy()).__dlpack__(**options)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="needs DLPack 1")
@pytest.mark.parametrize("manner", ["flags", "refuses"])
def test_a_copy_can_be_read_and_not_written(double, manner):
    x = np.ones(8)
    for _ in range(CALLS):
        assert double(x, out=Exporter(np.zeros(8), "shares if asked")).source.tolist() == [2] * 8
    with pytest.raises(ArgumentError, match="out is a Exporter that DLPack exports only as a copy"):
        double(x, out=Exporter(np.zeros(8), manner))
    primitive = double.prepare(Exporter(x, manner))
    x[:] = 3
    assert primitive.run().tolist() == [6] * 8
