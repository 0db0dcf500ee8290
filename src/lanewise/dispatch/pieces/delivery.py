"""Moves the results of a call that ran in pieces on a GPU to where its caller expects them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.dispatch.outputs import device_copy
from lanewise.dispatch.pieces.steps import on_host
from lanewise.runtime.gpu.arrays import DeviceArray, staged_layout


def delivered(result: Any, first: Any) -> Any:
    """In the kind of the call's `first` array if that lies on a device, and else NumPy's."""
    if type(first) is not DeviceArray:
        return on_host(result)
    if type(result) is DeviceArray and result.library is first.library:
        return result.value
    made = first.library.empty(first, staged_layout(result))
    store([result], [made])
    return made.value


def store(results: Sequence[Any], outs: Sequence[Any]) -> None:
    for result, out in zip(results, outs, strict=True):
        if type(out) is np.ndarray:
            out[...] = on_host(result)
        else:
            device_copy(result if type(result) is np.ndarray else result.value, out=out.value)
