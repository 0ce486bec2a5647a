#!/usr/bin/env bash
# run.sh STAGE TESTS [PART...]: tests jobs that span three hosts. TESTS holds the test programs,
# and $OPENMPI5 is the prefix of an Open MPI 5.0 that STAGE has a BTL for.
set -euo pipefail
# shellcheck source=tests/hosts/cluster.sh
. "$(dirname "$0")/cluster.sh"
stage=$(realpath "$1") tests=$(realpath "$2")
toroid=$stage/bin/toroid
cd "$work"

fail() {
    cat log
    echo "failed: $*"
    exit 1
}

# soon COMMAND...: waits for the command to succeed.
soon() {
    for _ in $(seq 2400); do "$@" && return || sleep 0.1; done
    fail "never true: $*"
}

exist() { stat "$@" >/dev/null 2>&1; }

conformance() {
    all_passed() { [ "$(grep -c '^passed ' log)" = "$passes" ]; }
    "$tests/conformance" --batch >batches
    while read -r name ranks torus per_node passes; do
        local -x TOROID_TORUS=$torus TOROID_RANKS_PER_NODE=$per_node
        # Some ranks die or drop an endpoint. This mpirun lets the others live, but may never end.
        : >log
        job "$ranks" --enable-recovery "$tests/conformance" --batch "$name" >log 2>&1 &
        soon all_passed
        end_jobs
        echo "conformance $name: $(sort -u log | grep -c '^passed ') passed"
    done <batches
}

placement() {
    # Ranks 0 and 3 are on host a.
    job 6 --map-by node "$tests/cables" place >log 2>&1 || fail placement
    grep -qx '3 \[0, 1, 0\]' log || fail "a host's ranks are apart"
    printf '0 2 0 0\n1 0 0 0\n2 1 0 0\n' >map
    TOROID_MAP=map job 3 "$tests/cables" place >log 2>&1 || fail map
    grep -qx '0 \[2, 0, 0\]' log || fail "the map was ignored"
    ! TOROID_INTERFACE=hsn0 job 3 "$tests/cables" place >log 2>&1 || fail "a missing interface was used"
    grep -q 'no interface hsn0' log || fail "the missing interface was not named"
    echo "placement: passed"
}

# The solver takes as many iterations to the same solution as it does on one host.
solver() {
    solution() { grep -Eo '"(iterations|solution_norm)": *[0-9]+(\.[0-9]{3})?' log; }
    local solve=(bench dslash --lattice 4x4x4x8 --time 1ms --json)
    "$toroid" "${solve[@]}" -n 4 >log || fail "the solver on one host"
    solution >expected
    job 4 "$toroid" "${solve[@]}" >log || fail "the solver"
    solution | diff expected - || fail "the solver's result"
    echo "the solver: $(xargs <expected)"
}

# mpi_job RANKS PROGRAM ARGS...: builds and runs one of tests/mpi with the Open MPI on PATH.
mpi_job() {
    local launcher=("$toroid" mpirun)
    OMPI_CC=${CC:-cc} mpicc -std=gnu11 -O2 "$here/../mpi/$2.c" -o "$2" -pthread \
        -I"$stage/include" -L"$stage/lib" -Wl,-rpath,"$stage/lib" -ltoroid
    job "$1" "./$2" "${@:3}" >log 2>&1 || fail "MPI $2"
    echo "MPI $2, $(ompi_info --version | head -n 1): passed"
}

mpi() {
    # With a core each, ranks have longer rings and a higher eager limit.
    mpi_job 2 messages
    mpi_job 4 messages
    mpi_job 7 windows with-pt2pt
}

mpi5() { PATH=$OPENMPI5/bin:$PATH mpi_job 4 windows; }

qmp() {
    # shellcheck disable=SC2046
    cc -O2 $("$stage/bin/qmp-config" --cflags) "$here/../qmp/messages.c" -o qmp \
        $("$stage/bin/qmp-config" --ldflags --libs) -pthread
    launcher=(env -u TOROID_INTERFACE mpirun)
    job 4 ./qmp >log 2>&1 || fail QMP
    launcher=(mpirun)
    carried=$(on_head cat /sys/class/net/six-b/statistics/rx_bytes)
    [ "$carried" -gt 100000 ] || fail "the default route, over IPv6, carried $carried bytes"
    echo "QMP, over IPv6: passed"
}

# The cable stays out until the connections across it have ended.
heal() {
    is_cut_off() { [ -z "$(ip netns exec "$CLUSTER-b" ss -Htn state established dst 10.0.2.0/24 and not dst 10.0.2.2)" ]; }
    rm -f ready-*
    TOROID_HOST_TIMEOUT=120s job 6 "$tests/cables" stream >log 2>&1 &
    soon exist ready-{0..5}
    sleep 0.2
    cable b down
    soon is_cut_off
    cable b up
    touch healed
    wait $! || fail "a healed link"
    echo "a healed link: $(grep -m1 rounds log)"
}

silence() {
    rm -f ready-*
    TOROID_HOST_TIMEOUT=2s job 6 "$tests/cables" wait >log 2>&1 &
    soon exist ready-{0..5}
    cable b down
    local start=$SECONDS
    soon exist dead-{0,1,4,5}-{2,3}
    echo "a silent host: dead to every other rank after $((SECONDS - start)) s"
    soon exist dead-{2,3}-{4,5}
    for living in dead-{0,1,4,5}-{0,1,4,5} dead-{2,3}-{2,3}; do
        ! exist "$living" || fail "$living"
    done
    end_jobs
    cable b up
}

descriptors() {
    : >log
    (
        ulimit -n 200
        job 5 "$tests/cables" starve >log 2>&1
    ) &
    named() { [ "$(grep -c 'ulimit -n' log)" = 2 ]; }
    soon named
    end_jobs
    echo "no descriptor left: $(grep -m1 ulimit log)"
}

# Each host writes a file of the trace, and the first leads to the others.
trace() {
    TOROID_TRACE=solve job 4 "$toroid" bench dslash --lattice 4x4x4x8 --time 1ms >log || fail "a traced job"
    exist solve solve.{1,2} && "$toroid" trace solve >log 2>&1 || fail "its trace"
    grep -q 'on 3 hosts' log && [ "$(grep -c 'finalized$' log)" = 4 ] || fail "its summary"
    "$toroid" sim --trace solve >log && grep -q converged log || fail "its replay"
    echo "a trace on three hosts: passed"
}

one_host() {
    rm -f ready-* healed
    on_head timeout 300 mpirun --oversubscribe -n 2 "$tests/cables" stream >log 2>&1 </dev/null &
    soon exist ready-{0,1}
    on_head ss -Hltnp >ports
    touch healed
    wait $! || fail "a job on one host"
    grep -q mpirun ports && ! grep cables ports || fail "a job on one host listens"
    echo "a job on one host: no port"
}

shift 2
for part in ${@:-conformance placement solver trace mpi mpi5 qmp heal one_host descriptors silence}; do
    $part
done
