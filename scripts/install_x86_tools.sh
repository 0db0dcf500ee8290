#!/usr/bin/env bash
# Installs Bochs, which emulates AVX-512, and the assembler for its firmware.
# Needs Debian 12's apt, and root if they are not installed yet.
set -euo pipefail

packages=(bochs bochs-term bochsbios vgabios binutils)
if [ "$(dpkg-query -W -f '${db:Status-Status}\n' "${packages[@]}" 2>/dev/null |
    grep -cx installed)" != "${#packages[@]}" ]; then
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
fi
