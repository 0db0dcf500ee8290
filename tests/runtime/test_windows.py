"""What is special to Windows. `make test-windows` runs this under Wine."""

import ctypes
import gc
import os
import re
import subprocess
import sys
import textwrap
import threading
import venv
from dataclasses import dataclass

import numpy as np
import pytest

from lanewise.cli.main import main
from lanewise.codegen import machine
from lanewise.ir import statements as st
from lanewise.ir.builder import Builder
from lanewise.ir.types import F32, I64
from lanewise.kernels.gemm.multiply_adds import MultiplyAddsSpec
from lanewise.runtime.cache import disk_cache, kernel_cache
from lanewise.runtime.load import loader
from lanewise.runtime.memory.layouts import Layout
from lanewise.runtime.native.executable import Executable
from lanewise.runtime.steps import Step
from lanewise.runtime.system.current import system
from lanewise.targets.host import host_target
from support.processes import TIMEOUT, run_python
from support.steps import argument
from support.systems import WINDOWS

pytestmark = pytest.mark.skipif(not WINDOWS, reason="is about Windows")
if WINDOWS:
    from lanewise.runtime.system import win32, windows_security

    advapi32, kernel32 = ctypes.WinDLL("advapi32"), ctypes.WinDLL("kernel32")

_POINTER = ctypes.c_void_p
_ACCESS_LIST = 4


@pytest.fixture
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / "Zoë's 模型" / "cache"))
    return tmp_path / "Zoë's 模型" / "cache"


def descriptor(text):
    """From Windows' own notation, in which ME stands for this user."""
    made, size = _POINTER(), ctypes.c_uint32()
    assert advapi32.ConvertStringSecurityDescriptorToSecurityDescriptorW(
        text.replace("ME", windows_security.user()), 1, ctypes.byref(made), ctypes.byref(size)
    )
    return ctypes.string_at(made, size.value)


def grantees(path):
    """Those who have any right to the file, as Windows spells them."""
    held, text = ctypes.create_string_buffer(4096), ctypes.c_wchar_p()
    size = ctypes.byref(ctypes.c_uint32())
    assert advapi32.GetFileSecurityW(str(path), _ACCESS_LIST, held, len(held), size)
    assert advapi32.ConvertSecurityDescriptorToStringSecurityDescriptorW(
        held, 1, _ACCESS_LIST, ctypes.byref(text), None
    )
    return set(re.findall(r"\(A;[^)]*;([^;)]+)\)", text.value))


def set_access(path, text):
    assert advapi32.SetFileSecurityW(str(path), _ACCESS_LIST, descriptor(text))


def test_the_default_folder_is_under_local_app_data(monkeypatch, tmp_path):
    monkeypatch.delenv("LANEWISE_CACHE_DIR", raising=False)
    monkeypatch.setenv("LOCALAPPDATA", str(tmp_path))
    assert disk_cache.directory() == str(tmp_path / "lanewise")
    monkeypatch.delenv("LOCALAPPDATA")
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    assert disk_cache.directory() == str(tmp_path / "AppData" / "Local" / "lanewise")


def test_the_cache_is_private_inside_a_folder_that_is_everyone_s(folder):
    folder.parent.mkdir()
    set_access(folder.parent, "D:(A;OICI;FA;;;ME)(A;OICI;FA;;;WD)")
    assert "WD" in grantees(folder.parent)
    disk_cache.write("key", b"\r\n\x1a\n")
    assert disk_cache.read("key") == b"\r\n\x1a\n"
    for path in (folder, *folder.iterdir()):
        (user,) = grantees(path) - {"SY"}
        assert user in (windows_security.user(), "LA")  # the latter is the built-in administrator


def test_an_entry_that_others_may_write_is_not_read(folder):
    disk_cache.write("key", b"code")
    (entry,) = folder.iterdir()
    set_access(entry, "D:P(A;;FA;;;ME)(A;;FR;;;WD)")
    assert disk_cache.read("key") == b"code"
    set_access(entry, "D:P(A;;FA;;;ME)(A;;FA;;;WD)")
    assert disk_cache.read("key") is None
    disk_cache.write("key", b"anew")
    assert disk_cache.read("key") == b"anew"


