/* What the MPI tests share: checks, seeded bytes, and proof from the card that Toroid carried them. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../c/check.h"

static int rank, ranks, next, previous;

#define COUNT(array) (sizeof(array) / sizeof *(array))

static inline uint8_t byte_at(size_t seed, size_t at) { return seed * 31 + at + (at >> 8) * 7 + (at >> 20) * 13; }

static inline uint8_t *fill(uint8_t *bytes, size_t len, size_t seed) {
    CHECK(bytes || !len);
    for (size_t at = 0; at < len; at++) bytes[at] = byte_at(seed, at);
    return bytes;
}

static inline int holds(const uint8_t *bytes, size_t len, size_t seed) {
    uint8_t wrong = 0;
    for (size_t at = 0; at < len; at++) wrong |= bytes[at] ^ byte_at(seed, at);
    return !wrong;
}

static MPI_T_pvar_session session;
static MPI_T_pvar_handle counter;

static inline unsigned long long card_bytes(void) {
    unsigned long long bytes;
    CHECK(MPI_T_pvar_read(session, counter, &bytes) == MPI_SUCCESS);
    return bytes;
}

/* Every rank runs it. It returns the bytes that this rank is known to have sent or fetched. */
struct test {
    const char *name;
    size_t (*run)(void);
};
#define TEST(function) {#function, function}

static inline void start(int threads) {
    int provided, index, count;
    MPI_Init_thread(NULL, NULL, threads, &provided);
    CHECK(provided >= threads);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    CHECK(MPI_T_pvar_get_index("btl_toroid_card_bytes", MPI_T_PVAR_CLASS_COUNTER, &index) == MPI_SUCCESS);
    MPI_T_pvar_session_create(&session);
    MPI_T_pvar_handle_alloc(session, index, NULL, &counter, &count);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
}

/* Runs the tests, each of which must move its bytes through the cards, and ends MPI. */
static inline int run_all(const struct test *tests, size_t count) {
    for (const struct test *test = tests; test < tests + count; test++) {
        unsigned long long before = card_bytes();
        MPI_Barrier(MPI_COMM_WORLD);
        unsigned long long sums[2] = {test->run()};
        MPI_Barrier(MPI_COMM_WORLD);
        sums[1] = card_bytes() - before;
        MPI_Allreduce(MPI_IN_PLACE, sums, 2, MPI_UNSIGNED_LONG_LONG, MPI_SUM, MPI_COMM_WORLD);
        if (rank == 0) printf("  %s: %llu bytes sent, %llu carried\n", test->name, sums[0], sums[1]);
        CHECK(sums[0] > 0 && sums[1] >= sums[0]);
    }
    MPI_T_pvar_session_free(&session);
    MPI_T_finalize();
    return MPI_Finalize();
}
