/* MPI_THREAD_MULTIPLE: several threads of each rank send, receive and put at once. */
#include <pthread.h>

#include "harness.h"

enum { THREADS = 4, ROUNDS = 60, LARGEST = 1100000 };
static MPI_Win window;

static void *converse(void *argument) {
    size_t thread = (size_t)argument, sent = 0;
    uint8_t *out = malloc(LARGEST), *in = malloc(LARGEST);
    for (int round = 0; round < ROUNDS; round++) {
        int len = LARGEST >> (round + 5 * thread) % 21;
        MPI_Sendrecv(fill(out, len, rank + thread + round), len, MPI_BYTE, next, thread, in, len, MPI_BYTE, previous, thread,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(in, len, previous + thread + round));
        MPI_Put(out, len, MPI_BYTE, next, thread * LARGEST, len, MPI_BYTE, window);
        MPI_Win_flush(next, window);
        MPI_Get(in, len, MPI_BYTE, next, thread * LARGEST, len, MPI_BYTE, window);
        MPI_Win_flush(next, window);
        CHECK(holds(in, len, rank + thread + round));
        sent += 3 * len;
    }
    free(out), free(in);
    return (void *)sent;
}

static size_t threads_share_a_communicator_and_a_window(void) {
    static uint8_t memory[THREADS * LARGEST];
    pthread_t threads[THREADS];
    size_t sent = 0;
    MPI_Win_create(memory, sizeof memory, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (size_t i = 0; i < THREADS; i++) CHECK(pthread_create(&threads[i], NULL, converse, (void *)i) == 0);
    for (size_t i = 0; i < THREADS; i++) {
        void *own;
        pthread_join(threads[i], &own);
        sent += (size_t)own;
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    return sent;
}

int main(void) {
    start(MPI_THREAD_MULTIPLE);
    return run_all(&(struct test)TEST(threads_share_a_communicator_and_a_window), 1);
}
