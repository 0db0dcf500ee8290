#!/usr/bin/env bash
# Runs the Python of install_windows_tools.sh under Wine. It finds this clone's package and tests.
root=$(cd "$(dirname "$0")/.." && pwd)
export WINEPREFIX=$root/.tools/windows/prefix WINEDEBUG=-all
export WINEPATH="Z:$root/.tools/windows/python/Library/bin"
# NumPy needs Microsoft's C library, and a crash must not wait for a debugger.
export WINEDLLOVERRIDES='mscoree=;mshtml=;ucrtbase=n,b;winedbg.exe=d;winemenubuilder.exe=d'
export PYTHONPATH="Z:$root/src;Z:$root/tests" LC_ALL=C.UTF-8
unset DISPLAY WAYLAND_DISPLAY PYTHONHOME PYTHONPYCACHEPREFIX
exec /usr/lib/wine/wine64 "${WINE_PROGRAM:-$root/.tools/windows/python/python.exe}" "$@"
