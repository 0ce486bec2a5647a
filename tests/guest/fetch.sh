#!/bin/sh
# fetch.sh DIR: unpacks a QEMU that has vfio-user-pci, a kernel and busybox into DIR, unless they
# are there. They come from Debian 13 through the system's own mirror, and nothing is installed.
set -eu
root=$1
[ -e "$root/complete" ] && exit 0

rm -rf "$root"
. "$(dirname "$0")/../trixie.sh"
use_trixie "$root/apt"
private apt-get install -y --download-only --no-install-recommends -t trixie-backports qemu-system-x86
kernel=$(private apt-cache depends linux-image-cloud-amd64 | sed -n 's/.*Depends: \(linux-image-[0-9].*\)/\1/p')
(cd "$state/archives" && private apt-get download "$kernel" busybox-static)

for package in "$state"/archives/*.deb; do
    dpkg -x "$package" "$root"
done
rm -rf "$state"
touch "$root/complete"
