"""The caches of kernels, in memory and on disk."""

import errno
import gc
import os
import signal
import stat
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lanewise.base.counters import stats
from lanewise.cli.main import main
from lanewise.graph.formula import Formula, Term
from lanewise.runtime.cache import disk_cache, fingerprint, kernel_cache
from lanewise.runtime.native.library import library
from lanewise.targets.host import host_target
from support.processes import finish, start_python
from support.steps import Scale, scale_executable
from support.systems import posix_only

X = np.arange(4, dtype=np.float32)


@pytest.fixture
def folder(monkeypatch, tmp_path):
    """An empty cache on disk, and an empty one in memory."""
    library()
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(kernel_cache, "_memory", kernel_cache._MemoryCache())
    return tmp_path / "cache"


def run_anew(factor=3.0):
    """Runs a kernel as a new process would. Gives how many were compiled, and how many loaded."""
    kernel_cache.clear_memory_cache()
    before = stats()
    np.testing.assert_array_equal(scale_executable(X, factor=factor).call(X), X * factor)
    return stats().compiled - before.compiled, stats().loaded - before.loaded


def test_a_kernel_is_compiled_once(folder):
    assert [run_anew(), run_anew(), run_anew(4.0)] == [(1, 0), (0, 1), (1, 0)]


@posix_only
def test_kernels_are_kept_privately(folder):
    run_anew(), run_anew(4.0)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert [stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()] == [0o600] * 2


def flip_a_bit(entry):
    content = bytearray(entry.read_bytes())
    content[len(content) // 2] ^= 1
    entry.write_bytes(content)


def replace_by_another_entry(entry):
    run_anew(5.0)
    (other,) = set(entry.parent.iterdir()) - {entry}
    other.replace(entry)


def replace_by_a_pipe(entry):
    entry.unlink()
    os.mkfifo(entry)


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: os.truncate(entry, 0),
        lambda entry: os.truncate(entry, entry.stat().st_size - 1),
        lambda entry: entry.write_bytes(b"someone else's file" * 100),
        pytest.param(lambda entry: entry.chmod(0o666), marks=posix_only),
        flip_a_bit,
        replace_by_another_entry,
        pytest.param(replace_by_a_pipe, marks=posix_only),
    ],
)
def test_a_damaged_or_foreign_entry_is_rebuilt(folder, damage):
    run_anew()
    damage(*folder.iterdir())
    assert [run_anew(), run_anew()] == [(1, 0), (0, 1)]


@posix_only
def test_another_user_s_entry_is_not_run(folder, monkeypatch):
    run_anew()
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert run_anew() == (1, 0)


def test_an_entry_of_another_version_is_not_used(folder, monkeypatch):
    import llvmlite

    run_anew()
    changes = [(fingerprint, "VERSION"), (llvmlite, "__version__"), (fingerprint, "_PACKAGE")]
    for module, name in changes:
        with monkeypatch.context() as patch:
            patch.setattr(module, name, "other")
            patch.setattr(fingerprint, "_environment", fingerprint._environment.__wrapped__)
            assert run_anew() == (1, 0)
    assert run_anew() == (0, 1)


def test_any_change_of_the_source_changes_its_digest(tmp_path):
    (tmp_path / "inner").mkdir()
    digests = []
    for name, text in [("a.py", "1"), ("a.py", "2"), ("inner/b.py", ""), ("inner/c.ll", "ret")]:
        (tmp_path / name).write_text(text)
        os.utime(tmp_path / name, (0, 0))
        digests.append(fingerprint.source_digest(str(tmp_path)))
    assert len(set(digests)) == 4
    (tmp_path / "a.py").touch()
    assert fingerprint.source_digest(str(tmp_path)) == digests[-1]


def test_the_digest_leaves_out_just_the_packages_that_kernels_may_not_import():
    with open(Path(__file__).parents[2] / "pyproject.toml", "rb") as file:
        layers = tomllib.load(file)["tool"]["importlinter"]["contracts"][0]["layers"]
    above = {name for layer in layers[: layers.index("kernels")] for name in layer.split(" | ")}
    assert above == fingerprint._ABOVE_KERNELS


def test_the_digest_reads_past_the_end_of_file_mark_of_windows(tmp_path):
    digests = set()
    for content in (b"\x1a1", b"\x1a2"):
        (tmp_path / "a.pyc").write_bytes(content)
        digests.add(fingerprint.source_digest(str(tmp_path)))
    assert len(digests) == 2


