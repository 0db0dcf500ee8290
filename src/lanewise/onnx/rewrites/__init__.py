"""Changes to a model's graph that are made once, when it is loaded.

Those that edit weights are not patterns on the traced graph: a model is traced again for each set
of shapes, and would have to keep its original weights for that, beside the edited ones.
"""

from __future__ import annotations

from lanewise.onnx.rewrites.batch_norm import fold_batch_norms
from lanewise.onnx.rewrites.block_weights import keep_blocks, pack_blocks
from lanewise.onnx.rewrites.byte_tables import tabulate
from lanewise.onnx.rewrites.early_patterns import apply_patterns
from lanewise.onnx.rewrites.editor import Editor
from lanewise.onnx.rewrites.folding import fold_constants
from lanewise.onnx.rewrites.integer_products import use_integer_products
from lanewise.onnx.rewrites.phases import keep_phases
from lanewise.onnx.rewrites.projections import merge_projections
from lanewise.onnx.rewrites.requantization import keep_bytes, quantize_before_joins
from lanewise.onnx.rewrites.wide_activations import widen_activations
from lanewise.onnx.structure import OnnxGraph


def simplify(graph: OnnxGraph) -> None:
    editor = Editor(graph)
    for rewrite in (use_integer_products, keep_blocks):  # before folding makes floats of weights
        rewrite(editor)
        editor.commit()
    fold_constants(graph)
    editor = Editor(graph)
    for rewrite in (
        widen_activations,
        fold_batch_norms,
        keep_phases,
        quantize_before_joins,
        keep_bytes,
        tabulate,
        apply_patterns,
        merge_projections,
        pack_blocks,
    ):
        rewrite(editor)
        editor.commit()
