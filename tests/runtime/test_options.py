"""Options, and the default number of threads."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lanewise.base.errors import ArgumentError, DTypeError
from lanewise.runtime.system import cpu_count
from lanewise.runtime.system.linux import Linux
from lanewise.targets.options import configure, current_options, options
from support.processes import run_python
from support.systems import linux_only


def test_blocks_nest_and_end_even_on_an_error():
    outer = current_options()
    with pytest.raises(KeyError), options(threads=np.int64(5), target="generic"):
        with options(flush_denormals=True, impl="brgemm", target="host"):
            assert current_options() == (5, None, True, ("brgemm",), (), False, "highest")
        assert current_options() == (5, "generic", False, (), (), False, "highest")
        raise KeyError
    assert current_options() is outer


def test_equal_options_are_one_object():
    with options(threads=3) as first, options(threads=4), options(threads=3) as second:
        assert first is second


def test_a_block_is_for_its_own_thread_and_configure_for_all():
    before = current_options().threads
    with ThreadPoolExecutor(1) as other:
        other.submit(int).result()
        try:
            with options(threads=11):
                configure(threads=12)
                assert current_options().threads == 11
                assert other.submit(current_options).result().threads == 12
            assert current_options().threads == 12
        finally:
            configure(threads=before)


def test_a_block_is_for_its_own_task():
    async def threads_seen(threads):
        with options(threads=threads):
            await asyncio.sleep(0)
            return current_options().threads

    async def both():
        return await asyncio.gather(threads_seen(3), threads_seen(4))

    assert asyncio.run(both()) == [3, 4]


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("threads", 0, ArgumentError),
        ("threads", 10**6, ArgumentError),
        ("threads", 2.0, DTypeError),
        ("threads", True, DTypeError),
        ("threads", np.ones(2), DTypeError),
        ("target", 2, DTypeError),
        ("flush_denormals", "yes", DTypeError),
        ("flush_denormals", np.ones(2), DTypeError),
        ("skip_impl", [1], DTypeError),
    ],
)
def test_a_bad_option_is_named_and_changes_nothing(name, value, error):
    before = current_options()
    with pytest.raises(error, match=f"(?s){name} is .*expected"):
        configure(**{name: value})
    assert current_options() is before


V2 = "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw"
V1 = "31 20 0:27 {} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct"


def v1_quota(folder, quota):
    folder = f"cpu,cpuacct/{folder}"
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Makes the files of a machine with 64 visible CPUs, and gives its default thread count."""
    monkeypatch.setattr(cpu_count, "system", Linux(str(tmp_path)))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.delenv("LANEWISE_NUM_THREADS", raising=False)

    def threads(group="", mounts="", limits=None):
        files = {f"sys/fs/cgroup/{name}": text for name, text in (limits or {}).items()}
        files |= {"proc/self/cgroup": group, "proc/self/mountinfo": mounts}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        return cpu_count.default_threads()

    return threads


@pytest.mark.parametrize(
    ("group", "mounts", "limits", "expected"),
    [
        ("0::/", V2, {"cpu.max": "200000 100000"}, 2),
        ("0::/", "", {"cpu.max": "200000 100000"}, 2),
        ("0::/", V2, {"cpu.max": "max 100000"}, 64),
        ("0::/", V2, {"cpu.max": "250000 100000"}, 3),
        ("0::/", V2, {"cpu.max": "1000 100000"}, 1),
        ("0::/", V2, {"cpu.max": "20000000 100000"}, 64),
        ("0::/", V2, {"cpu.max": "nonsense"}, 64),
        ("0::/a/b", V2, {"a/cpu.max": "400000 100000", "a/b/cpu.max": "800000 100000"}, 4),
        ("0::/a/b", V2, {"a/b/cpu.max": "500000 100000", "c/cpu.max": "100000 100000"}, 5),
        ("3:cpu,cpuacct:/job\n0::/", V1.format("/"), v1_quota("job", "600000"), 6),
        ("3:cpu,cpuacct:/job", V1.format("/"), v1_quota("job", "-1"), 64),
        ("3:cpu,cpuacct:/docker/x", V1.format("/docker/x"), v1_quota(".", "700000"), 7),
        ("", "", {}, 64),
    ],
)
@linux_only
def test_the_default_respects_cgroup_quotas(machine, group, mounts, limits, expected):
    assert machine(group, mounts, limits) == expected


def test_the_default_respects_the_variables(machine, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "6,2")
    assert machine() == 6
    assert machine("0::/", V2, {"cpu.max": "200000 100000"}) == 2
    monkeypatch.setenv("LANEWISE_NUM_THREADS", "100")
    assert machine() == 100
    monkeypatch.setenv("LANEWISE_NUM_THREADS", "many")
    with pytest.warns(RuntimeWarning, match="LANEWISE_NUM_THREADS is 'many'"):
        assert machine() == 2


def test_available_memory_respects_a_cgroup_s_limit(tmp_path):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/meminfo").write_text("MemTotal: 900 kB\nMemAvailable: 800 kB\n")
    (group := tmp_path / "sys/fs/cgroup").mkdir(parents=True)
    (group / "memory.current").write_text("3000\n")
    (group / "memory.stat").write_text("anon 2500\ninactive_file 500\n")
    for limit, expected in [("max", 800 << 10), ("10000", 7500), ("9000000", 800 << 10)]:
        (group / "memory.max").write_text(f"{limit}\n")
        assert Linux(str(tmp_path)).available_memory() == expected


@linux_only
@pytest.mark.parametrize(
    ("controllers", "system", "limit", "use", "cached"),
    [
        ("", "cgroup2 none rw", "max", "current", "inactive_file"),
        (
            "memory",
            "cgroup none rw,memory",
            "limit_in_bytes",
            "usage_in_bytes",
            "total_inactive_file",
        ),
    ],
)
def test_the_tightest_memory_limit_may_be_a_parent_s(
    tmp_path, controllers, system, limit, use, cached
):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/meminfo").write_text("MemAvailable: 800 kB\n")
    (tmp_path / "proc/self/cgroup").write_text(f"3:cpu:/other\n0:{controllers}:/job/step\n")
    (tmp_path / "proc/self/mountinfo").write_text(f"30 20 0:26 / /groups rw - {system}\n")
    for job, step, expected in [(10000, 90000, 7500), (90000, 20000, 17500)]:
        for path, most in ("job", job), ("job/step", step):
            (group := tmp_path / "groups" / path).mkdir(parents=True, exist_ok=True)
            (group / f"memory.{limit}").write_text(f"{most}\n")
            (group / f"memory.{use}").write_text("3000\n")
            (group / "memory.stat").write_text(f"{cached} 500\n")
        assert Linux(str(tmp_path)).available_memory() == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_a_new_process_reads_its_affinity_and_target():
    code = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        from lanewise.targets.options import current_options
        print(*current_options()[:2])
    """
    assert run_python(code, LANEWISE_TARGET="generic", LANEWISE_NUM_THREADS=None) == "1 generic"
