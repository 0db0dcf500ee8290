"""Lanewise in a zip file, under an awkward name, and in a working directory that is gone."""

import shutil
import zipfile
from pathlib import Path

import lanewise
from support.processes import run_python
from support.systems import posix_only

_CALL = """
import numpy as np, lanewise as lw
print(lw.jit(lambda x: np.cumsum(x * 2))(np.ones(3)).tolist())
"""


def zipped(path, appended=""):
    package = Path(lanewise.__file__).parent
    with zipfile.ZipFile(path, "w") as archive:
        for file in (*package.rglob("*.py"), *package.rglob("*.ll")):
            tail = appended.encode() if file.name == "pool.ll" else b""
            archive.writestr(file.relative_to(package.parent).as_posix(), file.read_bytes() + tail)
    return f"import sys; sys.path.insert(0, {str(path)!r})\n"


def test_it_runs_from_a_zip_file(tmp_path):
    spirv = """
assert "lanewise.zip" in lw.__file__
with lw.options(target="opencl"):
    print("OpEntryPoint" in lw.jit(lambda x: x * 2).prepare(np.ones(3, np.float32)).asm())
"""
    code = zipped(tmp_path / "lanewise.zip") + _CALL + spirv
    assert run_python(code, LANEWISE_CACHE_DIR="off") == "[2.0, 4.0, 6.0]\nTrue"


def test_two_zipped_builds_of_one_version_do_not_share_kernels(tmp_path):
    key = "from lanewise.runtime.cache.fingerprint import key_of; print(key_of())"
    first = run_python(zipped(tmp_path / "first.zip") + key)
    assert run_python(zipped(tmp_path / "second.zip", "; changed\n") + key) != first


def test_it_compiles_with_workers_and_starts_warm_under_a_name_with_spaces_and_accents(tmp_path):
    home = tmp_path / "Zoë's modèles & 模型"
    skipped = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(lanewise.__file__).parent, home / "lanewise", ignore=skipped)
    code = f"""
        import sys
        sys.path.insert(0, {str(home)!a})
        import numpy as np, lanewise as lw
        from lanewise.runtime.cache import workers
        from lanewise.targets.host import host_target

        program = lw.jit(lambda x: x * 2).prepare(np.ones(3))._variant.program
        spec = program.stages[0].choice.plan.steps[0].spec
        work = workers.shared_with_workers([spec] * 2, host_target(), 1)
        next(work)
        for thread in set(workers.threading.enumerate()) - {{workers.threading.main_thread()}}:
            thread.join()
        print(lw.__file__.startswith(sys.path[0]), next(work)[1] is not None, lw.stats().compiled)
    """
    runs = [run_python(code, LANEWISE_CACHE_DIR=home / "caché") for _ in range(2)]
    assert runs == ["True True 1", "True True 0"]


@posix_only
def test_a_relative_cache_in_a_deleted_directory_is_off(tmp_path):
    folder = str(tmp_path / "gone")
    code = f"import os; os.mkdir({folder!r}); os.chdir({folder!r}); os.rmdir({folder!r})" + _CALL
    assert run_python(code, LANEWISE_CACHE_DIR="cache") == "[2.0, 4.0, 6.0]"
