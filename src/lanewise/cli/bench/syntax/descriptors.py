"""The descriptors of convolution and pooling: `g2mb1_ic32oc64_ih14kh3sh2ph1`."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from lanewise.cli.bench.syntax.errors import InputError
from lanewise.cli.bench.syntax.keyed import parse_pairs, required
from lanewise.cli.bench.syntax.problems import Shape, split_label

_DEFAULT_BATCH = 2
_AXIS_NAMES = "dhw"
_AXIS_FIELDS = "iokspd"  # in the order of the fields of SpatialEntry
_POOL_KEYS = ("mb", "ic", *(field + name for field in _AXIS_FIELDS for name in _AXIS_NAMES))
_CONV_KEYS = ("g", "oc", *_POOL_KEYS)


class SpatialEntry(NamedTuple):
    """One spatial axis. `gaps` is benchdnn's dilation: 0 is dense."""

    input: int
    output: int
    kernel: int
    stride: int
    before: int
    gaps: int

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * (self.gaps + 1) + 1

    @property
    def after(self) -> int:
        return (self.output - 1) * self.stride + self.extent - self.input - self.before

    def transposed(self) -> Self:
        return self._replace(input=self.output, output=self.input)


@dataclass(frozen=True)
class Descriptor:
    batch: int
    in_channels: int
    out_channels: int
    axes: tuple[SpatialEntry, ...]
    groups: int = 1
    has_groups: bool = False
    is_pool: bool = False
    label: str = ""

    @property
    def source_shape(self) -> Shape:
        return (self.batch, self.in_channels, *(axis.input for axis in self.axes))

    @property
    def result_shape(self) -> Shape:
        return (self.batch, self.out_channels, *(axis.output for axis in self.axes))

    @property
    def kernel(self) -> Shape:
        return tuple(axis.kernel for axis in self.axes)

    def with_batch(self, batch: int) -> Self:
        return replace(self, batch=batch)

    def transposed(self) -> Self:
        """Of a deconvolution: the convolution whose gradient it is."""
        axes = tuple(axis.transposed() for axis in self.axes)
        return replace(
            self, in_channels=self.out_channels, out_channels=self.in_channels, axes=axes
        )

    def show(self, canonical: bool = False) -> str:
        shown = dict(zip(_AXIS_NAMES[-len(self.axes) :], self.axes, strict=True))
        if not canonical and len(set(self.axes)) == 1:
            shown = dict([next(iter(shown.items()))])

        def spatial(field: str, default: int | None = None) -> str:
            sizes = {name: axis[_AXIS_FIELDS.index(field)] for name, axis in shown.items()}
            if not canonical and all(size == default for size in sizes.values()):
                return ""
            # A negative padding cannot be written; left out, it is deduced again.
            return "".join(f"{field}{name}{size}" for name, size in sizes.items() if size >= 0)

        parts = [
            f"g{self.groups}" if self.has_groups else "",
            f"mb{self.batch}" if canonical or self.batch != _DEFAULT_BATCH else "",
            f"ic{self.in_channels}{spatial('i')}",
            "" if self.is_pool else f"oc{self.out_channels}",
            spatial("o") + spatial("k") + spatial("s", 1) + spatial("p") + spatial("d", 0),
            f"n{self.label}" if self.label else "",
        ]
        return "".join(parts)


def parse_conv_problem(text: str, is_transposed: bool = False) -> Descriptor:
    sizes, label = split_label(text)
    pairs = parse_pairs(sizes, dict.fromkeys(_CONV_KEYS))
    return Descriptor(
        batch=pairs.get("mb", _DEFAULT_BATCH),
        in_channels=required(pairs, "ic"),
        out_channels=required(pairs, "oc"),
        axes=_parse_axes(pairs, is_transposed),
        groups=required(pairs, "g") if "g" in pairs else 1,
        has_groups="g" in pairs,
        label=label,
    )


def parse_pool_problem(text: str) -> Descriptor:
    sizes, label = split_label(text)
    pairs = parse_pairs(sizes, dict.fromkeys(_POOL_KEYS))
    channels = required(pairs, "ic")
    batch = pairs.get("mb", _DEFAULT_BATCH)
    return Descriptor(batch, channels, channels, _parse_axes(pairs), is_pool=True, label=label)


def _parse_axes(pairs: dict[str, int], is_transposed: bool = False) -> tuple[SpatialEntry, ...]:
    present = "".join(name for name in _AXIS_NAMES if _is_present(pairs, name))
    if present in ("", "dh", "dw"):
        given = " and ".join(present) or "none"
        raise InputError(f"the spatial axes are {given}; expected w, h, h and w, d, or all three")
    axes = tuple(_complete_axis(pairs, name, is_transposed) for name in present)
    return axes * {"h": 2, "d": 3}.get(present, 1)


def _is_present(pairs: dict[str, int], name: str) -> bool:
    return any(pairs.get(field + name) for field in "iokpd") or pairs.get("s" + name, 1) != 1


def _complete_axis(pairs: dict[str, int], name: str, is_transposed: bool) -> SpatialEntry:
    axis = SpatialEntry(
        input=required(pairs, "i" + name),
        output=pairs.get("o" + name, 0),
        kernel=required(pairs, "k" + name),
        stride=required(pairs, "s" + name) if "s" + name in pairs else 1,
        before=pairs.get("p" + name, 0),
        gaps=pairs.get("d" + name, 0),
    )
    if not axis.output:
        output = _truncated_quotient(axis.input - axis.extent + 2 * axis.before, axis.stride) + 1
        if is_transposed:
            output = (axis.input - 1) * axis.stride + axis.extent - 2 * axis.before
        if output < 1:
            raise InputError(f"o{name} comes to {output}; expected a kernel that fits the input")
        return axis._replace(output=output)
    if "p" + name not in pairs:
        both_ends = (axis.transposed() if is_transposed else axis).after
        return axis._replace(before=_truncated_quotient(both_ends, 2))
    return axis


def _truncated_quotient(dividend: int, divisor: int) -> int:
    return dividend // divisor if dividend >= 0 else -(-dividend // divisor)
