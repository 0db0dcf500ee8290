"""Models in a GGUF file."""

from __future__ import annotations

import struct
from itertools import pairwise
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

import lanewise as lw
from lanewise.llm.errors import ModelError, reading
from lanewise.llm.files import FLOATS, Config, RawTensor, check_architecture
from lanewise.llm.gguf_blocks import ENCODINGS
from lanewise.llm.text import Text

_FLOATS = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_EXPECTED = f"expected one of {', '.join([*_FLOATS, *ENCODINGS])}"
_ARRAY, _STRING = gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.STRING


class _Reader(gguf.GGUFReader):
    """It keeps each list in one array. With one for each item, a vocabulary takes seconds."""

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
        if offset + np.dtype(dtype).itemsize * int(count) > len(self.data):
            raise ValueError(f"it ends after {len(self.data):,} bytes, before its contents do")
        return np.frombuffer(self.data, dtype, int(count), offset)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if int(raw_type) != _ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        number, count = struct.unpack("<IQ", self._get(orig_offs, np.uint8, 12))
        kind, start = gguf.GGUFValueType(number), orig_offs + 12
        if kind == _STRING:
            items = self._get(start, np.uint8, _string_ends(self.data[start:].data, count)[-1])
        else:
            items = self._get(start, self.gguf_scalar_to_np[kind], count)
        return 12 + items.nbytes, [np.array(count), items], [1], [_ARRAY, kind]

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        names = {int(kind): kind.name for kind in gguf.GGMLQuantizationType}
        for field in fields:
            number = int(field.parts[4][0])
            if (kind := names.get(number, number)) not in (*_FLOATS, *ENCODINGS):
                raise lw.UnsupportedError(f"{field.name} has the tensor type {kind}; {_EXPECTED}")
        super()._build_tensors(start_offs, fields)


def _string_ends(data: Any, count: int) -> list[int]:
    """0, and where each string ends. A string is its length in 8 bytes, and then its bytes."""
    ends, end, length_at = [0], 0, struct.Struct("<Q").unpack_from
    try:
        for _ in range(count):
            end += 8 + length_at(data, end)[0]
            ends.append(end)
    except (struct.error, OverflowError):
        raise ValueError("it ends inside a list of strings") from None
    return ends


def _contents(field: gguf.ReaderField) -> Any:
    if field.types[0] != _ARRAY:
        return field.contents()
    count, items = field.parts[-2:]
    if field.types[1] != _STRING:
        return items.tolist()
    data = items.tobytes()
    ends = _string_ends(data, int(count))
    return [data[a + 8 : b].decode(errors="replace") for a, b in pairwise(ends)]


class GgufFile:
    """Nothing stays mapped, since mapped pages count as the process's memory."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            if (start := file.read(4)) != b"GGUF":
                raise ModelError(f"{path} starts with {start!r}; expected a GGUF file or a folder")
        reader = _Reader(path)
        self._fields = {
            name: field._replace(parts=[part.copy() for part in field.parts])
            for name, field in reader.fields.items()
        }
        self._architecture = self.get("general.architecture")
        check_architecture(self._architecture, path)
        if self.get("split.count", 1) > 1:
            raise lw.UnsupportedError(f"{path} is one of several parts; expected a whole model")
        self.config = self._config()
        self.shapes = {each.name: tuple(each.shape.tolist()[::-1]) for each in reader.tensors}
        self.weight_bytes = sum(each.n_bytes for each in reader.tensors)
        self._places = {
            each.name: (each.tensor_type.name, each.data_offset, each.n_bytes)
            for each in reader.tensors
        }

    def get(self, key: str, default: Any = None) -> Any:
        return _contents(self._fields[key]) if key in self._fields else default

    def _config(self) -> Config:
        prefix = f"{self._architecture}."
        keys = (key for key in self._fields if key.startswith(prefix))
        settings = {key.removeprefix(prefix): self.get(key) for key in keys}
        if settings.get("expert_count"):
            raise lw.UnsupportedError(f"{self._path} is a mixture of experts; expected one MLP")
        width, heads = settings["embedding_length"], settings["attention.head_count"]
        depth = settings.get("attention.key_length") or width // heads
        factor = settings.get("rope.scaling.factor") or settings.get("rope.scale_linear") or 1
        scaling = settings.get("rope.scaling.type", "linear")
        return Config(
            layers=settings["block_count"],
            width=width,
            inner=settings["feed_forward_length"],
            heads=heads,
            kv_heads=settings.get("attention.head_count_kv", heads),
            depth=depth,
            context=settings.get("context_length", 2048),
            eps=float(settings["attention.layer_norm_rms_epsilon"]),
            rope={
                "rope_theta": settings.get("rope.freq_base", 10_000),
                "rope_type": "default" if scaling == "none" else scaling,
                "factor": factor,
                "original_max_position_embeddings": settings.get(
                    "rope.scaling.original_context_length"
                ),
                "partial_rotary_factor": settings.get("rope.dimension_count", depth) / depth,
            },
        )

    def read(self, name: str) -> RawTensor:
        kind, offset, size = self._places[name]
        if kind == "BF16":
            import ml_dtypes  # noqa: F401  it names the type, and takes half a second
        rows: NDArray[Any] = np.fromfile(self._path, np.uint8, size, offset=offset)
        rows = rows.view(_FLOATS.get(kind, np.uint8)).reshape(*self.shapes[name][:-1], -1)
        if self._architecture == "llama" and name.split(".")[-2] in ("attn_q", "attn_k"):
            # These files pair neighbouring features for the rotation.
            pairs = rows.reshape(-1, self.config.depth // 2, 2, *rows.shape[1:])
            rows = pairs.swapaxes(1, 2).reshape(rows.shape)
        return RawTensor(FLOATS if kind in _FLOATS else kind, rows)

    def text(self) -> Text:
        from lanewise.llm.gguf_text import text_of

        with reading(self._path):
            return text_of(self.get)
