"""Functions of arrays whose sizes vary, over all families of operations, and traffic for them."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

import lanewise as lw
from support.arrays import guarded, random_array

# Both sides of where vectors, tiles, buckets and threads begin.
EDGES = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 23, 24, 31, 32, 33, 47, 48, 63, 64, 65]
EDGES += [2**k + step for k in range(7, 18) for step in (-1, 0, 1)]


class Program(NamedTuple):
    function: object
    shapes: str  # one for each array, in the sizes a, b and c
    largest: tuple  # of each size
    dtypes: tuple = ()
    least: int = 0

    def arrays(self, rng, sizes):
        shapes = eval(f"[{self.shapes}]", dict(zip("abc", sizes, strict=False)))
        dtypes = (*self.dtypes, *["f4"] * len(shapes))
        return [
            guarded(random_array(rng, shape, dtype), at_end=rng.random() < 0.8)
            for shape, dtype in zip(shapes, dtypes, strict=False)
        ]

    def sizes(self, rng):
        def one(largest):
            if rng.random() < 0.5:
                return int(rng.choice([n for n in EDGES if self.least <= n <= largest]))
            return max(int(largest ** rng.random()), self.least)

        return [one(largest) for largest in self.largest]


def _weights(*shape, dtype="f4"):
    return lw.constant(random_array(np.random.default_rng(shape), shape, dtype))


W, TALL, NARROW, BYTES = (
    _weights(96, 80),
    _weights(1100, 70),
    _weights(96, 3),
    _weights(64, 40, dtype="i1"),
)
HALVES, TABLE = _weights(48, 40, dtype=ml_dtypes.bfloat16), _weights(300, 24)
K3, K1, FIRST, SMALL = (
    _weights(3, 3, 32, 48),
    _weights(1, 1, 32, 24),
    _weights(7, 7, 3, 32),
    _weights(3, 3, 16, 2),
)
DEPTHWISE, LINE, PLANES = _weights(3, 3, 1, 32), _weights(5, 64, 64), _weights(4, 2, 3, 3)
BYTE_KERNEL, GROUPED = _weights(3, 3, 16, 32, dtype="i1"), _weights(3, 3, 4, 32)
BYTE_TAPS = _weights(3, 3, 4, 32, dtype="i1")


def _assigned(x, rows):
    y = x * 2
    y[1:-1:2] = 0
    y[: rows.shape[0] // 2, -3:] += 1
    return y


def _written(x, new):
    y = x.copy()
    y[(new[:, 0] > 0) * (x.shape[0] - 1)] = new
    return y


def _looped(x, w):
    def body(i, state):
        return np.tanh(state @ w) + lw.cond(i % 2 == 0, lambda s: s.mean(0), lambda s: -s[0], state)

    return lw.fori_loop(0, 3, body, x)


def _layer(x, mask):
    heads = (x @ W).reshape(x.shape[0], x.shape[1], 4, 20).transpose(0, 2, 1, 3)
    y = lw.attention(heads, heads, heads, mask=mask[:, None, None])
    return lw.layer_norm(y.transpose(0, 2, 1, 3).reshape(*x.shape[:2], 80) + x[..., :80])


PROGRAMS = {
    "map": Program(lambda x, y: np.exp(x) * y + 1, "(a,), (a,)", (200_000,)),
    "broadcast": Program(lambda x, y, z: x * y + z, "(a, b), (b,), (a, 1)", (300, 300)),
    "transposed": Program(lambda x, y: x.T - y, "(a, b), (b, a)", (400, 400)),
    "bytes": Program(
        lambda x: (x.astype("u2") * 3 >> 2).astype("u1"), "(a, b, 3)", (90, 90), ("u1",)
    ),
    "sizes_as_values": Program(
        lambda x: (x * x.shape[0] / (x.shape[1] + 1), x.astype("i4") % (x.size + 1) > x.shape[0]),
        "(a, b)",
        (70, 300),
    ),
    "slices": Program(
        lambda x: x[1:, ::-2] + x[:-1, ::2] * x[:1, 3:4:-1].sum(), "(a, b)", (99, 99)
    ),
    "joins": Program(
        lambda x, y: np.pad(np.concatenate([x, y * 2], 1), ((1, 0), (2, 3))),
        "(a, b), (a, c)",
        (40, 99, 99),
    ),
    "framed": Program(
        lambda x, y: np.pad(np.pad(x, ((len(y), -len(x) % 4), (0, 0))), (0, len(y) // 3), "edge"),
        "(a, b), (c,)",
        (40, 40, 40),
        least=1,
    ),
    "rolled": Program(lambda x: np.roll(x, 5, 0) + np.flip(x, 1), "(a, b)", (99, 99)),
    "assigned": Program(_assigned, "(a, b), (c,)", (99, 99, 99)),
    "written": Program(_written, "(a, b), (c, b)", (40, 99, 9), least=1),
    "triangles": Program(lambda x: np.tril(x) - np.triu(x, 2), "(a, b)", (5000, 70)),
    "sum": Program(lambda x: (x * x).sum(), "(a,)", (300_000,)),
    "rows": Program(lambda x: x.sum(1), "(a, b)", (60, 40_000)),
    "columns": Program(lambda x: (x.mean(0), x.var(0)), "(a, b)", (20_000, 70), least=1),
    "middle": Program(lambda x: (x.max(1), x.sum((0, 2))), "(a, b, c)", (40, 40, 40), least=1),
    "argmax": Program(lambda x: x.argmax(1), "(a, b)", (40, 9000), least=1),
    "scan": Program(lambda x: (x.cumsum(0), x.cumsum(1)), "(a, b)", (99, 99)),
    "softmax": Program(lambda x: (lw.softmax(x), lw.log_softmax(x, 0)), "(a, b)", (70, 40_000)),
    "norms": Program(
        lambda x, g: lw.layer_norm(x, g, g) + lw.rms_norm(x), "(a, b), (b,)", (200, 900)
    ),
    "take": Program(
        lambda i: lw.take(TABLE, i % 300) + TABLE[: i.shape[1]], "(a, b)", (9, 300), ("i8",)
    ),
    "matmul": Program(lambda x, y: x @ y, "(a, b), (b, c)", (200, 1500, 200)),
    "matmul_transposed": Program(lambda x, y: x @ y.T, "(a, b), (c, b)", (40, 600, 600)),
    "gram": Program(lambda x: x.T @ x, "(a, b)", (40_000, 20)),
    "batched": Program(lambda x, y: lw.relu(x @ y), "(a, b, 16), (a, 16, c)", (40, 40, 40)),
    "packed": Program(lambda x: (lw.gelu(x @ W), x @ NARROW), "(a, b, 96)", (9, 700)),
    "deep": Program(lambda x: x @ TALL, "(a, 1100)", (3000,)),
    "int8": Program(lambda x: lw.matmul(x, BYTES), "(a, 64)", (700,), ("u1",)),
    "bf16": Program(lambda x: x @ HALVES, "(a, 48)", (700,), (ml_dtypes.bfloat16,)),
    "einsum": Program(lambda x, y: np.einsum("ijk,kj->i", x, y), "(a, b, c), (c, b)", (30, 30, 30)),
    "attention": Program(
        lw.attention, "(a, b, 32), (a, c, 32), (a, c, 32)", (6, 200, 700), least=1
    ),
    "causal": Program(
        lambda q, k: lw.attention(q, k, k, causal=True), "(2, a, 16), (2, b, 16)", (300, 300)
    ),
    "layer": Program(_layer, "(a, b, 96), (a, b)", (5, 140), ("f4", "?")),
    "conv": Program(
        lambda x: lw.relu(lw.conv(x, K3, padding=1)), "(a, b, c, 32)", (3, 140, 140), least=1
    ),
    "strided": Program(
        lambda x: lw.conv(x, K3, stride=2, padding="same"), "(1, a, b, 32)", (99, 99)
    ),
    "pointwise": Program(
        lambda x: lw.conv(x, K1, stride=(1, 2)), "(a, b, c, 32)", (4, 60, 60), least=1
    ),
    "first": Program(
        lambda x: lw.conv(x, FIRST, stride=2, padding=3), "(a, b, c, 3)", (3, 200, 200), least=1
    ),
    "narrow": Program(lambda x: lw.conv(x, SMALL), "(1, a, b, 16)", (70, 70), least=3),
    "depthwise": Program(
        lambda x: lw.conv(x, DEPTHWISE, padding=1, groups=32), "(a, b, c, 32)", (3, 70, 70), least=1
    ),
    "grouped": Program(
        lambda x: lw.conv(x, GROUPED, padding=1, groups=8), "(1, a, b, 32)", (70, 70), least=1
    ),
    "audio": Program(
        lambda x: lw.conv(x, LINE, stride=2, padding=2), "(a, b, 64)", (3, 5000), least=1
    ),
    "planes": Program(
        lambda x: lw.conv(x, PLANES, padding=1, layout="channels_first"),
        "(a, 2, b, c)",
        (3, 99, 700),
        least=1,
    ),
    "bands": Program(
        lambda x, w: lw.conv(x, w, padding=1, layout="channels_first"),
        "(1, 32, a, b), (16, 32, 3, 3)",
        (300, 300),
        least=1,
    ),
    "conv_int8": Program(
        lambda x: lw.conv(x, BYTE_KERNEL, padding=1), "(1, a, b, 16)", (70, 70), ("u1",), 1
    ),
    "grouped_int8": Program(
        lambda x: lw.conv(x, BYTE_TAPS, stride=(2, 1), padding=3, dilation=(2, 1), groups=8),
        "(a, b, c, 32)",
        (3, 70, 70),
        ("u1",),
        1,
    ),
    "upsampled": Program(
        lambda y: lw.conv_backward_data(
            y, K3, (1, 2 * y.shape[1], 2 * y.shape[2], 32), stride=2, padding=1
        ),
        "(1, a, b, 48)",
        (40, 40),
        least=1,
    ),
    "weights_gradient": Program(
        lambda x, y: lw.conv_backward_weights(x, y, (3, 3, 8, 16), padding=1),
        "(a, b, c, 8), (a, b, c, 16)",
        (4, 40, 40),
        least=1,
    ),
    "pools": Program(
        lambda x: (
            lw.max_pool(x, 3, stride=2, padding=1),
            lw.avg_pool(x, 2, layout="channels_first"),
        ),
        "(2, a, b, c)",
        (40, 70, 70),
        least=2,
    ),
    "gradient": Program(
        lw.vjp(lambda x: lw.softmax(np.tanh(x[1:] @ W))).function, "(a + 1, 96), (a, 80)", (99,)
    ),
    "loop": Program(_looped, "(a, b), (b, b)", (60, 60), least=1),
}
