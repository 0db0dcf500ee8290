#!/usr/bin/env bash
# Puts an arm64 Python, with NumPy, llvmlite and pytest, into .tools/arm for qemu-user to run.
# Needs Debian 12's apt, and root if qemu-user and llvm-mca are not installed yet.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${1:-python3}
root=$PWD/.tools/arm

# Debian's own, since others on the PATH may be too old.
if [ ! -x /usr/bin/qemu-aarch64 ] || [ ! -x /usr/bin/llvm-mca-19 ] ||
    [ ! -x /usr/bin/python3.11 ]; then
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends qemu-user llvm-19 python3.11 >/dev/null
fi
[ -e "$root/.complete" ] && exit 0

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
rm -rf "$root"
mkdir -p "$root" "$state/lists/partial" "$state/cache/archives/partial"
touch "$state/status"
arm_apt() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User=root \
        -o Dir::State::lists="$state/lists" -o Dir::State::status="$state/status" \
        -o Dir::Cache="$state/cache" -o Dir::Etc::sourceparts=- \
        -o Dir::Etc::sourcelist=/etc/apt/sources.list.d/debian.sources "$@"
}
arm_apt update
arm_apt -y --download-only --no-install-recommends install python3.11 libstdc++6
for package in "$state"/cache/archives/*.deb; do dpkg -x "$package" "$root"; done

"$python" -m pip install -q --no-compile --target "$root/site" --python-version 3.11 \
    --only-binary=:all: --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 \
    --platform manylinux2014_aarch64 "llvmlite>=0.50,<0.51" numpy ml_dtypes pytest pytest-timeout
# Emulated, Python would take minutes to compile these itself. Debian's own is the same version.
/usr/bin/python3.11 -m compileall -q -j 0 -x '/tests?/' "$root/site" "$root/usr/lib/python3.11"
touch "$root/.complete"
