"""The system that this process runs on."""

import sys

from lanewise.runtime.system.interface import System

system: System
if sys.platform == "linux":
    from lanewise.runtime.system.linux import Linux

    system = Linux()
elif sys.platform == "win32":
    from lanewise.runtime.system.windows import Windows

    system = Windows()
elif sys.platform == "darwin":
    from lanewise.runtime.system.macos import MacOS

    system = MacOS()
else:
    from lanewise.runtime.system.posix import Posix

    system = Posix()
