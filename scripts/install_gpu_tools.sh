#!/bin/bash
# Installs what the GPU tests use into .tools/gpu, on x86-64 Debian 12 with micromamba and pip.
# It needs no root rights, changes nothing outside that folder, and skips what is already there.
#
#   pocl/     conda-forge's pocl 7.1, an OpenCL driver that runs SPIR-V on the CPU
#   debian/   pocl 3.1, which takes no SPIR-V and so must fail the probe; spirv-val; Intel's ocloc
#   nvidia/   ptxas, unless one that is new enough is on the PATH
set -euo pipefail
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools/gpu
mkdir -p "$tools"

install_pocl() {
    micromamba create -y -q -p "$tools/pocl" --override-channels -c conda-forge pocl-cpu=7.1
}

install_debian() {
    local apt=$tools/apt
    mkdir -p "$apt/lists/partial" "$apt/cache/archives/partial"
    local options=(-qq -o "Dir::State::lists=$apt/lists" -o "Dir::Cache=$apt/cache"
        -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
    apt-get "${options[@]}" update || echo "some package lists could not be fetched" >&2
    apt-get "${options[@]}" install -y --download-only --reinstall --no-install-recommends \
        pocl-opencl-icd libpocl2 libpocl2-common spirv-tools intel-opencl-icd
    for package in "$apt"/cache/archives/*.deb; do
        dpkg -x "$package" "$tools/debian"
    done
    rm -r "$apt"
}

install_nvidia() {
    mkdir -p "$tools/nvidia"
    PYTHONPATH=$tools/../../tests python3 -c 'from support.programs import find; find("ptxas")' \
        2>/dev/null ||
        python3 -m pip install -q --no-deps --target "$tools/nvidia" nvidia-cuda-nvcc-cu12==12.9.86
}

for part in pocl debian nvidia; do
    if [ ! -e "$tools/$part/.complete" ]; then
        rm -rf "${tools:?}/$part"
        "install_$part"
        touch "$tools/$part/.complete"
    fi
done
echo "GPU tools are in $tools"
