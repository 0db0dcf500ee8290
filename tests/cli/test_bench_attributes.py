"""Attributes that are skipped, and mask words whose axes depend on the driver."""

import pytest

from lanewise.cli.bench.tensors import Tensors
from support.command import bench


@pytest.mark.parametrize(
    ("attribute", "reason"),
    [
        ("--attr-scales=dst:mx", "dst:mx"),
        ("--attr-scales=src:mx:e8m0:1x32+wei:per_oc", "src:mx"),
        ("--attr-scales=dst:dynamic_fp:f8_e4m3:1x16", "dst:dynamic_fp"),
        ("--attr-precomputed-reductions=src:per_tensor:s32:1x32", "precomputed reductions"),
    ],
)
def test_a_missing_attribute_skips_its_case_alone(attribute, reason):
    run = bench(f"--matmul {attribute} 4x32:32x32 --reset 4x32:32x32")
    assert (run.code, run.statuses) == (0, ["SKIPPED", "PASSED"])
    assert reason in run.lines[0].notes and attribute in run.reproducers[0]


@pytest.mark.parametrize(
    ("line", "shape"),
    [
        ("--matmul --attr-scales=wei:per_dim_1 2x3x5:2x5x7", (1, 1, 7)),
        ("--matmul --dt=u8:s8:s8 --attr-zero-points=dst:per_dim_1 2x3x5:2x5x7", (1, 1, 7)),
        ("--matmul --attr-post-ops=add:f32:per_dim_1 2x3x5:2x5x7", (1, 3, 1)),
        ("--lnorm --attr-post-ops=add:f32:per_oc 2x3x7", (1, 1, 7)),
        ("--lnorm --attr-scales=dst:per_oc 2x3x7", (1, 1, 7)),
        ("--lnorm --attr-post-ops=add:f32:2 2x3x7", (1, 3, 1)),
        ("--softmax --attr-post-ops=add:f32:per_oc 2x3x7", (1, 3, 1)),
    ],
)
def test_a_mask_word_means_benchdnn_s_axis(line, shape, monkeypatch):
    shapes, make = [], Tensors.input

    def noted(self, layout, values):
        shapes.append(layout.shape)
        return make(self, layout, values)

    monkeypatch.setattr(Tensors, "input", noted)
    assert bench(line).statuses == ["PASSED"]
    assert shapes[-1] == shape
