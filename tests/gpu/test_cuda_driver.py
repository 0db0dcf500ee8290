"""Our use of cuda-bindings and DLPack, on a stand-in for NVIDIA's library."""

import gc
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from support import tools
from support.systems import linux_only


@linux_only
def test_the_driver_is_called_as_its_interface_says(tmp_path):
    if importlib.util.find_spec("cuda") is None:
        tools.missing("cuda-bindings")
    tools.program("cc")
    path = os.pathsep.join([str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": path, "LANEWISE_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, __file__, str(tmp_path / "libcuda.so.1")]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def exercise(library_path):
    from support.stand_in_libcuda import DeviceProducer, StandIn

    driver = StandIn(library_path)
    x = np.arange(-32, 32, dtype=np.float16).reshape(8, 8) / 8
    with lw.options(target="cuda"):
        weights = lw.constant(x.T)
        primitive = lw.matmul.prepare(x, weights, post=lambda z: z * 0.5)
        assert primitive.impl.endswith(":cuda+sm_90")
        np.testing.assert_array_equal(primitive.run(), x @ x.T / 2)
        assert len(driver.live) == 1, "only the constant stays"
        with pytest.raises(lw.Error, match="OUT_OF_MEMORY") as caught:
            lw.relu(np.broadcast_to(x[0], (1 << 27, 8)))
        assert isinstance(caught.value, MemoryError)
    del primitive, weights, caught
    gc.collect()
    assert not driver.live

    source, out = DeviceProducer(driver, x.T), DeviceProducer(driver, np.zeros_like(x))
    assert lw.relu(source, out=out) is out
    np.testing.assert_array_equal(out.array, np.maximum(x.T, 0))
    np.testing.assert_array_equal(np.asarray(lw.constant(source)), x.T)
    with pytest.raises(lw.UnsupportedError, match="expected out="):
        lw.relu(source)
    assert driver.contexts == 0


if __name__ == "__main__":
    exercise(sys.argv[1])
