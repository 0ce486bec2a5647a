/* One-sided calls on every kind of window. */
#include "harness.h"

enum { LEN = 700001, ROUNDS = 200 };

static MPI_Win expose(void *memory, size_t len) {
    MPI_Win window;
    MPI_Win_create(memory, len, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    return window;
}

static size_t puts_and_gets_finish_at_a_fence(void) {
    static uint8_t memory[LEN], out[LEN], in[LEN];
    MPI_Win window = expose(memory, LEN);
    size_t moved = 0;
    for (int len = 1; len < LEN; len *= 5) {
        MPI_Win_fence(0, window);
        MPI_Put(fill(out, len, rank + len), len, MPI_BYTE, next, 3, len, MPI_BYTE, window);
        MPI_Win_fence(0, window);
        CHECK(holds(memory + 3, len, previous + len));
        MPI_Get(in, len, MPI_BYTE, next, 3, len, MPI_BYTE, window);
        MPI_Win_fence(0, window);
        CHECK(holds(in, len, rank + len));
        moved += 2 * len;
    }
    MPI_Win_free(&window);
    return moved;
}

static size_t a_strided_put_finishes_between_start_and_complete(void) {
    static int memory[2 * ROUNDS], out[ROUNDS];
    MPI_Win window = expose(memory, sizeof memory);
    MPI_Group all, origin, target;
    MPI_Datatype even;
    MPI_Win_get_group(window, &all);
    MPI_Group_incl(all, 1, &previous, &origin), MPI_Group_incl(all, 1, &next, &target);
    MPI_Type_vector(ROUNDS, 1, 2, MPI_INT, &even), MPI_Type_commit(&even);
    for (int i = 0; i < ROUNDS; i++) out[i] = 1 + rank + i;
    MPI_Win_post(origin, 0, window), MPI_Win_start(target, 0, window);
    MPI_Put(out, ROUNDS, MPI_INT, next, 0, 1, even, window);
    MPI_Win_complete(window), MPI_Win_wait(window);
    for (int i = 0; i < ROUNDS; i++) CHECK(memory[2 * i] == 1 + previous + i && memory[2 * i + 1] == 0);
    MPI_Type_free(&even), MPI_Win_free(&window);
    return sizeof out;
}

static size_t no_update_of_a_shared_counter_is_lost(void) {
    static long counters[3];
    MPI_Win window = expose(counters, sizeof counters);
    const long one = 1;
    long last = -1, ticket, seen = 0, expected;
    MPI_Win_lock_all(0, window);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Accumulate(&one, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_SUM, window);
        MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, sizeof one, MPI_SUM, window);
        MPI_Win_flush(0, window);
        CHECK(ticket > last);
        last = ticket;
        do {
            long raised = (expected = seen) + 1;
            MPI_Compare_and_swap(&raised, &expected, &seen, MPI_LONG, 0, 2 * sizeof one, window);
            MPI_Win_flush(0, window);
        } while (seen != expected);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    for (int i = 0; rank == 0 && i < 3; i++) CHECK(counters[i] == ROUNDS * ranks);
    return rank == 0 ? 0 : 3 * ROUNDS * sizeof one;
}

/* With this promise Open MPI uses the card's atomics, where otherwise it locks, gets and puts. */
static size_t single_words_of_both_widths_are_updated_by_the_card(void) {
    static struct { int64_t wide; int32_t narrow[2]; } words;
    MPI_Win window;
    MPI_Info info;
    MPI_Info_create(&info), MPI_Info_set(info, "acc_single_intrinsic", "true");
    MPI_Win_create(&words, sizeof words, 1, info, MPI_COMM_WORLD, &window);
    const struct { MPI_Op op; int32_t operand, after; } steps[] = {
        {MPI_REPLACE, 12, 12}, {MPI_SUM, -2, 10}, {MPI_BOR, 5, 15}, {MPI_BAND, 6, 6}, {MPI_BXOR, 3, 5}};
    MPI_Win_lock_all(0, window);
    for (size_t i = 0; i < COUNT(steps); i++) {
        int64_t operand = steps[i].operand, wide;
        int32_t narrow, before = i ? steps[i - 1].after : 0;
        MPI_Fetch_and_op(&operand, &wide, MPI_INT64_T, next, 0, steps[i].op, window);
        MPI_Fetch_and_op(&steps[i].operand, &narrow, MPI_INT32_T, next, sizeof wide, steps[i].op, window);
        MPI_Win_flush(next, window);
        CHECK(wide == before && narrow == before);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window), MPI_Info_free(&info);
    CHECK(words.wide == 5 && words.narrow[0] == 5 && words.narrow[1] == 0);
    return COUNT(steps) * 12;
}

