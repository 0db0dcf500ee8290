"""Runs LLVM's SPIR-V writer in a process of its own, with this file as the program.

That writer keeps its label numbers from one module to the next, which now and then makes a later
module invalid, and it aborts on what it cannot express.
"""

from __future__ import annotations

import sys


def write_spirv(llvm: str, triple: str, as_text: bool) -> bytes:
    import os
    import subprocess
    from inspect import getsource

    import llvmlite

    from lanewise.base.errors import CompileError

    if not sys.executable or getattr(sys, "frozen", False):
        raise CompileError("SPIR-V is written by another Python process, which cannot be started")
    packages = os.path.dirname(os.path.dirname(llvmlite.__file__))
    arguments = [packages, triple, "emit_assembly" if as_text else "emit_object"]
    # By its text, since in a zip file it has no path.
    command = [sys.executable, "-S", "-P", "-c", getsource(sys.modules[__name__]), *arguments]
    try:
        done = subprocess.run(command, input=llvm.encode(), capture_output=True, check=False)
    except OSError as error:
        raise CompileError(f"the process that writes SPIR-V did not start: {error}") from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip()[-500:]
        raise CompileError(f"LLVM could not write a kernel as SPIR-V: {reason}")
    return done.stdout


def _main(packages: str, triple: str, method: str) -> None:
    sys.path.append(packages)
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    # With llvmlite's default code model, the triple would get "-elf" on Windows.
    machine = binding.Target.from_triple(triple).create_target_machine(opt=0, codemodel="default")
    module = binding.parse_assembly(sys.stdin.buffer.read().decode())
    module.verify()
    module.data_layout = str(machine.target_data)
    result = getattr(machine, method)(module)
    sys.stdout.buffer.write(result.encode() if isinstance(result, str) else result)


if __name__ == "__main__":
    _main(*sys.argv[1:])
