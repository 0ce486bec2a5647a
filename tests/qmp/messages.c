/* QMP's messages. */
#include <pthread.h>
#include <unistd.h>

#include "harness.h"

static int next, previous;

static unsigned char pattern(int from, int mark, size_t at) { return (unsigned char)(from * 31 + mark * 7 + at + at / 251); }

static void fill(unsigned char *bytes, size_t len, int mark) {
    for (size_t at = 0; at < len; at++) bytes[at] = pattern(node, mark, at);
}

static int holds(const unsigned char *bytes, size_t len, int from, int mark) {
    for (size_t at = 0; at < len; at++)
        if (bytes[at] != pattern(from, mark, at)) return 0;
    return 1;
}

typedef QMP_msghandle_t declaration(QMP_comm_t, QMP_msgmem_t, int, int);

static QMP_msghandle_t started(declaration *declare, QMP_comm_t comm, QMP_msgmem_t memory, int peer) {
    QMP_msghandle_t handle = declare(comm, memory, peer, 0);
    QMP_free_msgmem(memory);
    SUCCEEDS(QMP_start(handle));
    return handle;
}

static QMP_msghandle_t send_on(void *bytes, size_t len) {
    return started(QMP_comm_declare_send_to, QMP_comm_get_default(), QMP_declare_msgmem(bytes, len), next);
}

static QMP_msghandle_t receive(void *bytes, size_t len) {
    return started(QMP_comm_declare_receive_from, QMP_comm_get_default(), QMP_declare_msgmem(bytes, len), previous);
}

static void finish(QMP_msghandle_t handle) {
    SUCCEEDS(QMP_wait(handle));
    REQUIRE(QMP_is_complete(handle));
    QMP_free_msghandle(handle);
}

static const size_t LENGTHS[] = {0, 1, 33, 4096, 4097, 100000, 300001};
#define FOR_EACH_LENGTH(len) for (size_t index = 0, len; index < sizeof LENGTHS / sizeof *LENGTHS && (len = LENGTHS[index], 1); index++)

static void any_length_arrives_in_any_memory_and_may_be_shorter_than_its_receive(void) {
    FOR_EACH_LENGTH(len) for (int kind = 0; kind < 4; kind++) {
        size_t room = len + (kind & 2 ? 5000 : 0);
        QMP_mem_t *memory = QMP_allocate_memory(len + room + 2);
        unsigned char *plain = malloc(len + room + 2), *out = kind & 1 ? plain : QMP_get_memory_pointer(memory), *in = out + len + 1;
        fill(out, len, kind);
        memset(in, 0xee, room + 1);
        QMP_msghandle_t sending = send_on(out, len);
        finish(receive(in, room)), finish(sending);
        REQUIRE(holds(in, len, previous, kind));
        for (size_t at = len; at <= room; at++) REQUIRE(in[at] == 0xee);
        QMP_free_memory(memory), free(plain);
    }
}

static void nothing_lands_before_the_receive_starts(void) {
    FOR_EACH_LENGTH(len) {
        QMP_mem_t *memory = QMP_allocate_memory(2 * len);
        unsigned char *out = QMP_get_memory_pointer(memory), *in = out + len;
        fill(out, len, 1);
        QMP_msghandle_t receiving = receive(in, len);
        finish(send_on(out, len));
        SUCCEEDS(QMP_wait(receiving));
        fill(out, len, 2);
        QMP_msghandle_t sending = send_on(out, len);
        SUCCEEDS(QMP_barrier());
        REQUIRE(QMP_is_complete(sending) == (len <= 4096) && holds(in, len, previous, 1));
        SUCCEEDS(QMP_barrier());
        SUCCEEDS(QMP_start(receiving));
        while (!QMP_is_complete(receiving)) {}
        REQUIRE(holds(in, len, previous, 2));
        finish(sending), finish(receiving), QMP_free_memory(memory);
    }
}

/* More than a ring holds, and more than a sender may be ahead. */
static void a_flood_matches_in_start_order(void) {
    enum { COUNT = 1500, ROOM = 5000 };
    static unsigned char out[COUNT][ROOM], in[COUNT][ROOM];
    static QMP_msghandle_t handles[2 * COUNT];
    for (int receives_first = 0; receives_first < 2; receives_first++) {
        memset(in, 0, sizeof in);
        for (int turn = 0; turn < 2; turn++, QMP_barrier())
            for (int i = 0; i < COUNT; i++) {
                size_t len = i < 400 ? i * 10 : i * 997 % ROOM;
                if (turn == receives_first) fill(out[i], len, i), handles[i] = send_on(out[i], len);
                else handles[COUNT + i] = receive(in[i], len);
            }
        SUCCEEDS(QMP_wait_all(handles, 2 * COUNT));
        for (int i = 0; i < COUNT; i++) REQUIRE(holds(in[i], i < 400 ? i * 10 : i * 997 % ROOM, previous, i));
        for (int i = 0; i < 2 * COUNT; i++) QMP_free_msghandle(handles[i]);
    }
}

