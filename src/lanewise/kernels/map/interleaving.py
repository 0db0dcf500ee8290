"""Outputs whose elements alternate in memory, as the parts of complex numbers or channels do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from lanewise.runtime.memory.views import View

# For each run of memory that is stored to, the positions of its outputs, by their address.
Bundles = tuple[tuple[int, ...], ...]
_MOST_BUNDLED = 4


def bundles_of(outputs: Sequence[View]) -> Bundles:
    """Those that fill their rows together are one bundle, which whole vectors are stored to.
    It is empty if there are none such."""
    bundles = [bundle for first in outputs if (bundle := _led_by(first, outputs))]
    bundled = [position for bundle in bundles for position in bundle]
    if not bundles or len(set(bundled)) < len(bundled):
        return ()
    return (*bundles, *[(i,) for i in range(len(outputs)) if i not in bundled])


def _led_by(first: View, outputs: Sequence[View]) -> tuple[int, ...]:
    size, bundle = first.dtype.itemsize, []
    peers = {i: view for i, view in enumerate(outputs) if view.buffer == first.buffer}
    for count in range(1, min(len(peers), _MOST_BUNDLED) + 1):
        wanted = replace(first, offset=first.offset + (count - 1) * size)
        bundle += [i for i, view in peers.items() if view == wanted][:1]
        if len(bundle) == count > 1 and first.strides[-1] == count * size:
            return tuple(bundle)
    return ()
