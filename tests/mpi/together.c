/* MPI and am_* in one program. `outer` opens the endpoint before MPI_Init, `inner` after it, and
 * with `dies` rank 1 is killed while the others wait for it. */
#include <signal.h>
#include <toroid.h>

#include "harness.h"

static am_endpoint *ep;

static size_t an_id_sent_by_mpi_takes_a_put(void) {
    static uint8_t out[100000], in[sizeof out];
    am_buf own, theirs;
    am_event event;
    CHECK(am_rank(ep) == (uint32_t)rank && am_size(ep) == (uint32_t)ranks);
    OK(am_register(ep, in, sizeof in, AM_PBUF, &own));
    MPI_Sendrecv(&own, sizeof own, MPI_BYTE, previous, 0, &theirs, sizeof own, MPI_BYTE, next, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    OK(am_put(ep, fill(out, sizeof out, rank), sizeof out, theirs, 0, 0, AM_NO_LOCAL_EVENT));
    CHECK(am_wait_event(ep, &event, AM_FOREVER) == AM_OK && event.kind == AM_EVENT_WRITTEN);
    CHECK(holds(in, sizeof in, previous));
    return sizeof own;
}

static size_t the_endpoint_closes_before_mpi(void) {
    size_t sent = an_id_sent_by_mpi_takes_a_put();
    OK(am_finalize(ep));
    return sent;
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    int outer = strcmp(argv[1], "outer") == 0;
    if (outer) OK(am_init(&ep));
    start(MPI_THREAD_SINGLE);
    if (strcmp(argv[1], "dies") == 0) {
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 1) raise(SIGKILL);
        return MPI_Barrier(MPI_COMM_WORLD);
    }
    if (outer) return run_all(&(struct test)TEST(an_id_sent_by_mpi_takes_a_put), 1) || am_finalize(ep) != AM_OK;
    OK(am_init(&ep));
    return run_all(&(struct test)TEST(the_endpoint_closes_before_mpi), 1);
}
