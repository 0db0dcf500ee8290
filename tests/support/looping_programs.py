"""Random NumPy programs with Python loops. They compute with integers, so results are exact."""

import numpy as np

SIZE = 24
MATRICES, VECTORS, SCALARS = "ABC", "uvw", "st"


def random_inputs(rng):
    shapes = [(SIZE, SIZE)] * 3 + [(SIZE,)] * 3
    return [rng.integers(-9, 10, shape) for shape in shapes]


class Writer:
    """Counters stay within 1 and SIZE - 2, so that their neighbours are indices too."""

    def __init__(self, rng):
        self.rng, self.counters = rng, []

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def index(self):
        i, j = self.pick(self.counters), self.pick(self.counters)
        odd = [f"{i} * {i} % {SIZE}", f"({i} + {j}) // 2", f"-{i}", f"{i} % 3", "5"]
        return self.pick([i, i, f"{i} - 1", f"{i} + 1", self.pick(odd)])

    def part(self, length):
        """A slice with as many positions as the text `length` says."""
        if not length.isdigit():
            return self.pick([f":{length}", f"1:{length} + 1", f"-{length}:", f"{length}:0:-1"])
        n = int(length)
        step = self.pick([s for s in (1, 1, 1, -1, 2, -2) if abs(s) * n <= SIZE])
        room = SIZE - abs(step) * (n - 1)
        start = self.pick([f"{self.rng.integers(room)}", f"({self.index()}) % {room}"])
        return f"span({start}, {n}, {step})"

    def place(self, shape):
        matrix, vector = self.pick(MATRICES), self.pick(VECTORS)
        if len(shape) == 2:
            whole = [matrix] * 4 * (shape == (str(SIZE),) * 2)
            rows, columns = map(self.part, shape)
            nested = f"{matrix}[{rows}][:, {columns}]"
            return self.pick(
                [*whole, f"{matrix}[{rows}, {columns}]", nested, f"{matrix}.T[{rows}, {columns}]"]
            )
        i, last = self.index(), self.part(shape[0]) if shape else self.index()
        return self.pick(
            [
                *[f"{vector}[{last}]"] * 3,
                *[f"{matrix}[{i}, {last}]"] * 2,
                f"{matrix}[{last}, {i}]",
                f"{matrix}[{i}][{last}]",
                f"{matrix}[::-1].T[{i}][{last}]",
                f"{matrix}[{i}].reshape(2, -1).reshape(-1)[{last}]",
            ]
        )

    def value(self, shape, depth=2):
        kind = self.rng.integers(10 if depth else 5)
        if kind < 4:
            return self.place(shape)
        if kind == 4:
            i = self.pick(self.counters)
            return f"({self.place(shape)} + {self.pick([*SCALARS, i, f'{i} * {i} % 7'])})"
        if kind == 5 and len(shape) < 2:
            longer = self.value((*shape, self.length()), depth - 1)
            return f"{longer}.{self.pick(['sum', 'max'])}(-1)"
        smaller = shape[self.rng.integers(len(shape) + 1) :] if kind == 6 else shape
        operator = self.pick("+-*^")
        return f"({self.value(shape, depth - 1)} {operator} {self.value(smaller, depth - 1)})"

    def length(self):
        return self.pick(["3", "9", str(SIZE - 2), str(SIZE), self.pick(self.counters)])

    def statement(self):
        kind, i = self.rng.integers(20), self.pick(self.counters)
        shape = tuple(self.length() for _ in range(self.pick([0, 1, 1, 2])))
        if kind < 10:
            place = self.place(shape)
            place += "[...]" * (place in MATRICES)
            # Without the copy, NumPy's own result may depend on the order in which it assigns.
            return f"{place} {self.pick(['=', '=', '+=', '-='])} {self.value(shape)}.copy()"
        if kind < 12:
            return f"{self.pick(SCALARS)} = {self.pick(SCALARS)} + {self.value(())}"
        if kind == 12:
            names = self.rng.permutation(list(self.pick([MATRICES, VECTORS, SCALARS])))
            names = list(names[: self.rng.integers(2, 4)])
            return f"{', '.join(names)} = {', '.join(names[1:] + names[:1])}"
        if kind == 13:
            names, rank = self.pick([(MATRICES, 2), (VECTORS, 1)])
            return f"{self.pick(names)} = {self.value((str(SIZE),) * rank)}.copy()"
        if kind == 14:
            return f"rows.append({self.value(('9',), self.rng.integers(2))}.copy())"
        if kind == 15:
            return f"{self.place(('9',))} += rows[{self.pick([-1, -2, 0, f'{i} % len(rows)'])}]"
        if kind == 16:
            first, second = self.place(("9",)), self.place(("9",))
            return f"old = {first}.copy(); {first} = {second}.copy(); {second} = old"
        if kind == 17:
            return f"{self.place(('3',))} = {self.pick(VECTORS)}[{self.place(('3',))} % {SIZE}]"
        test = self.pick([f"{i} == 11", f"{i} % 2", f"{i} % 5 == 0", f"{i} > 13"])
        inner = self.statement()
        return inner if inner.startswith("if") else f"if {test}: {inner}"

    def loop(self):
        bounds = [f"1, {SIZE - 1}"] * 3 + [f"{SIZE - 2}, 0, -1", "1, 8", f"2, {SIZE - 1}, 2"]
        bounds += [f"1, {i} + 1" for i in self.counters] * 2
        self.counters.append("ijk"[len(self.counters)])
        lines = [f"for {self.counters[-1]} in range({self.pick(bounds)}):"]
        for _ in range(self.rng.integers(1, 4)):
            nests = len(self.counters) < 2 and self.rng.random() < 0.25
            lines += [f"    {line}" for line in (self.loop() if nests else [self.statement()])]
        self.counters.pop()
        return lines


def span(start, length, step):
    last = start + abs(step) * (length - 1)
    return (
        slice(start, last + 1, step)
        if step > 0
        else slice(last, start - 1 if start else None, step)
    )


def random_program(rng):
    """Its source, and the function, which writes to some of its arguments."""
    writer = Writer(rng)
    lines = [f"{name} = {name} + 1" for name in MATRICES + VECTORS if rng.random() < 0.5]
    lines += ["s, t, rows = u[0], v[0], [w[:9] * 2, w[1:10] * 3]"]
    lines += [line for _ in range(rng.integers(1, 3)) for line in writer.loop()]
    kept = [f"{name} + 0" for name in MATRICES + VECTORS + SCALARS if rng.random() < 0.7]
    joined = writer.pick(["np.stack(rows)", "np.stack(rows[::-1], 1)", "np.concatenate(rows[::3])"])
    lines += [f"return {', '.join([*kept, joined])},"]
    source = "\n    ".join(["def program(A, B, C, u, v, w):", *lines])
    names = {"np": np, "span": span}
    exec(source, names)
    return source, names["program"]