@pytest.mark.parametrize(
    ("text", "is_trusted"),
    [
        ("O:MED:(A;;FA;;;ME)", True),
        ("O:BAD:(A;ID;FA;;;SY)(A;ID;FA;;;BA)(A;ID;FA;;;ME)", True),
        ("O:MED:(A;;FA;;;S-1-3-4)(A;;FR;;;BU)", True),
        ("O:MED:(D;;FW;;;WD)(A;;FA;;;ME)", True),
        ("O:MED:(A;;FA;;;ME)(A;OIIO;FA;;;WD)", True),
        ("O:S-1-5-21-1-2-3-1234D:(A;;FA;;;ME)", False),
        ("O:MED:(A;;FA;;;ME)(A;;FW;;;S-1-5-21-1-2-3-1234)", False),
        ("O:MED:(A;;FA;;;ME)(A;ID;0x1301bf;;;AU)", False),  # as in a new folder on C:
        ("O:MED:(A;;FA;;;ME)(A;;0x4;;;BU)", False),
        ("O:MED:(A;;FA;;;ME)(A;;WD;;;BU)", False),
        ("O:MED:(A;;FA;;;ME)(A;;WO;;;BU)", False),
        ("O:MED:(A;;FA;;;ME)(A;;GW;;;BU)", False),
        ("O:ME", False),
        ("D:(A;;FA;;;ME)", False),
    ],
)
def test_who_is_trusted(text, is_trusted):
    assert windows_security.only_we_may_write(descriptor(text)) == is_trusted


def test_an_open_entry_stays_whole_and_can_be_cleared(folder):
    disk_cache.write("key", b"first")
    (entry,) = folder.iterdir()
    with open(entry, "rb", opener=system.open_entry) as reader:
        disk_cache.write("key", b"other")
        assert disk_cache.read("key") in (b"first", b"other")
        assert list(folder.iterdir()) == [entry]
        assert disk_cache.clear() == 1
        assert reader.read().endswith(b"first")
    assert not list(folder.iterdir())


@pytest.mark.parametrize("held", ["old", "new"])
def test_replacing_waits_for_an_open_file(tmp_path, held):
    old, new = tmp_path / "old", tmp_path / "new"
    old.write_text("old"), new.write_text("new")
    with open(tmp_path / held) as file:
        with pytest.raises(PermissionError, match="open in another program"):
            system.replace(str(new), str(old), 0.01)
        assert (old.read_text(), new.read_text()) == ("old", "new")
        threading.Timer(0.1, file.close).start()
        system.replace(str(new), str(old), TIMEOUT)
    assert old.read_text() == "new"


def compiled(text):
    target = host_target()
    return f'target triple = "{target.triple}"\n{text}', target


def page_state(address):
    """Its state and its protection."""
    information = (ctypes.c_uint32 * 12)()
    assert kernel32.VirtualQuery(_POINTER(address), information, ctypes.c_size_t(48))
    return information[8], information[9]


def test_code_is_not_writable_and_goes_with_its_owner():
    code = machine.object_code(*compiled("define void @f() nounwind { ret void }"))
    (address,), memory = loader.load(code, ["f"])
    assert page_state(address) == (0x1000, 0x20)  # committed; to execute and read
    del memory
    gc.collect()
    assert page_state(address)[0] == 0x10000  # free


def test_a_kernel_keeps_the_vector_registers_that_its_caller_relies_on():
    places = range(10)
    caller = compiled(
        "\n".join(
            [
                "define void @f(ptr %kernel, ptr %words, ptr %buffers, ptr %kept) nounwind {",
                *(f"%at{i} = getelementptr double, ptr %kept, i64 {i}" for i in places),
                *(f"%v{i} = load volatile double, ptr %at{i}" for i in places),
                *(f"%w{i} = fadd double %v{i}, %v{i}" for i in places),
                *(f"store volatile double %w{i}, ptr %at{i}" for i in places),
                "call i32 %kernel(ptr %words, ptr %buffers, i64 0, ptr null)",
                *(f"%x{i} = fadd double %w{i}, %w{i}" for i in places),
                *(f"store volatile double %x{i}, ptr %at{i}" for i in places),
                "ret void }",
            ]
        )
    )
    after_call = machine.assembly(*caller).partition("callq")[2]
    assert all(re.search(rf"addsd\s+%xmm{n},", after_call) for n in range(6, 16))
    (address,), _memory = loader.load(machine.object_code(*caller), ["f"])
    spec = MultiplyAddsSpec(F32)
    kernel = kernel_cache.compiled_kernel(spec, host_target())
    assert re.search(r"(mul|madd)\w*ps.*mm[6-9]\b", kernel.assembly())
    values, kept = np.full(spec.row_length(host_target()), 5, np.float32), np.arange(10.0)
    words, buffers = np.array([0, 0, 1]), np.array([values.ctypes.data])
    addresses = [each.ctypes.data for each in (words, buffers, kept)]
    ctypes.CFUNCTYPE(None, *[_POINTER] * 4)(address)(kernel.address, *addresses)
    assert (values == 3).all() and kept.tolist() == list(range(0, 40, 4))


