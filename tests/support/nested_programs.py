"""NumPy programs with reductions inside one another: written by hand, and random ones."""

import numpy as np

PROGRAMS = {}


def program(*shapes):
    """Each shape is a string with a letter for each axis; `3` is itself."""

    def enter(function):
        PROGRAMS[function.__name__] = function, shapes
        return function

    return enter


def inputs_of(shapes, dtype=np.float64, **sizes):
    rng = np.random.default_rng(0)
    return [
        (rng.random([sizes.get(axis) or int(axis) for axis in shape]) + 0.1).astype(dtype)
        for shape in shapes
    ]


def squared_distances(x, y):
    return ((x[..., :, None, :] - y[..., None, :, :]) ** 2).sum(-1)


@program("nd", "md")
def nearest(x, y):
    d = squared_distances(x, y)
    return d.argmin(1), np.sqrt(d.min(1))


@program("nd", "md")
def nearest_by_product(x, y):
    return ((x * x).sum(1)[:, None] - 2 * (x @ y.T) + (y * y).sum(1)).min(1)


@program("nd", "md")
def distances(x, y):
    return np.linalg.norm(x[:, None] - y, axis=2)


@program("nd", "md")
def chamfer(x, y):
    d = np.abs(x[:, None] - y).sum(2)
    return d.min(1).mean() + d.min(0).mean()


@program("nd", "md")
def density(x, y):
    return np.exp(-0.5 * squared_distances(x, y) / 0.3).mean(1)


@program("nd", "md", "m")
def kernel_regression(x, y, values):
    weights = np.exp(-squared_distances(x, y))
    return weights @ values / weights.sum(1)


@program("nd", "md")
def mean_shift(x, y):
    weights = np.exp(-squared_distances(x, y))
    return weights @ y / weights.sum(1, keepdims=True)


@program("nd", "md")
def log_likelihood(x, y):
    return np.logaddexp.reduce(-squared_distances(x, y), axis=1).sum()


@program("nd", "md")
def responsibilities(x, y):
    z = -squared_distances(x, y)
    e = np.exp(z - z.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


@program("nd", "md")
def neighbour_counts(x, y):
    return (squared_distances(x, y) < x.shape[1] / 6).sum(1)


@program("nd", "dm")
def min_plus(a, b):
    return (a[:, :, None] + b).min(1)


@program("m3", "m")
def gravity(pos, mass):
    d = pos[None] - pos[:, None]
    return (d * (mass * ((d**2).sum(-1) + 0.01) ** -1.5)[:, :, None]).sum(1)


@program("m3", "m")
def gravity_by_coordinates(pos, mass):
    x, y, z = pos[:, 0:1], pos[:, 1:2], pos[:, 2:3]
    dx, dy, dz = x.T - x, y.T - y, z.T - z
    w = (dx**2 + dy**2 + dz**2 + 0.01) ** -1.5
    return np.stack([(dx * w) @ mass, (dy * w) @ mass, (dz * w) @ mass], 1)


@program("m3")
def lennard_jones(pos):
    d = pos[:, None] - pos
    d -= 2 * np.round(d / 2)
    r2 = (d * d).sum(-1) + 0.5
    np.fill_diagonal(r2, np.inf)
    s6 = np.where(r2 < 1.5, (1 / r2) ** 3, 0)
    return ((24 * (2 * s6 * s6 - s6) / r2)[..., None] * d).sum(1), 2 * (s6 * s6 - s6).sum()


@program("m3", "m3")
def biot_savart(pos, current):
    d = pos[:, None] - pos
    return (np.cross(current, d) / (np.linalg.norm(d, axis=-1, keepdims=True) + 0.1) ** 3).sum(1)


@program("2nd", "2md")
def batched_nearest(x, y):
    return squared_distances(x, y).argmin(-1)


@program("m3")
def closest_pair(pos):
    d = squared_distances(pos, pos)
    np.fill_diagonal(d, np.inf)
    return d.min(), d.argmin(0)


@program("nd", "md")
def hamming_nearest(x, y):
    x, y = (x * 200).astype(np.uint8), (y * 200).astype(np.uint8)
    return (x[:, None] > y).sum(2).argmin(1), (x[:, None] ^ y).sum(2).max(1)


@program("r33", "r3")
def rotations(matrices, vectors):
    return np.einsum("nij,nj->ni", matrices, vectors)


@program("5r6w")
def channel_statistics(x):
    return x.mean((0, 2, 3)), x.var((0, 2, 3))


@program("rw")
def row_moments(x):
    return x.mean(1), x.var(1), x.max(1)


@program("rw")
def column_extremes(x):
    return x.min(0), x.max(0), (x * x).sum(0)


@program("rw")
def standardised_columns(x):
    return (x - x.mean(0)) / x.std(0)


@program("rw")
def standardised_rows(x):
    return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)


@program("rw")
def softmax_rows(x):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


@program("rw")
def whole_extremes(x):
    return x.min(), x.max(), x.sum()


@program("rw", "rw")
def cosines(x, y):
    return (x * y).sum(1) / np.sqrt((x * x).sum(1) * (y * y).sum(1))


