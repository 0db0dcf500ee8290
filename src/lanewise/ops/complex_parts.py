"""NumPy's functions that ask for the parts of a number, be it complex or real."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.ops.numpy_names import numpy_name, numpy_names
from lanewise.ops.tensor import Tensor


@numpy_name("angle")
def _angle(z: Any, deg: bool = False) -> Any:
    angle = np.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return angle * (180 / math.pi) if deg else angle


def _is_complex(x: Tensor) -> bool:
    return x.dtype.kind == "c"


numpy_names(
    {
        "real": lambda val: val.real,
        "imag": lambda val: val.imag,
        "iscomplex": lambda x: x.imag != 0,
        "isreal": lambda x: x.imag == 0,
        "iscomplexobj": _is_complex,
        "isrealobj": lambda x: not _is_complex(x),
    }
)
