#!/usr/bin/env bash
# Runs the Python of install_windows_tools.sh under Wine. It finds this clone's package and tests.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
export WINEPREFIX=$root/.tools/windows/prefix WINEDEBUG=-all
export WINEPATH="Z:$root/.tools/windows/python/Library/bin"
# NumPy needs Microsoft's C library, and a crash must not wait for a debugger.
export WINEDLLOVERRIDES='mscoree=;mshtml=;ucrtbase=n,b;winedbg.exe=d;winemenubuilder.exe=d'
export PYTHONPATH="Z:$root/src;Z:$root/tests" LC_ALL=C.UTF-8
# Bytecode holds paths, so Linux's Python must not find it.
export PYTHONPYCACHEPREFIX="Z:$root/.tools/windows/bytecode"
unset DISPLAY WAYLAND_DISPLAY PYTHONHOME PYTHONDONTWRITEBYTECODE
wine=/usr/lib/wine/wine64

# Wine's services start here, or they would keep the pipe below open.
$wine winecfg -v win10 </dev/null >/dev/null 2>&1
# Under Wine 8, Python cannot start with a regular file as its output.
$wine "$root/.tools/windows/python/python.exe" "$@" 2>&1 | cat
