#!/bin/sh
# fetch.sh DIR: unpacks a QEMU that has vfio-user-pci, a kernel and busybox into DIR, unless they
# are there. They come from Debian 13 through the system's own mirror, and nothing is installed.
set -eu
root=$1
[ -e "$root/complete" ] && exit 0

rm -rf "$root"
mkdir -p "$root/apt/lists/partial" "$root/apt/archives/partial"
state=$(cd "$root/apt" && pwd)
# Debian's is the one that has this release's suite.
mirror=$(apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' |
    sed -n "s/^$(. /etc/os-release && [ "$ID" = debian ] && echo "$VERSION_CODENAME") //p" | head -n 1)
if [ -z "${mirror:=${DEBIAN_MIRROR:-}}" ]; then
    echo "apt knows no Debian mirror here: set DEBIAN_MIRROR, and install debian-archive-keyring" >&2
    exit 1
fi
for suite in trixie trixie-backports; do
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
done >"$state/sources.list"
: >"$state/status"

private() {
    tool=$1
    shift
    "$tool" -qq -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=- \
        -o Dir::State::Lists="$state/lists" -o Dir::State::Status="$state/status" \
        -o Dir::Cache="$state" -o Dir::Cache::Archives="$state/archives" \
        -o APT::Sandbox::User="$(id -un)" -o Debug::NoLocking=true -o Acquire::Retries=3 "$@"
}
private apt-get update
private apt-get install -y --download-only --no-install-recommends -t trixie-backports qemu-system-x86
kernel=$(private apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: \(linux-image-[0-9].*\)/\1/p')
(cd "$state/archives" && private apt-get download "$kernel" busybox-static)

for package in "$state"/archives/*.deb; do
    dpkg -x "$package" "$root"
done
rm -rf "$state"
touch "$root/complete"
