/* Atomics, pieces, batches, teams and halo plans, as C reaches them. It needs an even number of ranks. */
#include <string.h>
#include <toroid.h>

#include "check.h"

enum { MAX_RANKS = 8 };

static void transfers(am_endpoint *ep) {
    uint64_t window[16] = {0}, source[6] = {1, 2, 3, 4, 5, 6}, back[6] = {0}, old = 0;
    am_buf mine, ids[MAX_RANKS];
    OK(am_register(ep, window, sizeof window, AM_PBUF, &mine));
    OK(am_allgather(ep, &mine, ids, sizeof mine));
    am_buf next = ids[(am_rank(ep) + 1) % am_size(ep)];
    const uint32_t quiet = AM_NO_LOCAL_EVENT | AM_NO_REMOTE_EVENT;

    am_stride transposed[] = {{3, 8, 32}, {2, 24, 8}};
    OK(am_put_strided(ep, source, 8, transposed, 2, next, 8, 0, quiet));
    OK(am_get_strided(ep, back, 8, transposed, 2, next, 8, 0, quiet));
    OK(am_flush(ep));
    CHECK(!memcmp(source, back, sizeof back));
    am_piece swapped[] = {{0, 8, 8}, {8, 0, 8}};
    OK(am_put_pieces(ep, source, swapped, 2, next, 96, 0, quiet));
    OK(am_get_pieces(ep, back, swapped, 2, next, 8, 0, quiet));
    OK(am_put_pieces(ep, NULL, NULL, 0, next, 0, 0, quiet));

    uint32_t narrow = 9;
    am_event event;
    OK(am_atomic32(ep, AM_ATOMIC_COMPARE_SWAP, 40, 0, &narrow, next, 0, 0, quiet));
    OK(am_atomic64(ep, AM_ATOMIC_OR, 1, 0, NULL, next, 0, 77, AM_NO_REMOTE_EVENT));
    OK(am_wait_event(ep, &event, AM_FOREVER));
    CHECK(event.kind == AM_EVENT_ATOMIC_DONE && event.tag == 77 && event.len == 8 && narrow == 0);
    GIVES(AM_EINVAL, am_atomic64(ep, AM_ATOMIC_XOR + 1, 1, 0, NULL, next, 0, 0, quiet));

    size_t posted;
    am_operation batch[] = {
        {.kind = AM_OP_PUT, .flags = quiet, .local = &source[5], .len = 8, .buf = next, .offset = 120},
        {.kind = AM_OP_ATOMIC, .flags = quiet, .local = &old, .len = 8, .buf = next, .op = AM_ATOMIC_ADD, .operand = 1},
        {.kind = AM_OP_GET, .flags = quiet, .local = &back[5], .len = 8, .buf = next},
        {.kind = AM_OP_PUT},
    };
    GIVES(AM_ESTALE, am_batch(ep, batch, 4, &posted));
    OK(am_flush(ep));
    OK(am_barrier(ep));
    CHECK(posted == 3 && old == 41 && back[0] == 4 && back[1] == 1 && back[5] == 42);
    uint64_t expected[] = {42, 1, 4, 0, 0, 2, 5, 0, 0, 3, 6, 0, 2, 1, 0, 6};
    CHECK(!memcmp(window, expected, sizeof window));
    OK(am_unregister(ep, mine));
}

static void collectives(am_endpoint *ep) {
    am_team *team;
    uint32_t rank = am_rank(ep), size = am_size(ep) / 2, all[MAX_RANKS], turned[MAX_RANKS];
    OK(am_team_split(am_world(ep), rank % 2, 0, &team));
    CHECK(am_team_size(team) == size && am_team_index(team) == rank / 2 && am_team_rank_of(team, 0) == rank % 2);
    OK(am_team_allgather(team, &rank, all, sizeof rank));
    OK(am_alltoall(team, all, turned, sizeof rank));
    CHECK(turned[0] == rank && turned[size - 1] == rank);
    double half = 0.5, sum;
    OK(am_allreduce(team, &half, &sum, 1, AM_DOUBLE, AM_SUM));
    int32_t own = -(int32_t)rank, least = 1;
    OK(am_reduce(team, &own, rank < 2 ? &least : NULL, 1, AM_INT32, AM_MIN, 0));
    OK(am_barrier_notify(team));
    OK(am_barrier_wait(team));
    OK(am_broadcast(team, &least, sizeof least, 0));
    CHECK(sum == size / 2. && least == -(int32_t)all[size - 1]);
    GIVES(AM_EINVAL, am_allreduce(team, &half, &sum, 1, AM_DOUBLE + 1, AM_SUM));
    GIVES(AM_EINVAL, am_allreduce(team, &half, &sum, 1, AM_SUM, AM_DOUBLE));
    GIVES(AM_EINVAL, am_team_barrier(NULL));
    am_team_free(team);
}

static void halos(am_endpoint *ep) {
    am_lattice lattice = {.dims = 2, .extents = {3, 24}, .element = sizeof(uint32_t), .depth = {1, 1}, .corners = 1};
    am_block block;
    am_halo *halo;
    OK(am_lattice_block(ep, &lattice, &block));
    uint32_t *field = calloc(1, block.bytes), row = block.strides[1] / sizeof *field, *site = field + block.first / sizeof *field;
    OK(am_halo_create(ep, &lattice, field, &halo));
    for (uint32_t y = 0; y < block.extents[1]; y++)
        for (uint32_t x = 0; x < block.extents[0]; x++) site[y * row + x] = (block.origin[1] + y) * 3 + block.origin[0] + x;
    OK(am_halo_release(halo));
    OK(am_halo_start(halo));
    OK(am_halo_wait(halo));
    CHECK(field[0] == (block.origin[1] + 23) % 24 * 3 + (block.origin[0] + 2) % 3);
    am_halo_free(halo);

    uint32_t rank = am_rank(ep);
    am_face send = {rank ^ 1, 0, 4}, receive = {rank ^ 1, 4, 4};
    field[0] = rank;
    OK(am_halo_from_faces(ep, field, 8, &send, 1, &receive, 1, &halo));
    OK(am_halo_start(halo));
    OK(am_halo_wait(halo));
    CHECK(field[1] == (rank ^ 1));
    am_halo_free(halo);

    void *cramped; /* rank 0 leaves no room for the ghosts */
    am_buf id;
    OK(am_alloc(ep, rank ? block.bytes : block.bytes / 2, &cramped));
    GIVES(AM_EINVAL, am_halo_create(ep, &lattice, cramped, &halo));
    CHECK(strstr(am_last_error(), rank ? "other ranks" : "allocate more"));
    GIVES(AM_EINVAL, am_register(ep, (char *)cramped + 1, block.bytes, AM_PBUF, &id));
    OK(am_free(ep, cramped));

    lattice.extents[1] = 23;
    GIVES(AM_EINVAL, am_halo_create(ep, &lattice, field, &halo));
    CHECK(strstr(am_last_error(), "would work"));
    lattice.dims = 6;
    GIVES(AM_EINVAL, am_lattice_block(ep, &lattice, &block));
    free(field);
}

int main(void) {
    am_endpoint *ep;
    OK(am_init(&ep));
    transfers(ep);
    collectives(ep);
    halos(ep);
    OK(am_finalize(ep));
    return 0;
}