static void a_message_finishes_while_its_other_end_is_in_a_barrier(void) {
    static unsigned char out[300001], in[300001];
    FOR_EACH_LENGTH(len) for (int sender_waits = 0; sender_waits < 2; sender_waits++) {
        fill(out, len, sender_waits);
        if (node % 2) usleep(2000);
        QMP_msghandle_t handles[2] = {send_on(out, len), receive(in, len)};
        if (node % 2) SUCCEEDS(QMP_wait(handles[!sender_waits]));
        SUCCEEDS(QMP_barrier());
        finish(handles[0]), finish(handles[1]);
        REQUIRE(holds(in, len, previous, sender_waits));
    }
}

static void strided_and_indexed_memory_match_each_other(void) {
    for (int blocks = 4; blocks <= 4000; blocks *= 10) {
        static int out[12000], in[16000], lens[4000], indices[4000];
        for (int i = 0; i < 3 * blocks; i++) out[i] = node * 100000 + i;
        for (int i = 0; i < blocks; i++) lens[i] = 2, indices[i] = 4 * (blocks - 1 - i);
        int half = blocks / 2, counts[] = {half, half};
        void *bases[] = {out, out + 3 * half};
        size_t sizes[] = {8, 8};
        ptrdiff_t strides[] = {12, 12};
        QMP_msgmem_t sources[] = {QMP_declare_strided_msgmem(out, 8, blocks, 12), QMP_declare_strided_array_msgmem(bases, sizes, counts, strides, 2)};
        QMP_msgmem_t targets[] = {QMP_declare_indexed_msgmem(in, lens, indices, 4, blocks), QMP_declare_strided_msgmem(in + indices[0], 8, blocks, -16)};
        for (int kind = 0; kind < 2; kind++) {
            memset(in, 0xff, sizeof in);
            QMP_msghandle_t sending = started(QMP_comm_declare_send_to, QMP_comm_get_default(), sources[kind], next);
            finish(started(QMP_comm_declare_receive_from, QMP_comm_get_default(), targets[kind], previous)), finish(sending);
            for (int i = 0; i < blocks; i++)
                for (int j = 0; j < 4; j++) REQUIRE(in[indices[i] + j] == (j < 2 ? previous * 100000 + 3 * i + j : -1));
        }
    }
}

/* Along an axis of 1 or 2 nodes, both neighbours are the same node. */
static void relative_messages_keep_their_direction_and_can_move(void) {
    int dims[] = {1, nodes}, out[2][4], in[2][4];
    SUCCEEDS(QMP_declare_logical_topology(dims, 2));
    QMP_msghandle_t receives[4], sends[4];
    for (int face = 0; face < 4; face++) {
        QMP_msgmem_t from = QMP_declare_msgmem(&out[0][face], sizeof(int)), to = QMP_declare_msgmem(&in[0][face], sizeof(int));
        receives[face] = QMP_declare_receive_relative(to, face / 2, face % 2 ? 1 : -1, 0);
        sends[face] = QMP_declare_send_relative(from, face / 2, face % 2 ? 1 : -1, 0);
        QMP_free_msgmem(from), QMP_free_msgmem(to);
    }
    QMP_msghandle_t halves[] = {QMP_declare_multiple(receives, 4), QMP_declare_multiple(sends, 4)};
    QMP_msghandle_t all = QMP_declare_send_recv_pairs(halves, 2);
    for (int step = 0; step < 100; step++) {
        int *here = in[step % 2], *there = out[step % 2], from[] = {node, node, previous, next};
        void *bases[8];
        for (int face = 0; face < 4; face++) bases[face] = here + face, bases[4 + face] = there + face, there[face] = (step * nodes + node) * 4 + face;
        SUCCEEDS(QMP_change_address_multiple(all, bases, 8));
        SUCCEEDS(QMP_clear_to_send(all, QMP_CTS_READY));
        SUCCEEDS(QMP_start(all));
        SUCCEEDS(QMP_wait(all));
        for (int face = 0; face < 4; face++) REQUIRE(here[face] == (step * nodes + from[face]) * 4 + (face ^ 1));
    }
    QMP_free_msghandle(all);
}

