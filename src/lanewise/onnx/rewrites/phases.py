"""The phase of a real bin of a Fourier transform.

PyTorch exports `atan2(y, x)` with a test of `y > 0`, which gives -pi where it gives pi itself: for
y = 0 and a negative x. Our transforms make y exactly 0 in the first and the last bin, so every such
phase would be one that the network has never seen. Other runtimes have rounding noise there, of
either sign, so taking 0 as positive stays within that noise.
"""

from __future__ import annotations

from lanewise.onnx.rewrites.editor import Editor
from lanewise.onnx.size_arrays import MOVING
from lanewise.onnx.structure import OnnxNode


def keep_phases(editor: Editor) -> None:
    for atan in editor.nodes("Atan"):
        quotient = editor.producer(atan.inputs[0], "Div")
        if quotient is None or not _is_transformed(editor, quotient.inputs[0]):
            continue
        for test in editor.readers(quotient.inputs[0]):
            bound = editor.constant(test.input(1))
            if test.operator != "Greater" or bound is None or bound.any():
                continue
            where = editor.sole_reader(test.outputs[0])
            turned = where and editor.producer(where.input(1), "Add")
            if where and where.operator == "Where" and turned and atan.outputs[0] in turned.inputs:
                editor.replace(test, OnnxNode("GreaterOrEqual", test.inputs, test.outputs))


def _is_transformed(editor: Editor, name: str) -> bool:
    while (node := editor.producer(name, *MOVING)) is not None:
        name = node.inputs[0]
    return editor.producer(name, "STFT", "DFT") is not None
