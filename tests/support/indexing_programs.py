"""Random programs of gathers, tables, channels and histograms. Their values are whole numbers or
quarters, so every order of a sum, and every multiply-add, gives NumPy's very bits."""

import numpy as np

from support.arrays import guarded, scrambled

ELEMENTS = [np.uint8, np.uint8, np.int8, np.uint16, np.int32, np.float32, np.float64, np.float16]
INDICES = [np.uint8, np.int8, np.int16, np.uint32, np.int32, np.int64, np.int64, np.uint64]
LENGTHS = [1, 2, 3, 7, 16, 17, 40, 65, 300, 1100]


def assigned(image, channel, plane):
    image = image.copy()
    image[..., channel] = plane
    return image


class Program:
    """`text` is an expression of the arrays a0, a1, ... in `arguments`."""

    def __init__(self, rng):
        self.rng, self.arguments = rng, []
        self.text = self.pick([self.tables, self.images, self.channels, self.counts])()
        names = ", ".join(f"a{n}" for n in range(len(self.arguments)))
        self.function = eval(f"lambda {names}: {self.text}", {"np": np, "assigned": assigned})

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def argument(self, array):
        is_plain = self.rng.random() < 0.6
        placed = guarded(array, self.rng.random() < 0.7) if is_plain else scrambled(array, self.rng)
        self.arguments.append(placed)
        return f"a{len(self.arguments) - 1}"

    def values(self, shape, dtype=None):
        return self.argument(self.rng.integers(0, 12, shape).astype(dtype or self.pick(ELEMENTS)))

    def index(self, shape, size, depth=2):
        """In range of an axis of that size, and often at one of its ends."""
        rng, dtype = self.rng, self.pick(INDICES)
        low, high = max(-size, np.iinfo(dtype).min), min(size - 1, np.iinfo(dtype).max)
        drawn = np.clip(rng.integers(low - 1, high + 2, shape), low, high)
        if rng.random() < 0.3:  # neighbouring lanes then read neighbouring elements
            drawn = np.sort(np.abs(drawn) % (high + 1), axis=None).reshape(shape)
        form = self.pick(["plain", "plain", "shifted", "float", "nested"] if depth else ["plain"])
        if form == "shifted":
            return f"({self.argument(drawn - 3)} + 3)"
        if form == "float":
            floats = self.argument((drawn / 4).astype(self.pick([np.float32, np.float64])))
            return f"({floats} * 4).astype({self.pick(['int', 'np.int32'])})"
        if form == "nested":
            inner = self.argument(rng.integers(low, high + 1, 9).astype(dtype))
            return f"{inner}[{self.index(shape, 9, depth - 1)}]"
        return self.argument(drawn.astype(dtype))

    def combined(self, terms):
        text = terms[0]
        for term in terms[1:]:
            text = self.pick(["({} + {})", "({} * 2 - {})", "np.maximum({}, {})"]).format(
                text, term
            )
        return text

    def finished(self, text, rank):
        axis = self.rng.integers(-1, rank) if rank else None
        endings = ["{}", "{}", "{}.T * 2", f"{{}}.max({axis})", f"{{}}.sum({axis}, np.float64)"]
        return self.pick([*endings, "({} > 5).sum()"]).format(text)

    def tables(self):
        shape = tuple(self.pick(LENGTHS[: 10 - 2 * n]) for n in range(self.rng.integers(3)))
        shape = shape[:: self.pick([1, -1])]
        size = self.pick([1, 2, 5, 16, 33, 128, 200, 256, 300, 70_000])
        row = self.pick([(), (), (), (2,), (3,), (4,), (9,)])
        table = self.values((size, *row))
        terms = [f"{table}[{self.index(shape, size)}]" for _ in range(self.rng.integers(1, 4))]
        terms += [self.values(shape + row)] * self.pick([0, 1])
        return self.finished(self.combined(terms), len(shape + row))

    def images(self):
        height, width = self.pick([1, 2, 9]), self.pick([1, 2, 50, 90])
        rows, columns, channels = self.pick([1, 5]), self.pick(LENGTHS[:8]), self.pick([1, 2, 3, 4])
        image = self.values((height, width, channels))
        image += self.pick(["", "", "[..., ::-1]", "[..., :3]"])

        def term():
            form = self.pick([0, 0, 1, 2, 3])
            if form == 3:
                y, x = self.index((rows, 1), height), self.index((rows, columns), width)
                return f"{image}[{y}, {x}]"
            y, x = self.index((rows,), height), self.index((columns,), width)
            if form == 2:
                return f"{image}[{self.index((4,), height)}][{self.index((rows,), 4)}][:, {x}]"
            return f"{image}[:, {x}][{y}]" if form else f"{image}[{y}][:, {x}]"

        return self.finished(self.combined([term() for _ in range(self.rng.integers(1, 3))]), 3)

    def channels(self):
        shape = self.pick([(1, 1), (3, 5), (2, 70), (40, 33), (1, 1100), (1030, 2)])
        count, dtype = self.pick([2, 3, 3, 4]), self.pick(ELEMENTS)

        def pixels():
            forms = {
                "{}": (*shape, count),
                "{}[..., ::-1]": (*shape, count),
                "{}[:, ::-1]": (*shape, count),
                "{}[:, ::2]": (shape[0], 2 * shape[1] - 1, count),
                "{}[..., 1:]": (*shape, count + 1),
                "{}.transpose(1, 2, 0)": (count, *shape),
            }
            if self.rng.random() < 0.25:
                parts = [self.pick(["{}", "({} + 1)"]).format(plane()) for _ in range(count)]
                return f"np.stack([{', '.join(parts)}], -1)"
            if self.rng.random() < 0.2:
                text = self.values((*shape, count), dtype)
                for channel in self.rng.permutation(count)[: self.rng.integers(1, count + 1)]:
                    text = f"assigned({text}, {channel}, {plane()})"
                return text
            if self.rng.random() < 0.15:
                return f"np.dstack([{self.values((*shape, count - 1), dtype)} * 2, {plane()}])"
            form = self.pick(list(forms))
            return form.format(self.values(forms[form], dtype))

        def plane():
            if self.rng.random() < 0.3:
                return f"{self.values(20, dtype)}[{self.index(shape, 20, 0)}]"
            return self.pick(
                [self.values(shape, dtype), f"{self.values((*shape, 3), dtype)}[..., 1]"]
            )

        terms = [pixels() for _ in range(self.rng.integers(1, 3))]
        terms += [f"({plane()}[..., None] / 4)"] * self.pick([0, 1])
        terms += [self.values(count)] * self.pick([0, 1])
        planar = "np.ascontiguousarray({}.transpose(2, 0, 1))"
        endings = ["{}.copy()", "{}.astype(np.float64)", "{}.max(-1)", "{}.sum(-1, float)", planar]
        endings += ["(lambda x: x - x.min(-1, keepdims=True))({})", "({} > 5).any(-1).sum()"]
        return self.pick(endings).format(self.combined(terms))

    def counts(self):
        shape = self.pick([(1,), (15,), (1025,), (7, 33), (90, 100), (300, 257)])
        dtype, bins = self.pick(INDICES[:-1]), self.pick([1, 3, 100, 256, 700, 70_000])
        drawn = self.rng.integers(0, min(bins, np.iinfo(dtype).max + 1), shape).astype(dtype)
        x = self.pick(["{}", "{}", "({} >> 1)", "{}.T"]).format(self.argument(drawn))
        if self.rng.random() < 0.3:
            return f"np.histogram({x}, {self.pick([1, 7, 64])}, (1, 90))[0]"
        weights = self.pick(["None", "None", f"{self.values(drawn.size)} / 4"])
        return f"np.bincount({x}.ravel(), {weights}, {self.pick([bins, 256])})"
