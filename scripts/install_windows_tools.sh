#!/usr/bin/env bash
# Puts conda-forge's Python for Windows, with PyPI's wheels for Windows, into .tools/windows for
# Wine to run. Needs micromamba, Debian 12's apt, and root if Wine is not installed yet.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${1:-python3}
root=$PWD/.tools/windows

if [ ! -x /usr/lib/wine/wine64 ]; then
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends wine64 wine >/dev/null
fi
[ -e "$root/.complete" ] && exit 0

rm -rf "$root"
# Later versions ask WMI for the platform, which crashes Wine 8.
micromamba create -y -q -p "$root/python" --platform win-64 --override-channels -c conda-forge \
    python=3.11 >/dev/null
"$python" -m pip install -q --no-compile --no-warn-conflicts --only-binary=:all: \
    --target "$root/python/Lib/site-packages" --python-version 3.11 --platform win_amd64 \
    "llvmlite>=0.50,<0.51" numpy ml_dtypes pytest pytest-timeout colorama mpmath onnx onnxruntime
scripts/wine_python.sh -c 'import numpy'  # the first run makes Wine's drive C:
touch "$root/.complete"
