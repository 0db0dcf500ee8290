"""Loading object code, by our own loader and by LLVM's."""

import ctypes

import pytest

from lanewise.base.errors import CompileError
from lanewise.codegen.machine import object_code
from lanewise.runtime.load import loader, orc
from lanewise.runtime.system.current import system
from lanewise.targets.table import target_named
from support.processes import run_python

# Reads tables of every width, calls the C library, and takes the address of an imported symbol.
MODULE = """
@bytes = private constant [2 x i8] [i8 1, i8 2]
@halves = private constant [2 x i16] [i16 10, i16 20]
@words = private constant [2 x i32] [i32 100, i32 200]
@outside = external global i64
declare i64 @llabs(i64)
define i64 @probe(i64 %x) nounwind {
  %byte = load volatile i8, ptr getelementptr (i8, ptr @bytes, i64 1)
  %half = load volatile i16, ptr getelementptr (i16, ptr @halves, i64 1)
  %word = load volatile i32, ptr getelementptr (i32, ptr @words, i64 1)
  %imported = load i64, ptr @outside
  %size = call i64 @llabs(i64 %x) nobuiltin
  %a = zext i8 %byte to i64
  %b = zext i16 %half to i64
  %c = zext i32 %word to i64
  %ab = add i64 %a, %b
  %abc = add i64 %ab, %c
  %local = add i64 %abc, %size
  %total = add i64 %local, %imported
  ret i64 %total
}
"""
COUNTER = """
@count = internal global i64 0
define i64 @probe(i64 %x) nounwind {
  %before = atomicrmw add ptr @count, i64 %x monotonic
  ret i64 %before
}
"""
PROBE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


def compiled(text):
    target = target_named("generic")
    return object_code(
        f'target triple = "{target.triple}"\n{text}', target, not system.has_offset_table
    )


@pytest.mark.core
@pytest.mark.parametrize("load", [loader.load, orc.link])
def test_resolves_tables_calls_and_imports(load):
    outside = ctypes.c_int64(50_000)
    (address,), _memory = load(compiled(MODULE), ["probe"], {"outside": ctypes.addressof(outside)})
    assert PROBE(address)(-3000) == 53_222


def test_writable_data_is_left_to_llvm():
    (address,), _memory = loader.load(compiled(COUNTER), ["probe"])
    assert [PROBE(address)(5) for _ in range(3)] == [0, 5, 10]


def test_a_missing_symbol_raises():
    with pytest.raises(CompileError, match="outside"):
        loader.load(compiled(MODULE), ["probe"])


def test_the_whole_runtime_works_through_llvm_s_linker():
    code = """
        from lanewise.runtime.load import loader
        from support.steps import tally, tally_executable
        loader._is_simple = lambda *_: False
        print(tally(tally_executable(100, 3, rounds=1000), 100)[1].sum())
    """
    assert run_python(code) == "100"