def test_keys_tell_specs_and_targets_apart():
    import ml_dtypes

    target, f32 = host_target(), np.dtype(np.float32)
    dtypes = map(np.dtype, ["<f4", ">f4", "f2", "V2", ml_dtypes.bfloat16])
    attributes = [None, 0, False, 0.0, -0.0, "0", b"0", (0,), ((0,),), np.float32(0), *dtypes]
    specs = [Formula((f32,), (Term("literal", (), f32, attr),), (1,)) for attr in attributes]
    targets = [target, replace(target, features=target.features | {"x"}), replace(target, tune="x")]
    keys = {fingerprint.kernel_key(spec, target) for spec in specs for target in targets}
    assert len(keys) == len(specs) * len(targets)


def test_equal_integer_types_have_one_key():
    """Of C's int, long and long long, two are equal, and pickling does not keep them apart."""
    keys = {fingerprint.key_of(np.dtype(code)) for code in "ilqILQ"}
    assert keys == {fingerprint.key_of(np.dtype(code)) for code in ("i4", "i8", "u4", "u8")}
    assert len(keys) == 4


def test_a_disk_that_cannot_be_written_costs_only_speed(folder, monkeypatch):
    folder.write_text("a file where the folder should be")
    assert [run_anew(), run_anew()] == [(1, 0), (1, 0)]
    folder.unlink()
    for code in (errno.ENOSPC, errno.EROFS):

        def refuse(*_, code=code):
            raise OSError(code, os.strerror(code))

        monkeypatch.setattr(os, "replace", refuse)
        assert run_anew() == (1, 0)
        assert not list(folder.iterdir())


def test_the_cache_can_be_switched_off(folder, monkeypatch, capsys):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", "off")
    assert [run_anew(), run_anew()] == [(1, 0), (1, 0)]
    assert main(["cache"]) == 0
    assert "is off" in capsys.readouterr().out


@posix_only
def test_the_default_folder_is_the_user_s(monkeypatch, tmp_path):
    monkeypatch.delenv("LANEWISE_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert disk_cache.directory() == str(tmp_path / "lanewise")
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert disk_cache.directory().startswith(str(tmp_path / "home"))


def test_the_size_on_disk_is_bounded_and_the_oldest_go_first(folder, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_MB", "1")
    for number in range(200):
        disk_cache.write(f"{number:03}", bytes(20_000))
        assert sum(file.stat().st_size for file in folder.iterdir()) <= 1 << 20
    assert disk_cache.read("000") is None
    assert disk_cache.read("199") == bytes(20_000)


@posix_only
def test_a_process_killed_while_it_writes_leaves_no_entry(folder):
    code = """
        import resource, signal
        from lanewise.runtime.cache.kernel_cache import compiled_kernel
        from lanewise.targets.host import host_target
        from support.steps import Scale
        compiled_kernel(Scale(9.0), host_target())
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))  # dies after 300 bytes of the entry
        compiled_kernel(Scale(3.0), host_target())
    """
    finish(start_python(code, PYTHONDONTWRITEBYTECODE=1), returncode=-signal.SIGXFSZ)
    (partial,) = (file for file in folder.iterdir() if file.suffix != disk_cache.SUFFIX)
    assert partial.stat().st_size == 300
    assert [run_anew(9.0), run_anew(), run_anew()] == [(0, 1), (1, 0), (0, 1)]
    os.utime(partial, (0, 0))
    disk_cache.trim()
    assert not partial.exists()


def test_the_command_shows_and_clears_only_the_cache_s_own_files(folder, capsys):
    run_anew(), run_anew(4.0)
    (folder / "notes.txt").write_text("keep me")
    assert main(["cache"]) == 0
    shown = capsys.readouterr().out
    assert str(folder) in shown and "entries  2" in shown
    assert main(["cache", "clear"]) == 0
    assert "Removed 2 entries" in capsys.readouterr().out
    assert [file.name for file in folder.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(("limit", "value"), [("MOST_KERNELS", 2), ("MOST_CODE_BYTES", 100)])
def test_memory_is_bounded_and_code_in_use_stays(folder, monkeypatch, limit, value):
    monkeypatch.setattr(kernel_cache, limit, value)
    call = scale_executable(X, factor=100.0).call
    gc.collect()
    before = stats().code_bytes
    sizes = [
        kernel_cache.compiled_kernel(Scale(3.0 + n), host_target()).code_size for n in range(12)
    ]
    assert 0 < stats().code_bytes - before <= 5 * max(sizes)
    np.testing.assert_array_equal(call(X), X * 100)

    counts = stats()[:2]
    kernel_cache.compiled_kernel(Scale(100.0), host_target())
    assert stats()[:2] == counts  # a live kernel is found again, although it had been evicted
