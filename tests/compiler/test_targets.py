"""Targets by name, and detection of the host."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from llvmlite import binding

from lanewise.base.errors import ArgumentError
from lanewise.codegen.machine import object_code
from lanewise.codegen.pipeline import lower
from lanewise.ir.types import F32
from lanewise.runtime.system.linux import Linux
from lanewise.targets import x86
from lanewise.targets.costs import DEFAULT_COSTS, FAMILIES
from lanewise.targets.host import best_name, host_features, host_target, runs_here
from lanewise.targets.table import host_arch, target_named
from support.kernels import vector_kernel
from support.processes import run_python

on_x86 = pytest.mark.skipif(host_arch() != "x86_64", reason="the host is not x86-64")


def pretend_cpu(monkeypatch, present, state=0xE7, signature=0):
    """`state` is XCR0, or None where the system has not switched XSAVE on."""

    def cpuid(leaf, subleaf):
        words = [{(1, 0): signature, (7, 0): 1}.get((leaf, subleaf), 0), 0, 0, 0]
        words[2] = (leaf == 1 and state is not None) << 27
        for (*place, register), bits in x86._CPUID_BITS.items():
            for bit, name in bits.items() if place == [leaf, subleaf] else ():
                words[register] |= (name in present) << bit
        return words

    monkeypatch.setattr(x86, "cpuid", cpuid)
    monkeypatch.setattr(x86, "saved_state", lambda: state | 0)


@pytest.mark.core
def test_the_default_target_runs_here():
    target = host_target()
    assert runs_here(target) and target is target_named(target.name)
    assert 0 < target.l1_bytes < target.l2_bytes


def test_the_variable_may_name_the_host():
    code = "from lanewise.targets.options import current_options; print(current_options().target)"
    assert run_python(code, LANEWISE_TARGET="host") == "None"


@on_x86
@pytest.mark.core
def test_features_agree_with_llvms_own_detection():
    by_llvm = {name for name, on in binding.get_host_cpu_features().items() if on}
    known = set().union(*x86.NAMES.values())
    assert host_features() & known == by_llvm & known


@pytest.mark.parametrize(
    ("state", "name"),
    [(0xE7, "avx512_bf16"), (0x67, "avx2"), (7, "avx2"), (3, "sse41"), (None, "sse41")],
)
def test_registers_that_the_system_does_not_save_are_not_used(monkeypatch, state, name):
    pretend_cpu(monkeypatch, x86.NAMES["avx512_bf16"], state)
    assert best_name("x86_64", x86.host_features()) == name


@pytest.mark.parametrize("name", x86.NAMES)
def test_no_feature_is_assumed(name):
    assert best_name("x86_64", x86.NAMES[name]) == name
    for lacking in x86.NAMES[name]:
        features = x86.NAMES[name] - {lacking}
        assert target_named(best_name("x86_64", features)).features <= features


def test_suffixes_add_features():
    assert target_named("avx512+vnni+bf16").features == target_named("avx512_bf16").features
    assert best_name("x86_64", x86.NAMES["avx512"] | {"avx512bf16"}) == "avx512+bf16"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("avx3", "one of generic, sse41, .*opencl, cuda"),
        ("", "one of generic"),
        ("avx512+amx", "one of vnni, bf16, vbmi after avx512"),
        ("avx2+bf16", "no suffix after avx2"),
    ],
)
def test_an_unknown_name_is_refused(name, expected):
    with pytest.raises(ArgumentError, match=f"target is .*; expected {expected}"):
        target_named(name)


@pytest.mark.parametrize(
    ("signature", "name", "further", "tune"),
    [
        (0x00800F12, "avx2", (), "znver1"),
        (0x00830F10, "avx2", (), "znver2"),
        (0x00A00F11, "avx2", (), "znver3"),
        (0x00A10F11, "avx512_bf16", (), "znver4"),
        (0x00B00F21, "avx512_bf16", ("avxvnni",), "znver5"),
        (0x000306C4, "avx2", (), "skylake"),
        (0x00090672, "avx2_vnni", (), "alderlake"),
        (0x00050657, "avx512_vnni", (), "skylake-avx512"),
        (0x000606A6, "avx512_vnni", ("avx512vbmi",), "icelake-server"),
        (0x000806F8, "avx512_bf16", ("avxvnni",), "sapphirerapids"),
        (0x00F00F00, "avx2", (), "generic"),
    ],
)
def test_each_cpu_gets_a_tuning_that_llvm_knows(monkeypatch, capfd, signature, name, further, tune):
    pretend_cpu(monkeypatch, (), signature=signature)
    assert x86.host_tuning(x86.NAMES[name] | set(further)) == tune
    target = replace(target_named(name), tune=tune)
    kernel = vector_kernel(lambda x: [x * x], [F32.with_lanes(16)])
    assert object_code(lower(kernel, target).llvm, target)
    assert capfd.readouterr().err == ""


def test_cache_sizes_are_read_by_level(tmp_path):
    caches = ["1 Data 48K", "1 Instruction 32K", "2 Unified 2048K", "3 Unified unknown"]
    for entry, cache in enumerate(caches):
        (folder := tmp_path / f"sys/devices/system/cpu/cpu0/cache/index{entry}").mkdir(parents=True)
        for name, text in zip(("level", "type", "size"), cache.split(), strict=True):
            (folder / name).write_text(text + "\n")
    assert Linux(str(tmp_path)).cache_sizes() == [48 << 10, 2 << 20, 0]


@on_x86
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="qemu-user is not installed")
@pytest.mark.parametrize(("cpu", "name"), [("Nehalem", "sse41"), ("Haswell", "avx2")])
def test_an_emulated_cpu_is_detected(cpu, name):
    script = "from lanewise.targets.host import host_target; print(host_target().name)"
    command = ["qemu-x86_64", "-cpu", cpu, sys.executable, "-c", script]
    assert subprocess.run(command, capture_output=True, text=True).stdout.strip() == name


def test_rates_follow_the_family_and_the_targets_own_instructions(monkeypatch):
    monkeypatch.setattr(x86, "host_tuning", lambda features: "znver5")
    plain, dots = (x86.make_target(name, x86.NAMES[name]) for name in ("avx2", "avx2_vnni"))
    assert plain.costs == DEFAULT_COSTS and dots.costs.int16_step == 1 < plain.costs.int16_step
    plain, dots = (x86.tuned_for_host(each, x86.NAMES["avx2_vnni"]) for each in (plain, dots))
    assert plain.costs == FAMILIES["znver5"] != DEFAULT_COSTS
    assert (dots.costs.thread, dots.costs.byte_step) == (plain.costs.thread, 1)
