"""Seeded random convolutions in all three directions, on guarded memory with any strides."""

from contextlib import nullcontext
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.kernels.conv import direct_plan, parts
from lanewise.kernels.conv.winograd import choice
from support.arrays import guarded, random_array, scrambled
from support.convolution import (
    backward_data_reference,
    backward_weights_reference,
    conv_reference,
)
from support.emulation import emulated_targets
from support.targets import HOST, RUNNABLE

BF16 = ml_dtypes.bfloat16
TYPES = [
    *[("f4", "f4"), ("u1", "i1"), (BF16, BF16), ("f8", "f8"), ("i1", "i1"), ("f2", "f2")],
    *[("i1", "u1"), ("f4", BF16), ("u1", "u1"), ("f4", "f2"), ("f4", "i1")],
]
KINDS = ["direct", "winograd", "depthwise", "grouped", "brgemm", "few_channels", "wide_groups"]
KINDS += ["narrow", "planar"]
SHAPED = ["by_taps", "stacked", "paired_groups", "rows_of_taps"]  # drawn so as to take one path


@dataclass
class Drawn:
    x_shape: tuple
    w_shape: tuple
    geometry: dict
    algorithm: str = "auto"


def draw(rng, kind):
    def pick(*options):
        return options[rng.integers(len(options))]

    rank = pick(1, 2, 2, 2, 3)
    kernel = [pick(1, 2, 3, 3, 5) for _ in range(rank)]
    stride = [pick(1, 1, 2, 3) for _ in range(rank)]
    dilation = [pick(1, 1, 1, 2) for _ in range(rank)]
    padding = [(pick(0, 1, 1, 6), pick(0, 1, 2)) for _ in range(rank)]
    if kind == "winograd":
        kernel, stride = [*kernel[1:], pick(2, 3, 3, 3, 4, 5)], [1] * rank
    elif kind == "brgemm":
        kernel, stride, padding = [1] * rank, [1] * (rank - 1) + [pick(1, 2)], [(0, 0)] * rank
    elif kind in SHAPED:
        padding = [(0, 1)] * rank if kind == "rows_of_taps" else padding
        kernel[-1], padding[-1], dilation[-1] = pick(3, 5), (2, pick(1, 2)), 1
    groups, inputs, outputs = {
        "by_taps": (pick(1, 1, 2), pick(96, 131, 300), pick(24, 33, 70)),
        "stacked": (pick(16, 21, 40), 1, 1),
        "paired_groups": (pick(4, 9), *pick((4, 4), (8, 8), (4, 2))),
        "rows_of_taps": (pick(1, 2), pick(3, 5), pick(17, 33)),
        "depthwise": (pick(3, 8, 21, 40), 1, pick(1, 1, 2)),
        "grouped": (pick(3, 9), *pick((2, 2), (2, 2), (4, 4), (2, 4))),
        "planar": (pick(1, 3, 5), pick(1, 1, 3), pick(1, 1, 2)),
        "narrow": (pick(1, 1, 2), pick(32, 64, 70), pick(1, 1, 2, 3, 4, 10)),
        "few_channels": (1, pick(1, 2, 3), pick(1, 3, 16, 33)),
        "wide_groups": (pick(2, 3), pick(3, 8, 20), pick(5, 16, 18)),
    }.get(kind, (pick(1, 1, 1, 2), pick(5, 8, 17, 32, 70), pick(1, 3, 10, 16, 24, 70)))
    image = [
        max(1, (k - 1) * d + 1 - sum(p)) + int(rng.integers([40, 14, 5][rank - 1]))
        for k, d, p in zip(kernel, dilation, padding, strict=True)
    ]
    if kind == "planar":
        stride, image[-1] = (
            [pick(1, 1, 2) for _ in stride],
            image[-1] + pick(12, 30, 1100 // rank**3),
        )
    elif kind == "by_taps":
        image[-1] = kernel[-1] + pick(-1, 0, 2)
    elif kind in SHAPED:
        image[-1] += 16
    geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    shapes = (pick(1, 2, 3), *image, groups * inputs), (*kernel, inputs, groups * outputs)
    algorithm = "winograd" if kind == "winograd" else "direct" if kind in SHAPED else "auto"
    return Drawn(*shapes, geometry, algorithm)


def check(seed, kind, types, target, directions):
    """Gives the name of the last direction's implementation."""
    rng = np.random.default_rng([seed, [*KINDS, *SHAPED].index(kind)])
    drawn = draw(rng, kind)
    x, w = random_array(rng, drawn.x_shape, types[0]), random_array(rng, drawn.w_shape, types[1])
    y = conv_reference(x, w, **drawn.geometry)
    dy = random_array(rng, y.shape, types[0])
    exact = y.dtype.kind == "i"
    dtype = np.int32 if exact else np.float64 if types[0] == "f8" else np.float32
    algorithm = {"algorithm": "auto" if exact and kind == "winograd" else drawn.algorithm}
    by_planes = kind in ("planar", "stacked")
    first = (rng.random() < 0.4 and kind not in SHAPED[2:]) or by_planes
    image_axes = (0, x.ndim - 1, *range(1, x.ndim - 1)) if first else range(x.ndim)
    weight_axes = (x.ndim - 1, x.ndim - 2, *range(x.ndim - 2)) if first else range(x.ndim)

    def place(array, axes):
        array = array.transpose(*axes)
        return scrambled(array, rng) if rng.random() < 0.6 and not by_planes else guarded(array)

    def weights():
        return lw.constant(w.transpose(*weight_axes)) if seed % 2 else place(w, weight_axes)

    for direction in directions:
        if direction == "forward":
            call, options = (lw.conv, place(x, image_axes), weights()), algorithm
            expected = y.transpose(*image_axes)
        elif direction == "data":
            expected = backward_data_reference(dy, w, x.shape, **drawn.geometry)
            expected, options = expected.transpose(*image_axes), algorithm
            call = (lw.conv_backward_data, place(dy, image_axes), weights(), expected.shape)
        else:
            expected = backward_weights_reference(x, dy, w.shape, **drawn.geometry)
            expected, options = expected.transpose(*weight_axes), {}
            operands = place(x, image_axes), place(dy, image_axes)
            call = (lw.conv_backward_weights, *operands, expected.shape)
        out = place(np.full(expected.shape, 77, dtype), range(x.ndim))
        layout = "channels_first" if first else "channels_last"
        with lw.options(target=target, threads=int(rng.choice([1, 2, 3, 7, 24]))):
            primitive = call[0].prepare(
                *call[1:], layout=layout, out=out, **drawn.geometry, **options
            )
        primitive.run()
        tolerance = 0 if exact else (1e-13 if dtype is np.float64 else 1e-5) * abs(expected).max()
        assert abs(out - expected).max() <= tolerance, (direction, drawn)
    return primitive.impl.partition(":")[0]


pytestmark = [
    pytest.mark.usefixtures("split_small_work"),
    pytest.mark.filterwarnings("error::lanewise.base.errors.FallbackWarning"),
]
ALL = ("forward", "data", "weights")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(4))
def test_f32(seed, kind):
    check(seed, kind, TYPES[0], HOST, ALL)


