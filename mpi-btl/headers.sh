#!/bin/sh
# headers.sh DIR: puts Open MPI 5.0's internal headers in DIR, for an Open MPI on PATH that came
# without them, as conda-forge's does. They are Debian 13's, set to that Open MPI's CUDA support.
set -eu
. "$(dirname "$0")/../tests/trixie.sh"
mkdir -p "$1"
headers=$(cd "$1" && pwd) work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

use_trixie apt
private apt-get download libopenmpi-dev libpmix-dev
private apt-get source --download-only openmpi >/dev/null
for package in *.deb; do dpkg -x "$package" package; done
cp -R package/usr/lib/*/openmpi/include/openmpi/opal* package/usr/lib/*/pmix2/include/pmix*.h "$headers"
# The package leaves these out.
tar -xf openmpi_*.orig.tar.* -C "$headers" --strip-components=1 --wildcards '*/opal/mca/threads/pthreads/*.h'

ompi_info --all --parsable | grep -q '^mca:mpi:base:param:mpi_built_with_cuda_support:value:true' && cuda=1 || cuda=0
sed -i -E "s/^(#define OPAL_CUDA(_GDR)?_SUPPORT) .*/\1 $cuda/" "$headers/opal_config.h"
