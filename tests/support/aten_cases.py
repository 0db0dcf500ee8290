"""Calls of the operators, and of the forms of them, that OpInfo's samples seldom or never reach."""

import torch
import torch._inductor.inductor_prims  # which defines prims.fma
from torch._inductor import inductor_prims

from lanewise.torch.operators.resize import _interpolate
from support.opinfo import Case

aten, prims, F = torch.ops.aten, torch.ops.prims, torch.nn.functional


def _bitwise(whole, small):
    for name in ("and", "or", "xor"):
        each = getattr(aten, f"bitwise_{name}")
        yield from [
            (each.Tensor, whole, small),
            (each.Scalar, whole, 6),
            (each.Scalar_Tensor, 6, whole),
        ]
    for each in (aten.bitwise_left_shift, aten.bitwise_right_shift):
        yield from [(each.Tensor_Scalar, whole, 2), (each.Scalar_Tensor, 77, small)]
    for each in (aten.__lshift__, aten.__rshift__):
        yield from [(each.Tensor, whole, small), (each.Scalar, whole, 2)]


def _foreach(x, y):
    xs, ys, numbers = [x, y[0]], [y, x[0]], [0.5, 3.0]
    for name in ("add", "sub", "mul", "div", "maximum", "minimum", "clamp_min", "clamp_max"):
        each = getattr(aten, f"_foreach_{name}")
        yield from [(each.List, xs, ys), (each.ScalarList, xs, numbers), (each.Scalar, xs, 0.7)]
    for each in (aten._foreach_add, aten._foreach_mul, aten._foreach_div):
        yield each.Tensor, xs, y[0, 0].clone()
    for each in (aten._foreach_addcmul, aten._foreach_addcdiv):
        yield from [(each.Scalar, xs, ys, ys, 0.3), (each.ScalarList, xs, ys, ys, numbers)]
    power, lerp, bases = aten._foreach_pow, aten._foreach_lerp, [x.abs(), y[0].abs()]
    yield from [(power.List, bases, ys), (power.ScalarList, bases, numbers), (power.Scalar, xs, 2)]
    yield power.ScalarAndTensor, 0.9, xs
    yield from [
        (lerp.List, xs, ys, ys),
        (lerp.ScalarList, xs, ys, numbers),
        (lerp.Scalar, xs, ys, 0.1),
    ]


def _attention(q, k, v, mask, is_causal):
    return F.scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal, enable_gqa=True)


def _encoders():
    x, other = torch.randn(2, 2, 5, 8)
    padding, pairs = torch.arange(5) >= torch.tensor([[5], [3]]), torch.rand(2, 2, 5, 5) < 0.4
    pairs[0, 1, 2] = True

    def linear(rows, columns):
        return torch.randn(rows, columns) / 3, torch.randn(rows)

    projections = 8, 2, *linear(24, 8), *linear(8, 8)
    rest = 1e-5, *torch.randn(4, 8), *linear(12, 8), *linear(8, 12)
    multi_head, layer = aten._native_multi_head_attention, aten._transformer_encoder_layer_fwd
    yield lambda x, *given: multi_head(x, x, x, *given, None, False)[0], x, *projections
    yield multi_head, x, other, other, *projections, padding, True, True, 1
    yield multi_head, x, x, x, *projections, pairs, True, False, 2
    yield layer, x, *projections, True, True, *rest, torch.full((5, 5), -torch.inf).triu(1), 0
    yield layer, x, *projections, False, False, *rest, padding, 1


def _seldom_reached(x, y, small):
    yield lambda x: torch.empty(3, 6).copy_(x[0]) + torch.empty(6)[:0].sum(), x
    yield aten._foreach_copy, [x, y], [y.double(), x[0]]
    yield aten._foreach_zero, [x, y]
    yield aten._unsafe_index.Tensor, x, [None, small]
    yield aten._unsafe_index_put, x, [None, small[0]], y, True
    yield aten.select_backward, x, [4, 3, 6], 1, -2
    yield torch.searchsorted, x.flatten().sort().values, y
    yield F.embedding_bag, small.flatten(), x.T, torch.tensor([0, 5, 5, 9])
    yield F.batch_norm, x, y[0], y[1].abs(), y[2], y[3]


