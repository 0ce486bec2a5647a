#!/bin/sh
# compare_halo.sh TOROID QMP_PROGRAM MPI_PROGRAM: runs both builds of halo_speed.c in turn on two
# ranks, and prints the medians of five rounds.
set -eu
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
edges="4 8 12 16 24 32"
# shellcheck disable=SC2086
for mode in "persistent alloc" "cycle alloc" "persistent malloc"; do
    echo "# $mode: L, Open MPI (us), QMP (us), ratio"
    for _ in 1 2 3 4 5; do
        mpirun -n 2 "$3" $mode $edges | sed 's/^/mpi /'
        "$1" run -n 2 -- "$2" $mode $edges | sed 's/^/qmp /'
    done | sort -k2,2n -k1,1 -k3,3g | awk '
        ++seen[$1, $2] != 3 { next }
        $1 == "mpi" { mpi = $3; next }
        { printf "%3d %10.2f %10.2f %6.2f\n", $2, mpi, $3, mpi / $3; logs += log(mpi / $3); rows++ }
        END { printf "geometric mean %.2f\n", exp(logs / rows) }'
done
