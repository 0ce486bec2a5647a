#!/bin/sh
# install.sh ROOT [HEADERS]: builds the shim for the Open MPI on PATH against the libtoroid in
# ROOT/lib, and puts it in ROOT/lib/toroid/openmpi-X.Y. HEADERS stands in for Open MPI's include
# folder where that lacks the internal headers.
set -eu
# As `install` does, whatever the installer's own mask.
umask 022
root=$1 headers=${2:-}
decline() {
    echo "The BTL for Open MPI is not installed: $1." >&2
    [ -z "$headers" ]
    exit
}

command -v ompi_info >/dev/null && command -v mpicc >/dev/null || decline "PATH has no ompi_info and mpicc"
series=$(ompi_info --version | sed -n 's/^Open MPI v\([0-9]*\.[0-9]*\).*/\1/p')
case $series in 4.1 | 5.0) ;; *) decline "it needs Open MPI 4.1 or 5.0, and PATH has $series" ;; esac

includes= found=
for folder in $headers $(mpicc --showme:incdirs); do
    for folder in "$folder" "$folder/openmpi"; do
        includes="$includes -isystem $folder"
        [ -e "$folder/opal/mca/btl/btl.h" ] && found=yes
    done
done
[ -n "$found" ] || decline "this Open MPI lacks its internal headers, so set OMPI_HEADERS (see docs/mpi.md)"
libraries=$(mpicc --showme:libdirs | sed 's/[^ ][^ ]*/-L& -Wl,-rpath,&/g')

folder=$root/lib/toroid/openmpi-$series
mkdir -p "$folder"
shim=$(dirname "$0")/shim
build="${CC:-cc} -std=gnu11 -O2 -fPIC -fno-plt -shared -Wall -Wextra -Werror -Wno-unused-parameter -Wl,-z,defs $includes"
$build "$shim/gate.c" -o "$folder/mca_btl_toroid.so" -ldl
[ "$series" = 4.1 ] || $build "$shim/pmix.c" -o "$folder/mca_pmix_toroid.so" -ldl
# shellcheck disable=SC2086
$build "$shim/component.c" "$shim/module.c" -o "$folder/toroid_shim.so" \
    -L"$root/lib" -Wl,-rpath,'$ORIGIN/../..' -ltoroid $libraries -lopen-pal
echo "Installed the BTL for Open MPI $series in $folder"
