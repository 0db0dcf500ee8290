#!/usr/bin/env bash
# Puts Debian 13's Bochs 3.0, which emulates AVX-512 and AVX-VNNI, into .tools/x86 together with
# its libraries and their loader. Debian 12's own Bochs lacks BF16 and AVX-VNNI.
# Needs Debian 12's apt, and root if the assembler for the firmware is not installed yet.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD/.tools/x86

if ! command -v as >/dev/null || ! command -v objcopy >/dev/null; then
    apt-get update -qq
    apt-get install -y -qq --no-install-recommends binutils >/dev/null
fi
[ -e "$root/.complete" ] && exit 0

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
rm -rf "$root"
mkdir -p "$root" "$state/lists/partial" "$state/cache/archives/partial"
touch "$state/status"
mirror=$(apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' |
    awk '$1 == "bookworm" && !seen++ { print $2 }')
keys=/usr/share/keyrings/debian-archive-keyring.gpg
echo "deb [signed-by=$keys] ${mirror:?apt has no source for Debian 12} trixie main" >"$state/list"
# The system's hooks are cleared, since they would act on the system's own caches.
cat >"$state/apt.conf" <<END
#clear APT::Update;
#clear DPkg::Post-Invoke;
APT::Sandbox::User "root";
Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false";
Acquire::Languages "none";
Acquire::Retries "3";
Dir::State "$state";
Dir::State::status "$state/status";
Dir::Cache "$state/cache";
Dir::Cache::pkgcache "pkgcache.bin";
Dir::Etc::sourcelist "$state/list";
Dir::Etc::sourceparts "-";
END
trixie_apt() { apt-get -qq -c "$state/apt.conf" "$@"; }
trixie_apt update --error-on=any
trixie_apt -y --download-only --no-install-recommends install bochs bochs-term bochsbios vgabios
# Of the rest that apt takes, such as systemd and icons, nothing is loaded.
for package in "$state"/cache/archives/{bochs,vgabios,lib,zlib}*.deb; do
    dpkg -x "$package" "$root"
done
touch "$root/.complete"
