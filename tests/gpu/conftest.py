import importlib.util
import os
import tempfile
from dataclasses import dataclass

import pytest

import lanewise as lw
from lanewise.dispatch import cache
from lanewise.runtime.gpu import discovery
from support import gpu_tools, tools
from support.gpu_interpreter import InterpretedDevice
from support.stand_in_libcuda import StandIn

_pocl_cache = tempfile.TemporaryDirectory()


@dataclass
class Engine:
    name: str
    device: object

    @property
    def is_nvidias(self):
        return self.name == "cuda" and not os.environ.get("LANEWISE_STAND_IN")

    def trials(self, count):
        """Hardware is quick, so it gets more."""
        return range(6 * count if self.is_nvidias else count)


def pytest_collection_modifyitems(items):
    if gpu_tools.POCL_VENDORS.exists():  # the loader reads these once, at its first call
        os.environ.setdefault("OCL_ICD_VENDORS", str(gpu_tools.POCL_VENDORS))
        os.environ.setdefault("POCL_CACHE_DIR", _pocl_cache.name)


def require_spirv_of_the_users_driver():
    """A version would not tell: whether pocl takes SPIR-V depends on how it was built."""
    try:
        device = discovery.default_device("opencl")
    except lw.UnsupportedError:
        found = "no device"
    else:
        if device._takes_spirv():
            return
        found = device.driver
    tools.missing(f"a driver that takes SPIR-V (OCL_ICD_VENDORS gives {found}; unset it)")


@pytest.fixture
def opencl(monkeypatch):
    """A real OpenCL driver. Every module that reaches it has passed spirv-val."""
    if importlib.util.find_spec("pyopencl") is None:
        tools.missing("pyopencl")
    if "OCL_ICD_VENDORS" not in os.environ:
        tools.missing("pocl")
    if os.environ["OCL_ICD_VENDORS"] != str(gpu_tools.POCL_VENDORS):
        require_spirv_of_the_users_driver()
    gpu_tools.program("spirv-val")
    device = discovery.default_device("opencl")
    build = type(device).build

    def validated(self, kernel):
        gpu_tools.validate_spirv(kernel.code)
        return build(self, kernel)

    monkeypatch.setattr(type(device), "build", validated)
    with lw.options(target="opencl"):
        yield Engine("opencl", device)


@pytest.fixture(scope="session")
def libcuda(tmp_path_factory):
    """A stand-in for NVIDIA's library, if LANEWISE_STAND_IN asks for it."""
    if os.environ.get("LANEWISE_STAND_IN"):
        return StandIn(str(tmp_path_factory.mktemp("stand_in") / "libcuda.so.1"))


@pytest.fixture
def stand_in(libcuda):
    yield libcuda
    if libcuda is not None:
        libcuda.finish()
        errors, libcuda.errors = libcuda.errors, []
        assert not errors, errors[0]
        assert (libcuda.thread.contexts, libcuda.thread.mode) == (0, 0)


@pytest.fixture
def cuda(stand_in):
    try:
        device = discovery.default_device("cuda")
    except lw.UnsupportedError:
        if stand_in is not None:
            raise
        pytest.skip("this machine has no NVIDIA GPU")
    with lw.options(target="cuda"):
        yield Engine("cuda", device)


@pytest.fixture
def use_device(monkeypatch):
    """Makes a device of the test's own the one that the target `cuda` runs on."""

    def use(device):
        monkeypatch.setattr(discovery, "default_device", lambda engine: device)
        cache.clear()
        return device

    with lw.options(target="cuda"):
        yield use
    cache.clear()


@pytest.fixture
def interpreter(use_device):
    device = use_device(InterpretedDevice("sm_90"))
    yield Engine("interpreter", device)
    assert not device.live, "a call left memory allocated"


@pytest.fixture(params=["opencl", "interpreter", "cuda"])
def gpu(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["interpreter", "cuda"])
def nvidia(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["opencl", "cuda"])
def hardware(request):
    """For work that is too large for the interpreter."""
    return request.getfixturevalue(request.param)