static void *exchange_on_own_communicator(void *comm) {
    unsigned char out[6000], in[6000];
    for (int step = 0; step < 200; step++) {
        size_t len = step * 30;
        int mark = step + QMP_comm_get_key(comm);
        fill(out, len, mark);
        QMP_msghandle_t sending = started(QMP_comm_declare_send_to, comm, QMP_declare_msgmem(out, len), next);
        finish(started(QMP_comm_declare_receive_from, comm, QMP_declare_msgmem(in, len), previous)), finish(sending);
        REQUIRE(holds(in, len, previous, mark));
    }
    return NULL;
}

static void threads_and_communicators_do_not_mix_their_messages(void) {
    QMP_comm_t comms[3];
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) SUCCEEDS(QMP_comm_split(QMP_comm_get_default(), 0, i, &comms[i]));
    for (int i = 0; i < 3; i++) REQUIRE(!pthread_create(&threads[i], NULL, exchange_on_own_communicator, comms[i]));
    for (int i = 0; i < 3; i++) REQUIRE(!pthread_join(threads[i], NULL));
    for (int i = 0; i < 3; i++) SUCCEEDS(QMP_comm_free(comms[i]));
}

static void a_send_longer_than_its_receive_fails_and_changes_nothing(void) {
    static unsigned char out[9000], in[9000];
    const size_t lens[][2] = {{9, 8}, {9000, 8}, {9000, 5000}};
    fill(out, sizeof out, 1);
    for (int i = 0; i < 3; i++) {
        QMP_msghandle_t sending = send_on(out, lens[i][0]), receiving = receive(in, lens[i][1]);
        REQUIRE(QMP_wait(receiving) == QMP_BAD_MESSAGE && QMP_get_error_number(receiving) == QMP_BAD_MESSAGE);
        REQUIRE(strstr(QMP_get_error_string(receiving), "bytes to a receive of") && !in[1]);
        REQUIRE(QMP_wait(sending) == QMP_BAD_MESSAGE || i == 0);
        QMP_free_msghandle(sending), QMP_free_msghandle(receiving);
    }
}

static void misuse_is_refused(void) {
    int value = node, got = -1, other = -1;
    QMP_msgmem_t memory = QMP_declare_msgmem(&value, sizeof value);
    REQUIRE(!QMP_declare_send_to(memory, nodes, 0) && QMP_get_error_number(NULL) == QMP_NODE_OUTRANGE);
    REQUIRE(!QMP_declare_send_relative(memory, 2, 1, 0) && !QMP_declare_send_to(NULL, 0, 0));
    REQUIRE(!QMP_declare_strided_msgmem(&value, 4, -1, 4) && QMP_start(NULL) == QMP_INVALID_ARG);
    REQUIRE(!QMP_allocate_memory(SIZE_MAX) && QMP_get_error_number(NULL) == QMP_NOMEM_ERR);
    QMP_msghandle_t part = QMP_declare_send_to(memory, next, 0), twice[] = {part, part};
    REQUIRE(!QMP_declare_multiple(twice, 2));
    QMP_msghandle_t whole = QMP_declare_multiple(&part, 1), receiving = receive(&got, sizeof got);
    REQUIRE(QMP_start(part) == QMP_INVALID_OP && QMP_start(receiving) == QMP_INVALID_OP);
    REQUIRE(QMP_change_address(receiving, &other) == QMP_INVALID_OP);
    SUCCEEDS(QMP_barrier());
    SUCCEEDS(QMP_start(whole));
    finish(whole), finish(receiving), QMP_free_msgmem(memory);
    REQUIRE(got == previous && other == -1);
}

/* The last node exits without finalizing. */
static int a_dead_peer_fails_its_messages(void) {
    int value;
    previous = nodes - 1;
    if (node == previous) return QMP_barrier();
    QMP_msghandle_t receiving = receive(&value, sizeof value);
    QMP_barrier();
    REQUIRE(QMP_wait(receiving) == QMP_ERROR && strstr(QMP_get_error_string(receiving), "has died"));
    REQUIRE(QMP_start(receiving) == QMP_SUCCESS && QMP_wait(receiving) == QMP_ERROR);
    return puts("survived") < 0;
}

int main(int argc, char **argv) {
    begin(&argc, &argv, QMP_THREAD_MULTIPLE);
    if (argc > 1) return a_dead_peer_fails_its_messages();
    next = (node + 1) % nodes, previous = (node + nodes - 1) % nodes;
    a_message_finishes_while_its_other_end_is_in_a_barrier();
    any_length_arrives_in_any_memory_and_may_be_shorter_than_its_receive();
    nothing_lands_before_the_receive_starts();
    a_flood_matches_in_start_order();
    strided_and_indexed_memory_match_each_other();
    relative_messages_keep_their_direction_and_can_move();
    threads_and_communicators_do_not_mix_their_messages();
    a_send_longer_than_its_receive_fails_and_changes_nothing();
    misuse_is_refused();
    QMP_finalize_msg_passing();
    return 0;
}