static size_t a_target_that_makes_no_call_is_still_written(void) {
    static volatile long flag;
    MPI_Win window = expose((void *)&flag, sizeof flag);
    const long raised = 1;
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
        MPI_Put(&raised, 1, MPI_LONG, 1, 0, 1, MPI_LONG, window);
        MPI_Win_unlock(1, window);
    }
    while (rank == 1 && !flag) {}
    MPI_Win_free(&window);
    return rank == 0 ? sizeof raised : 0;
}

static size_t a_dynamic_window_follows_what_is_attached(void) {
    static uint8_t out[LEN], in[LEN];
    MPI_Win window;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int round = 0; round < 3; round++) {
        uint8_t *memory = malloc(LEN);
        MPI_Aint own = (MPI_Aint)memory, theirs;
        MPI_Request request;
        MPI_Win_attach(window, memory, LEN);
        MPI_Sendrecv(&own, 1, MPI_AINT, previous, 0, &theirs, 1, MPI_AINT, next, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
        MPI_Put(fill(out, LEN, rank + round), LEN, MPI_BYTE, next, theirs, LEN, MPI_BYTE, window);
        MPI_Win_flush(next, window);
        MPI_Rget(in, LEN, MPI_BYTE, next, theirs, LEN, MPI_BYTE, window, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Win_unlock(next, window);
        MPI_Barrier(MPI_COMM_WORLD);
        CHECK(holds(in, LEN, rank + round) && holds(memory, LEN, previous + round));
        MPI_Win_detach(window, memory), free(memory);
    }
    MPI_Win_free(&window);
    return 6 * LEN;
}

static size_t a_window_over_constants_can_be_read(void) {
    static const long table[4096] = {7, 8, 9};
    MPI_Win window = expose((void *)table, sizeof table);
    long second = 0;
    MPI_Win_fence(0, window);
    MPI_Get(&second, 1, MPI_LONG, next, sizeof second, 1, MPI_LONG, window);
    MPI_Win_fence(0, window);
    CHECK(second == 8);
    MPI_Win_free(&window);
    return sizeof second;
}

static size_t words_at_odd_addresses_are_updated(void) {
    static _Alignas(8) uint8_t memory[32];
    MPI_Win window = expose(memory, sizeof memory);
    const long zero = 0, one = 1;
    long added, swapped;
    MPI_Win_lock_all(0, window);
    MPI_Fetch_and_op(&one, &added, MPI_LONG, next, 1, MPI_SUM, window);
    MPI_Compare_and_swap(&one, &zero, &swapped, MPI_LONG, next, 12, window);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    CHECK(!added && !swapped && !memcmp(memory + 1, &one, sizeof one) && !memcmp(memory + 12, &one, sizeof one));
    return 2 * sizeof one;
}

/* On one host Open MPI shares it by itself, and the card carries only the fences. */
static size_t an_allocated_window_is_updated_and_read(void) {
    long *memory, old, now;
    const long one = 1;
    MPI_Win window;
    MPI_Win_allocate(sizeof *memory, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
    *memory = rank;
    MPI_Win_fence(0, window);
    MPI_Fetch_and_op(&one, &old, MPI_LONG, next, 0, MPI_SUM, window);
    MPI_Win_fence(0, window);
    MPI_Get(&now, 1, MPI_LONG, next, 0, 1, MPI_LONG, window);
    MPI_Win_fence(0, window);
    CHECK(old == next && now == next + 1);
    MPI_Win_free(&window);
    return 1;
}

/* Any argument leaves out the last test, which osc/pt2pt cannot pass: it needs the target to call MPI. */
int main(int argc, char **argv) {
    (void)argv;
    const struct test tests[] = {
        TEST(puts_and_gets_finish_at_a_fence),
        TEST(a_strided_put_finishes_between_start_and_complete),
        TEST(no_update_of_a_shared_counter_is_lost),
        TEST(single_words_of_both_widths_are_updated_by_the_card),
        TEST(a_dynamic_window_follows_what_is_attached),
        TEST(a_window_over_constants_can_be_read),
        TEST(words_at_odd_addresses_are_updated),
        TEST(an_allocated_window_is_updated_and_read),
        TEST(a_target_that_makes_no_call_is_still_written),
    };
    start(MPI_THREAD_SINGLE);
    return run_all(tests, COUNT(tests) - (argc > 1));
}
