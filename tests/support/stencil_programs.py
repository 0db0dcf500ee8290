"""Random programs of stencils on a few fields. They serve any shape of their rank."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]


def along(axis, part):
    return (slice(None),) * axis + (part,)


def mixed(terms, weights):
    """A weighted sum that stays in the type of its terms, and in floats stays small."""
    total = sum(term * weight for term, weight in zip(terms, weights, strict=False))
    return total * 0.125 if total.dtype.kind not in "iu" else total


class Steps:
    """Each method draws one step: a function from the list of fields to a new list."""

    def __init__(self, rng, rank):
        self.rng, self.rank = rng, rank

    def ints(self, low, high, count=None):
        return self.rng.integers(low, high, count).tolist()

    def replacing(self, make):
        a, b, c = self.ints(0, 2, 3)
        return lambda fields: [make(fields[a], fields[b]) if i == c else fields[i] for i in (0, 1)]

    def padded(self):
        widths, mode = self.ints(0, 3, (self.rank, 2)), self.rng.choice(MODES)
        taps = [[self.ints(0, sum(pair) + 1) for pair in widths] for _ in range(self.ints(1, 6))]
        weights = self.ints(1, 4, 6)

        def make(x, y):
            p = np.pad(x, widths, mode)
            cuts = [
                tuple(slice(at, at + n) for at, n in zip(t, x.shape, strict=True)) for t in taps
            ]
            return mixed([y, *[p[cut] for cut in cuts]], weights)

        return self.replacing(make)

    def rolled(self):
        shifts, axes = self.ints(-2, 3, (self.ints(1, 5), self.rank)), tuple(range(self.rank))
        weights = self.ints(1, 4, 6)
        return self.replacing(
            lambda x, y: mixed([y, *[np.roll(x, each, axes) for each in shifts]], weights)
        )

    def interior(self):
        axes, weights = set(self.ints(0, self.rank, 2)), self.ints(1, 4, 6)
        inner = [slice(1, -1) if axis in axes else slice(None) for axis in range(self.rank)]
        cuts = [
            (*inner[:axis], side, *inner[axis + 1 :])
            for axis in axes
            for side in (slice(2, None), slice(-2))
        ]
        from_zeros = self.rng.random() < 0.2

        def make(x, y):
            y = np.zeros_like(y) if from_zeros else y.copy()
            y[tuple(inner)] += mixed([x[cut] for cut in cuts], weights)
            return y

        return self.replacing(make)

    def boundary(self):
        axis, (to, source), kind = self.ints(0, self.rank), self.ints(-1, 1, 2), self.ints(0, 3)

        def make(x, y):
            y = y.copy()
            edge = x[along(axis, source)]
            y[along(axis, to)] = [edge, 2, np.maximum(edge, y[along(axis, source)])][kind]
            return y

        return self.replacing(make)

    def joined(self):
        axis, cut = self.ints(0, self.rank), self.ints(1, 3)
        return self.replacing(
            lambda x, y: (
                y
                - np.concatenate(
                    [x[along(axis, slice(cut, None))], y[along(axis, slice(cut))]], axis
                )
            )
        )

    def upwind(self):
        axis = self.ints(0, self.rank)

        def make(x, y):
            rises = np.diff(x, axis=axis, prepend=x[along(axis, slice(1))]) > 0
            return np.where(np.roll(rises, 1, axis), x, y)

        return self.replacing(make)

    def stacked(self):
        axis, place = self.ints(0, self.rank), self.ints(-1, 1)

        def make(x, y):
            both = np.roll(np.stack([x + y, x - y], place), 1, axis + 1 + place)
            return np.maximum(*np.moveaxis(both, place, 0))

        return self.replacing(make)

    def windows(self):
        axis, weights = self.ints(0, self.rank), self.ints(1, 4, 3)
        widths = [(1, 1) if each == axis else (0, 0) for each in range(self.rank)]

        def make(x, y):
            view = sliding_window_view(np.pad(np.minimum(x, y), widths, "edge"), 3, axis)
            return mixed([view[..., i] for i in range(3)], weights)

        return self.replacing(make)

    def far(self):
        """Reads that no tile can serve."""
        axis, kind = self.ints(0, self.rank), self.ints(0, 4)
        return self.replacing(
            lambda x, y: [
                lambda: y - np.flip(x, axis),
                lambda: y - x.max(axis, keepdims=True),
                lambda: y - np.roll(x, x.shape[axis] // 2, axis),
                lambda: y - np.roll(x, 3),
            ][kind]()
        )

    def shrunk(self):
        axis, part = (
            self.ints(0, self.rank),
            [slice(None, None, 2), slice(1, None)][self.ints(0, 2)],
        )
        return lambda fields: [x[along(axis, part)] if x.shape[axis] > 1 else x for x in fields]

    def draw(self, names):
        return getattr(self, self.rng.choice(names))()


LOCAL = ["padded", "padded", "rolled", "interior", "interior", "boundary", "joined", "upwind"]


def random_program(rng, rank):
    steps = Steps(rng, rank)
    names = [*LOCAL, "stacked", "windows", "far", "shrunk"]
    before = [steps.draw(names) for _ in range(rng.integers(1, 7))]
    body = [steps.draw(LOCAL) for _ in range(rng.integers(1, 3))]
    rounds, kept = int(rng.choice([0, 0, 0, 3, 17, 30])), int(rng.integers(0, 12))
    writes = rng.random() < 0.25

    def program(x, y):
        fields, results = [x, y], []
        for number, step in enumerate(before + body * rounds):
            fields = step(fields)
            if number == kept:
                results.append(fields[0].copy())
        if writes and fields[0].shape == x.shape:
            last = fields[1].copy()
            x[...] = fields[0]
            return (*results, last)
        return (*results, *fields)

    return program
