"""The scales and zero points of a case."""

from collections.abc import Callable, Mapping

import numpy as np

from lanewise.cli.bench.layouts import dense_layout, masked_shape, numpy_type
from lanewise.cli.bench.outcome import invalid_arguments, not_supported
from lanewise.cli.bench.reference.sampling import Array, ScaledArray
from lanewise.cli.bench.stages import EpilogueStage
from lanewise.cli.bench.syntax.attributes import Quantization
from lanewise.cli.bench.syntax.cases import Case
from lanewise.cli.bench.syntax.problems import Shape, show_shape
from lanewise.cli.bench.tensors import Tensors, drawn_from, integers

# For an argument's name, the mask words to which its driver gives other bits than the usual.
MaskWords = Callable[[str], Mapping[str, int]]


def refuse_quantization(case: Case, but_for: tuple[str, ...] = ()) -> None:
    for entry in (*case.option("attr-scales"), *case.option("attr-zero-points")):
        if entry.argument not in but_for:
            raise not_supported(f"scales or zero points of {entry.argument} in --{case.driver}")


class Quantizer:
    """Makes up values that are exact in every type, and holds them in f32 and s32."""

    def __init__(
        self,
        case: Case,
        tensors: Tensors,
        arguments: tuple[str, ...],
        mask_words: MaskWords = lambda argument: {},
    ) -> None:
        refuse_quantization(case, but_for=arguments)
        self._tensors = tensors
        self._mask_words = mask_words
        self._scales = {entry.argument: entry for entry in case.option("attr-scales")}
        self._zero_points = {entry.argument: entry for entry in case.option("attr-zero-points")}

    def scale(self, argument: str, shape: Shape) -> Array | float:
        entry = self._scales.get(argument)
        if entry is None or entry.mask.bits == 0:
            return float(np.float32(entry.value)) if entry else 1.0
        return self._array(entry, shape, is_scale=True)

    def zero_point(self, argument: str, shape: Shape) -> Array | int:
        entry = self._zero_points.get(argument)
        if entry is None or entry.mask.bits == 0:
            return int(entry.value) if entry else 0
        return self._array(entry, shape, is_scale=False)

    def operand(self, argument: str, values: Array) -> ScaledArray:
        shape = values.shape
        return ScaledArray(values, self.scale(argument, shape), self.zero_point(argument, shape))

    def has(self, argument: str) -> bool:
        return argument in self._scales or argument in self._zero_points

    def has_zero_point(self, argument: str) -> bool:
        return argument in self._zero_points

    def result_stages(self, shape: Shape) -> list[EpilogueStage]:
        """The output's scale and zero point, which come after the post-ops."""
        stages = []
        if "dst" in self._scales:
            stages.append(EpilogueStage("div", (self.scale("dst", shape),)))
        if "dst" in self._zero_points:
            offset = self.zero_point("dst", shape)
            stages.append(
                EpilogueStage("add", (float(offset) if isinstance(offset, int) else offset,))
            )
        return stages

    def _array(self, entry: Quantization, shape: Shape, is_scale: bool) -> Array:
        bits = self._mask_words(entry.argument).get(entry.mask.word, entry.mask.bits)
        described = f"{entry.argument} is {show_shape(shape)}"
        if bits >= 1 << len(shape):
            raise invalid_arguments(f"{described}, which the mask {bits} does not fit")
        full = masked_shape(shape, bits)
        blocks = (1,) * (len(shape) - len(entry.groups)) + entry.groups[-len(shape) :]
        if any(size != 1 and size % block for size, block in zip(full, blocks, strict=True)):
            raise invalid_arguments(f"{described}, which groups of {show_shape(blocks)} do not fit")
        coarse = tuple(-(-size // block) for size, block in zip(full, blocks, strict=True))
        dtype = numpy_type("f32" if is_scale else "s32")
        values = drawn_from(1 / 16, 1 / 8, 1 / 4) if is_scale else integers(-2, 2)
        array = self._tensors.input(dense_layout(coarse, dtype), values)
        # Lanewise takes scales that broadcast: a group's value is repeated, unless it is alone.
        for axis, block in enumerate(blocks):
            if block > 1 and coarse[axis] > 1:
                self._tensors.require_room(dense_layout(full, dtype))
                array = np.repeat(array, block, axis)
        return array