@program("r3")
def unit_vectors(x):
    return x / np.linalg.norm(x, axis=1, keepdims=True)


@program("w", "rw", "r")
def logistic_step(w, x, y):
    p = 1 / (1 + np.exp(-x @ (w / len(w))))
    return w - 0.1 * x.T @ (p - y) / len(y), -np.mean(y * np.log(p))


@program("dw", "rw")
def cosine_table(queries, rows):
    return queries @ (rows / np.linalg.norm(rows, axis=1, keepdims=True)).T


class RandomProgram:
    """Steps on arrays with named axes. All values are small integers, so any order is exact."""

    def __init__(self, rng, sizes, dtype):
        self.rng, self.sizes, self.dtype = rng, sizes, np.dtype(dtype)
        self.axes = [self._some_axes() for _ in range(rng.integers(2, 5))]
        self.inputs = [self._array(axes) for axes in self.axes]
        self.steps = []
        for _ in range(rng.integers(4, 12)):
            self._add(*(self._fold if rng.random() < 0.4 else self._other)())
        while len(self.axes[-1]) > 1 and rng.random() < 0.7:
            self._add(*self._fold(len(self.axes) - 1))
        read = {i for _, operands in self.steps for i in operands}
        made = range(len(self.inputs), len(self.axes))
        self.results = [i for i in made if i not in read or rng.random() < 0.1]

    def __call__(self, *values):
        values = list(values)
        for function, operands in self.steps:
            values.append(function(*[values[i] for i in operands]))
        return tuple(values[i] for i in self.results)

    def _some_axes(self):
        names = self.rng.permutation(list(self.sizes))
        return "".join(names[: self.rng.choice([1, 2, 2, 2, 3])])

    def _array(self, axes):
        array = self.rng.integers(-3, 4, [self.sizes[axis] for axis in axes]).astype(self.dtype)
        if self.dtype.kind == "f" and self.rng.random() < 0.15:
            array.flat[self.rng.integers(array.size)] = np.nan
        return array

    def _add(self, axes, function, *operands):
        self.axes.append(axes)
        self.steps.append((function, operands))

    def _pick(self):
        weights = np.array([bool(axes) * 1.6**i for i, axes in enumerate(self.axes)])
        return int(self.rng.choice(len(weights), p=weights / weights.sum()))

    def _fold(self, source=None):
        source = self._pick() if source is None else source
        own, dtype = self.axes[source], self.dtype
        name = str(self.rng.choice(["sum", "sum", "sum", "min", "max", "argmin", "argmax", "any"]))
        count = 1 if name.startswith("arg") or self.rng.random() < 0.8 else 2
        picked = tuple(int(axis) for axis in self.rng.permutation(len(own))[:count])
        axis = picked if len(picked) > 1 else picked[0]
        left = "".join(each for at, each in enumerate(own) if at not in picked)
        return left, lambda x: (getattr(x, name)(axis) % 11 - 5).astype(dtype), source

    def _other(self):
        rng, a, b, dtype = self.rng, self._pick(), self._pick(), self.dtype
        if rng.random() < 0.4:
            b = int(rng.integers(len(self.inputs)))
        first, second, kind = self.axes[a], self.axes[b], rng.random()
        shared = [axis for axis in first if axis in second]
        if kind < 0.1 and len(first) > 1:
            at = int(rng.integers(len(first)))
            key = (*[slice(None)] * at, int(rng.integers(min(self.sizes[first[at]], 5))))
            return first[:at] + first[at + 1 :], lambda x: x[key], a
        if kind < 0.2 and "c" not in first and self.sizes["c"] <= 4 and len(first) < 3:
            count = self.sizes["c"]
            return first + "c", lambda x: np.stack([x + n for n in range(count)], -1), a
        if kind < 0.5 and len(shared) == 1 and len(first) <= 2 and len(second) <= 2:
            left, right = first.replace(shared[0], ""), second.replace(shared[0], "")
            return (
                left + right,
                lambda x, y: (
                    _laid(x, first, left + shared[0]) @ _laid(y, second, shared[0] + right) % 7
                ),
                a,
                b,
            )
        both = "".join(dict.fromkeys(first + second))
        if len(both) > 3:
            return first, np.abs, a
        both = "".join(rng.permutation(list(both))) if rng.random() < 0.3 else both
        combine = _COMBINATIONS[rng.integers(len(_COMBINATIONS))]
        return (
            both,
            lambda x, y: combine(_laid(x, first, both), _laid(y, second, both)).astype(dtype),
            a,
            b,
        )


_COMBINATIONS = (
    np.add,
    np.subtract,
    np.maximum,
    np.less,
    lambda x, y: np.clip(x * y + x, -9, 9),
    lambda x, y: np.minimum((x - y) ** 2, 9),
    lambda x, y: np.where(x > y, x, -y),
)


def _laid(x, own, wanted):
    """With its axes in the wanted order, and of size 1 where it lacks one."""
    x = np.transpose(x, [own.index(axis) for axis in wanted if axis in own])
    return x[tuple(slice(None) if axis in own else None for axis in wanted)]
