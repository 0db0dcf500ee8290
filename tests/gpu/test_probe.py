import json
import subprocess
import sys
import warnings

import numpy as np
import pytest

import lanewise as lw
from lanewise.base.errors import FallbackWarning
from lanewise.cli.main import main
from lanewise.runtime.cache import disk_cache
from lanewise.runtime.gpu import probe, trust
from lanewise.runtime.gpu.device import DriverError
from lanewise.targets.gpu import gpu_target
from support import gpu_tools, tools
from support.gpu_interpreter import InterpretedDevice

X = np.array([-1, 2], np.float32)
FIRST_SCALAR = 2  # among the values of a launch, after the verdicts' buffer and offset


@pytest.fixture
def unproven(monkeypatch, tmp_path):
    """No verdict is known, and the disk cache is empty."""
    monkeypatch.setattr(trust, "_verdicts", {})
    monkeypatch.setattr(trust, "_warned", set())
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))


def corrupt(monkeypatch, device, change=lambda values: None, shape=None):
    launch = device.launch

    def corrupted(function, values, groups, own_shape, stream):
        values = list(values)
        change(values)
        launch(function, values, groups, shape or own_shape, stream)

    monkeypatch.setitem(vars(device), "launch", corrupted)


def test_a_sound_driver_passes(gpu):
    verdict = probe.probe(gpu.device)
    assert verdict == (None, None, "cubin" if gpu.is_nvidias else "other")


def test_each_corrupted_argument_is_named(gpu, monkeypatch):
    device, last = gpu.device, FIRST_SCALAR + len(probe.SCALARS) + 1
    kernel = probe.probe_kernel(device)
    with device.active():
        built = device.build(kernel)
    monkeypatch.setitem(vars(device), "build", lambda kernel: built)
    cases = [
        (position, 1 << type.bits - 1, f"the {name} arrived wrong")
        for position, (name, type, _) in enumerate(probe.SCALARS, FIRST_SCALAR)
    ]
    cases.append((last, 4, "the word behind the pointer arrived wrong"))
    cases.append((1, 32, "the verdicts of 8 of 8 threads never arrived"))
    for position, flip, cause in cases:

        def change(values, position=position, flip=flip):
            values[position] ^= flip

        with monkeypatch.context() as patch:
            corrupt(patch, device, change)
            assert probe.probe(device).failure == cause
    for shape, axes in [((2, 2, 1), "x"), ((4, 1, 1), "y"), ((4, 1, 2), "yz")]:
        with monkeypatch.context() as patch:
            corrupt(patch, device, shape=shape)
            names = " and the ".join(f"work-group's size along {axis}" for axis in axes)
            assert probe.probe(device).failure == f"the {names} arrived wrong"


def test_a_device_that_fails_is_not_used(unproven, use_device, monkeypatch):
    device = use_device(InterpretedDevice("sm_80"))
    corrupt(monkeypatch, device, lambda values: values.__setitem__(FIRST_SCALAR + 1, 0))
    for _ in range(2):
        with pytest.raises(lw.UnsupportedError, match="first 64-bit scalar arrived wrong"):
            lw.relu(X)
    assert [kernel.name for kernel in device.launched] == ["probe"]


def test_the_verdict_is_kept_per_device_and_driver(unproven, use_device):
    def probes(driver):
        trust._verdicts.clear()  # as in a new process
        device = use_device(InterpretedDevice("sm_80"))
        device.driver = driver
        assert lw.relu(X).tolist() == [0, 2]
        return sum(kernel.name == "probe" for kernel in device.launched)

    assert [probes("1.0"), probes("1.0"), probes("1.1")] == [2, 0, 2]


class Counting(InterpretedDevice):
    builds = 0

    def build(self, kernel):
        self.builds += kernel.name != "probe"
        return InterpretedDevice.load(self, kernel, b""), b"native binary"


class BadAtReloading(Counting):
    def load(self, kernel, binary):
        raise DriverError("invalid binary")


@pytest.mark.parametrize(("kind", "builds"), [(Counting, [1, 0]), (BadAtReloading, [1, 1])])
def test_native_binaries_are_cached_only_if_they_pass(unproven, use_device, kind, builds):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for expected in builds:
            device = use_device(kind("sm_80"))
            assert lw.relu(X).tolist() == [0, 2]
            assert device.builds == expected
    messages = [str(warning.message) for warning in caught]
    assert len(messages) == (kind is BadAtReloading)
    assert all("reloading the native binary failed: invalid binary" in text for text in messages)
    contents = [open(entry.path, "rb").read() for entry in disk_cache.entries()]  # noqa: SIM115
    assert any(data.endswith(b"native binary") for data in contents) == (kind is Counting)


def test_an_unknown_architecture_gets_the_portable_schedule(unproven, use_device):
    device = use_device(InterpretedDevice("sm_80"))
    device.architecture, device.is_known = "sm_170", False
    device.target = gpu_target("cuda+portable")
    a = np.ones((8, 8), np.float16)
    with pytest.warns(FallbackWarning, match="unknown architecture sm_170"):
        primitive = lw.matmul.prepare(a, a)
    assert primitive.impl == "tiled:cuda+portable"
    assert (primitive.run() == 8).all()


def test_info_gives_the_verdict_and_the_native_format(opencl, capsys):
    assert main(["info", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert "probe passed from SPIR-V; native format other, passed" in facts["opencl"]


def test_the_bench_command_runs_on_the_gpu(opencl, capsys):
    assert main(["bench", "-v5", "--engine=gpu", "--matmul", "9x20:20x33"]) == 0
    said = capsys.readouterr().out
    assert "PASSED" in said and ("tiled:opencl" in said or "tiled:cuda" in said)


def attempt(environment, prelude=""):
    """What a new process says when it tries each engine, and then the CPU."""
    script = f"""{prelude}
import numpy as np, lanewise as lw
from lanewise.runtime.gpu.report import describe_gpus
x = np.array([-1, 2], np.float32)
for target in ("opencl", "cuda"):
    try:
        with lw.options(target=target):
            lw.relu(x)
    except lw.UnsupportedError as error:
        print("error:", error)
print(*(f"info: {{line}}" for line in describe_gpus().values()), sep="\\n")
assert lw.relu(x).tolist() == [0, 2]
"""
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_real_driver_without_spirv_fails_the_probe(opencl, tmp_path):
    library = gpu_tools.DEBIAN_LIBRARIES / "libpocl.so.2"
    if not library.exists():
        tools.missing("Debian's pocl")
    (tmp_path / "pocl.icd").write_text(str(library))
    said = attempt(gpu_tools.debian_environment() | {"OCL_ICD_VENDORS": str(tmp_path)})
    cause = "building SPIR-V failed: the driver takes no SPIR-V"
    assert f"failed the probe: {cause}" in said and f"not used, probe failed: {cause}" in said


def test_without_a_driver_the_error_says_what_to_install(opencl, tmp_path):
    hidden = {"OCL_ICD_VENDORS": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    said = attempt(gpu_tools.debian_environment() | hidden)
    assert "install an OpenCL driver that takes SPIR-V" in said
    assert "install NVIDIA's driver" in said or "lanewise[cuda]" in said


def test_without_the_extras_the_error_says_what_to_install():
    said = attempt(None, "import sys; sys.modules.update(pyopencl=None, cuda=None)")
    assert "pip install 'lanewise[opencl]'" in said and "pip install 'lanewise[cuda]'" in said
