/* Rank 0 makes the given number of 8-byte puts, for count_instructions.sh. */
#include <toroid.h>

#include "check.h"

int main(int argc, char **argv) {
    CHECK(argc == 2);
    uint64_t count = strtoull(argv[1], NULL, 10), *word;
    am_endpoint *ep;
    am_buf mine, ids[2];
    am_event event;
    OK(am_init(&ep));
    OK(am_alloc(ep, sizeof *word, (void **)&word));
    OK(am_register(ep, word, sizeof *word, AM_PBUF, &mine));
    OK(am_allgather(ep, &mine, ids, sizeof mine));
    uint32_t rank = am_rank(ep);
    for (uint64_t i = 0; i < count; i++) {
        /* The answer keeps the sender from running ahead, which is not the warm path. */
        if (rank == 0) OK(am_put(ep, word, sizeof *word, ids[1], 0, i, AM_NO_LOCAL_EVENT));
        if (rank == 1 || i % 64 == 63) OK(am_wait_event(ep, &event, AM_FOREVER));
        if (rank == 1 && i % 64 == 63) OK(am_put(ep, NULL, 0, ids[0], 0, i, AM_NO_LOCAL_EVENT));
    }
    OK(am_finalize(ep));
    return 0;
}