@pytest.mark.parametrize("seed", range(400, 412))
def test_paths_of_large_layers_on_small_ones(seed, monkeypatch):
    """Sums in several chunks, images in parts, and Winograd wherever it applies."""
    monkeypatch.setattr(direct_plan, "_CHUNK_GROUPS", 16)
    monkeypatch.setattr(parts, "room", lambda conv: 1 << 9 + seed % 7)
    monkeypatch.setattr(choice, "_LEAST_GAIN", 0 if seed % 4 < 2 else 1e9)
    check(seed, "direct" if seed < 409 else "depthwise", TYPES[seed % 3], HOST, ["forward", "data"])


@pytest.mark.parametrize("seed", range(100, 130))
def test_every_type_on_every_target(seed):
    kind, types = KINDS[seed % len(KINDS)], TYPES[seed % len(TYPES)]
    check(
        seed, kind, types, RUNNABLE[seed // 2 % len(RUNNABLE)], ["forward", ALL[1 + seed // 7 % 2]]
    )


@pytest.mark.parametrize(
    ("target", "types", "kind"),
    [
        *[("avx512", ("f4", "f4"), kind) for kind in ("direct", "winograd", "grouped")],
        ("avx512_vnni", ("u1", "i1"), "few_channels"),
        ("avx512_vnni", ("i1", "i1"), "direct"),
        ("avx512_vnni", ("u1", "u1"), "wide_groups"),
        ("avx512_vnni", ("u1", "i1"), "depthwise"),
        ("avx2_vnni", ("i1", "u1"), "direct"),
        ("avx512_bf16", (BF16, BF16), "direct"),
        ("avx512_bf16", (BF16, BF16), "few_channels"),
    ],
)
@pytest.mark.parametrize("seed", [200, 201])
def test_wide_vectors_and_dot_units(seed, target, types, kind):
    with nullcontext() if target in RUNNABLE else emulated_targets():
        check(seed, kind, types, target, ["forward"])


@pytest.mark.parametrize(
    ("seed", "kind", "types", "target", "expected"),
    [
        *[(seed, "by_taps", TYPES[seed], HOST, "by_taps") for seed in range(4)],
        (4, "by_taps", ("i1", "i1"), "avx512_vnni", "by_taps"),
        (5, "by_taps", ("u1", "i1"), "neon+i8mm", "by_taps"),
        *[(seed, "stacked", TYPES[seed], HOST, "stacked") for seed in range(4)],
        (4, "stacked", ("f4", "f4"), "avx512", "stacked"),
        (5, "stacked", ("f2", "f2"), "neon", "stacked"),
        (0, "paired_groups", ("u1", "i1"), "avx2", "grouped"),
        (1, "paired_groups", ("i1", "i1"), "avx512_vnni", "grouped"),
        (2, "paired_groups", ("i1", "u1"), "avx512_vnni", "grouped"),
        (3, "paired_groups", (BF16, BF16), "avx512_bf16", "grouped"),
        (1, "paired_groups", ("i1", "i1"), "neon+dotprod", "grouped"),
        (1, "rows_of_taps", ("u1", "i1"), "avx2", "direct"),
        (3, "rows_of_taps", ("i1", "i1"), "avx512_vnni", "direct"),
        (5, "rows_of_taps", ("i1", "i1"), "neon+i8mm", "direct"),
        (7, "rows_of_taps", (BF16, BF16), "avx512_bf16", "direct"),
    ],
)
def test_paths_for_particular_shapes(seed, kind, types, target, expected):
    with nullcontext() if target in RUNNABLE else emulated_targets():
        assert check(seed, kind, types, target, ["forward"]) == expected


@pytest.mark.core
@pytest.mark.parametrize(
    ("kind", "types", "direction"),
    [
        ("direct", ("f4", "f4"), "forward"),
        ("few_channels", ("u1", "i1"), "forward"),
        ("winograd", ("f4", "f4"), "forward"),
        ("depthwise", ("f4", "f4"), "forward"),
        ("by_taps", ("f4", "f4"), "forward"),
    ],
)
def test_each_kernel_once(kind, types, direction):
    check(301, kind, types, HOST, [direction])
