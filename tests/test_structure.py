"""Rules of the source's layout that `lint-imports` does not check."""

import ast
import re
from collections import Counter
from pathlib import Path

import lanewise as lw
from support.processes import run_python

SOURCE = Path(lw.__file__).parent


def test_no_two_classes_share_a_name():
    trees = [ast.parse(path.read_text(encoding="utf-8")) for path in SOURCE.rglob("*.py")]
    names = Counter(n.name for tree in trees for n in tree.body if isinstance(n, ast.ClassDef))
    assert len(names) > 200 and [name for name, count in names.items() if count > 1] == []


def test_only_one_package_knows_the_operating_system():
    signs = r"sys\.platform\s*(==|!=|in)|os\.(name|uname|sched_|sysconf|gete?uid|register_at|O_NO)"
    signs += r"""|pthread_|CDLL|WinDLL|MAP_PRIVATE|signal\.SIG|["']/(proc|sys)/"""
    files = [*SOURCE.rglob("*.py"), *SOURCE.rglob("*.ll")]
    knowing = {path.parent for path in files if re.search(signs, path.read_text(encoding="utf-8"))}
    assert knowing == {SOURCE / "runtime" / "system"}


def test_a_first_call_imports_only_its_own_family():
    code = """
        import sys
        import numpy as np
        import lanewise as lw

        np.ones((4, 4)) @ lw.constant(np.ones((4, 4)))
        print(*sys.modules)
    """
    loaded = run_python(code).split()
    others = (
        "lanewise.ops.conv",
        "lanewise.ops.autodiff",
        "lanewise.kernels.conv",
        "lanewise.onnx",
    )
    assert "lanewise.ops.matmul" in loaded and [m for m in loaded if m.startswith(others)] == []


def test_finding_functions_and_names_does_not_load_the_compiler():
    code = """
        import sys
        import lanewise as lw
        from lanewise.kernels.functions import all_functions

        print(len(all_functions()), len(lw.__all__), *sys.modules)
    """
    compiler = ("lanewise.isel", "lanewise.codegen", "llvmlite.binding")
    assert [name for name in run_python(code).split() if name.startswith(compiler)] == []