@dataclass(frozen=True)
class DeepFrame:
    """`y[task] = task`, by way of the far end of a frame of many pages."""

    def build(self, target):
        b = Builder("deep_frame")
        frame = b.allocate(300_000)
        b.store(frame + b.integer("written"), st.TASK)
        b.store(b.pointer("y") + st.TASK * 8, b.load(I64, frame + b.integer("read")))
        return b.finish()


def test_a_large_frame_probes_the_stack():
    """Windows grows a stack by one page at a time, and ends a process that skips one."""
    assert "__chkstk" in kernel_cache.compiled_kernel(DeepFrame(), host_target()).assembly()
    like = np.empty(100_000, np.int64)
    step = Step(DeepFrame(), {"y": argument(0, like), "written": 0, "read": 0}, like.size, 3)
    result = Executable([step], host_target(), [], [Layout.of(like)]).call()
    np.testing.assert_array_equal(result, np.arange(like.size))


def test_a_refused_thread_is_a_warning():
    code = """
        import warnings
        from lanewise.runtime.system import windows
        from support.steps import tally, tally_executable

        windows.THREAD_STACK_BYTES = 1 << 50
        with warnings.catch_warnings(record=True) as caught:
            print(tally(tally_executable(100, 3), 100)[1].sum(), caught[0].message)
    """
    assert run_python(code).startswith("100 only 1 of 3 threads could be started: ")


def test_the_command_does_not_take_the_system_s_errors_for_a_closed_pipe(monkeypatch, capsys):
    def refuse():
        raise ctypes.WinError(1455, "The paging file is too small")

    monkeypatch.setattr(disk_cache, "clear", refuse)
    assert main(["cache", "clear"]) == 1
    assert "paging file" in capsys.readouterr().err


def test_a_worker_in_a_venv_is_the_process_that_was_started_and_has_no_console(tmp_path):
    """Otherwise killing it could leave something behind that keeps its pipes open."""
    venv.create(tmp_path)
    worker = "import ctypes, os; print(os.getpid(), ctypes.windll.kernel32.GetConsoleCP())"
    code = f"""
        import subprocess, sys
        sys.path[:] = {sys.path!a}
        from lanewise.runtime.system.current import system

        options = system.passing(system.filled_pipe(b"0"))[1] | dict(stdout=subprocess.PIPE)
        child = subprocess.Popen([sys.executable, "-c", {worker!r}], **options)
        print(child.pid, child.communicate()[0].decode())
    """
    command = [tmp_path / "Scripts" / "python.exe", "-c", textwrap.dedent(code)]
    output = subprocess.check_output(command, timeout=TIMEOUT)
    started, running, code_page = map(int, output.split())
    assert (running, code_page) == (started, 0)


def test_a_new_process_reads_its_affinity():
    code = """
        import ctypes
        assert ctypes.windll.kernel32.SetProcessAffinityMask(ctypes.c_void_p(-1), 1)
        from lanewise.targets.options import current_options
        print(current_options().threads)
    """
    assert run_python(code, LANEWISE_NUM_THREADS=None) == "1"


def test_this_machine_s_limits_are_found():
    assert 1 <= len(system.allowed_cpus()) <= os.cpu_count()
    assert 16 << 20 < system.available_memory() < 1 << 46
    assert 0 < system.cache_sizes()[0] < system.cache_sizes()[1]


def test_every_function_is_found():
    assert all(win32._function(name) for names in win32._PROTOTYPES.values() for name in names)


def test_the_console_s_ctrl_c_ends_a_call():
    code = """
        import ctypes, sys, threading
        import numpy as np
        import lanewise as lw

        kernel32 = ctypes.windll.kernel32
        kernel32.SetConsoleCtrlHandler(None, False)  # the parent may have been ignoring Ctrl-C
        endless = lw.while_loop.prepare(lambda s: True, lambda s: s + 1, np.ones(300_000))
        try:
            threading.Timer(0.3, kernel32.GenerateConsoleCtrlEvent, [0, 0]).start()
            endless.run()
        except KeyboardInterrupt:
            sys.exit(int(lw.sum(np.ones(42))))
    """
    own_console = subprocess.CREATE_NO_WINDOW  # or this process would get the event too
    command = [sys.executable, "-c", textwrap.dedent(code)]
    assert subprocess.run(command, creationflags=own_console, timeout=TIMEOUT).returncode == 42
