/* One message of more than 2 GiB, from rank 0 to rank 1. */
#define _GNU_SOURCE
#include <sys/mman.h>
#include <unistd.h>

#include "harness.h"

enum { BLOCK = 1 << 20, BLOCKS = 2049 };

/* So that it takes little memory, most blocks of the buffer are one block, mapped again and again. */
static int is_its_own(size_t block) { return block % 256 < 2; }

static size_t a_message_of_over_2_gib_arrives_whole(void) {
    const size_t len = (size_t)BLOCKS * BLOCK;
    const int both = PROT_READ | PROT_WRITE, common = memfd_create("block", 0);
    uint8_t *bytes = mmap(NULL, len, both, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(bytes != MAP_FAILED && ftruncate(common, BLOCK) == 0);
    for (size_t block = 0; block < BLOCKS; block++) {
        uint8_t *start = bytes + block * BLOCK;
        if (!is_its_own(block)) CHECK(mmap(start, BLOCK, both, MAP_SHARED | MAP_FIXED | MAP_POPULATE, common, 0) == start);
        if (rank == 0 && (is_its_own(block) || block == 2)) fill(start, BLOCK, block + block / 256 * 3);
    }
    if (rank == 0) MPI_Send(bytes, len / 8, MPI_UINT64_T, 1, 0, MPI_COMM_WORLD);
    if (rank == 1) {
        MPI_Status status;
        int count;
        MPI_Recv(bytes, len / 8, MPI_UINT64_T, 0, 0, MPI_COMM_WORLD, &status);
        MPI_Get_count(&status, MPI_UINT64_T, &count);
        CHECK(count == (int)(len / 8));
        for (size_t block = 0; block < BLOCKS; block++)
            if (is_its_own(block) || block == 2) CHECK(holds(bytes + block * BLOCK, BLOCK, block + block / 256 * 3));
    }
    return rank == 0 ? len : 0;
}

int main(void) {
    start(MPI_THREAD_SINGLE);
    return run_all(&(struct test)TEST(a_message_of_over_2_gib_arrives_whole), 1);
}