def _calls():
    x, y = torch.randn(2, 4, 6)
    whole, small = torch.randint(-99, 99, (4, 6)), torch.randint(0, 5, (4, 6))
    bytes_ = torch.randint(0, 256, (4, 8), dtype=torch.uint8)
    image, volume = torch.randn(2, 3, 6, 8), torch.randn(1, 2, 4, 6, 4)
    yield from _bitwise(whole, small)
    yield from _foreach(x, y)
    yield from _encoders()
    yield from [
        (aten.copysign.Scalar, x, -1),
        (aten.fmod.Scalar, x, 0.3),
        (aten.lerp.Scalar, x, y, 0.8),
    ]
    yield from [(aten.clamp_max.default, x, 0.2), (aten.clamp_max.Tensor, x, y)]
    yield from [(aten.clamp_min.default, x, 0.2), (aten.clamp_min.Tensor, x, y)]
    yield from [(aten.remainder.Scalar_Tensor, 7, small + 1), (aten.floor_divide.Scalar, whole, -7)]
    yield lambda x: aten.div.Scalar_mode(x, -7, rounding_mode="trunc"), whole
    yield lambda x: (x + 300, x * -3, x == 256, x < -1, x.sum(), x / 2, x**2, x * 0.5), bytes_
    yield lambda x, y: (x * y.double().sum(), x.half() * y, x.bfloat16() + y.half(), x > 1), x, y
    yield lambda a, b: (a + b, a * b, a + 1, a.sum(), a.cumsum(0), a.max(), a / 2), x > 0, y > 0
    yield from _seldom_reached(x, y, small)
    yield lambda x, y: x**y, whole // 30, small - 2
    yield lambda x: (aten._assert_async.msg(x[0, 1], "no"), x + 1), x
    yield lambda x: (aten._assert_tensor_metadata(x, dtype=x.dtype), x + 1), x
    yield from [
        (aten.fill.Tensor, x, y[0, 0].clone()),
        (aten.any.default, x),
        (aten.all.dims, x > -1, [0]),
    ]
    yield from [
        (aten.eye.default, 3),
        (aten.eye.m, 3, 5),
        (aten._int_mm, whole.char(), whole.char().T),
    ]
    yield prims.convert_element_type, x, torch.float64
    yield inductor_prims.fma, x, x * 2, x + 1
    yield (
        lambda: prims.iota(
            5, start=2, step=3, dtype=torch.int32, device="cpu", requires_grad=False
        ),
    )
    yield prims.fma, x, y, x
    for how in ("add", "multiply"):
        yield lambda *given, how=how: aten.scatter.reduce(*given, reduce=how), x, 1, small, y
        yield (
            lambda *given, how=how: aten.scatter.value_reduce(*given, reduce=how),
            x,
            1,
            small,
            2.0,
        )
    for function in (
        aten.detach_copy,
        aten.zero,
        torch.t,
        lambda x: x[None, :, None].squeeze(),
        lambda x: x.diagonal(-1, 1, 0),
        lambda x: x.unbind(1)[2],
        lambda x: x.unfold(1, 3, 2),
        lambda x: aten._reshape_alias(x, [6, 4], [4, 1]),
        lambda x: aten._reshape_copy(x, [6, 4]),
        lambda x: x.view(torch.int32),
        lambda x: x.view(torch.int64),
        lambda x: x.view(torch.uint8),
        lambda x: x[None, :, None].squeeze((0, 2)),
        lambda x: torch.squeeze_copy(x[None, :, None], (0, 2)),
        lambda x: torch.slice_copy(x, 1, 1, None, 2),
        lambda x: torch.select_copy(x, 1, -2),
        lambda x: x.split([1, 3])[1],
        lambda x: x.unsafe_split_with_sizes([1, 3])[1],
        lambda x: x.split(3)[1],
        lambda x: torch.split_copy(x, 3)[1],
        lambda x: x.as_strided([3, 3], [2, 1], 4),
    ):
        yield lambda x, function=function: function(x + 1) * 2, x
    yield lambda x, mask: x.index_put((mask,), x.new_full((), 2.0)), x, y > 0
    yield lambda x, mask, row: x.index_put((mask,), row, True), x, y[:, 0] > 0, y[0]
    yield lambda x: torch.arange(4).repeat_interleave(x, output_size=7), torch.tensor([2, 0, 4, 1])
    for rank, each in ((2, image), (3, volume)):
        options = [3] * rank, [2] * rank, [1] * rank, [1] * rank, False
        g, indices = getattr(aten, f"max_pool{rank}d_with_indices")(each, *options)
        yield getattr(aten, f"max_pool{rank}d_with_indices_backward"), g, each, *options, indices


def _differentiated():
    image, volume = torch.randn(2, 3, 6, 8), torch.randn(1, 2, 4, 6, 4)
    q, k, v = torch.randn(2, 4, 5, 8), torch.randn(2, 2, 7, 8), torch.randn(2, 2, 7, 8)
    hidden = torch.rand(2, 1, 5, 7) < 0.7
    hidden[0, 0, 2] = False
    yield from [(_attention, q, k, v, None, True), (_attention, q, k, v, hidden, False)]
    yield from [(F.adaptive_max_pool2d, image, (3, 2)), (F.adaptive_max_pool3d, volume, 2)]
    yield from [(F.pad, volume, (1, 2, 0, 1, 2, 1), mode) for mode in ("reflect", "replicate")]
    yield lambda x: F.adaptive_avg_pool2d(x * 2, 1) * 2, image.to(memory_format=torch.channels_last)
    yield F.layer_norm, torch.randn(4, 2, 3), (2, 3), torch.randn(2, 3), torch.randn(2, 3)
    yield torch._weight_norm, image, torch.randn(2, 1, 1, 1), 0
    yield torch._weight_norm, image, torch.randn(1, 1, 1, 8), 3
    for mode in ("nearest", "nearest-exact", "bilinear", "bicubic"):
        yield _interpolate, image, (9, 5), None, mode
    yield _interpolate, image, (4, 3), None, "bilinear", False, None, True
    edges = torch.tensor([-1, -0.3, 1]).expand(2, 2, 2, 3).mT.reshape(2, 3, 2, 2)
    for padding in ("border", "reflection"):
        yield F.grid_sample, image, edges, "bilinear", padding, True
    yield F.conv_transpose2d, image, torch.randn(3, 2, 3, 3), None, 1, 1, 2, 1, 3


def extra_cases():
    torch.manual_seed(0)
    for function, *args in _calls():
        yield Case(str(function), function, tuple(args), {})
    for function, *args in _differentiated():
        is_float = [isinstance(x, torch.Tensor) and x.is_floating_point() for x in args]
        args = [
            x.detach().requires_grad_() if yes else x for x, yes in zip(args, is_float, strict=True)
        ]
        yield Case(function.__name__, function, tuple(args), {})
