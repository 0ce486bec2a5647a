/* QMP's topologies, communicators, collectives, memory and printing. */
#include "harness.h"

static void collectives_agree_with_arithmetic(QMP_comm_t comm) {
    int me = QMP_comm_get_node_number(comm), n = QMP_comm_get_number_of_nodes(comm), sum = n * (n - 1) / 2, whole = me - 1;
    uint64_t wide = ((uint64_t)1 << 55) + me;
    unsigned long bit = 1ul << me;
    float floats[] = {me, me, me, me, 1};
    double doubles[] = {me, me, me, me, 1}, many[3000];
    SUCCEEDS(QMP_comm_barrier(comm));
    REQUIRE(!QMP_comm_sum_int(comm, &whole) && whole == sum - n);
    REQUIRE(!QMP_comm_sum_uint64_t(comm, &wide) && wide == ((uint64_t)n << 55) + sum);
    REQUIRE(!QMP_comm_xor_ulong(comm, &bit) && bit == (1ul << n) - 1);
    REQUIRE(!QMP_comm_sum_float(comm, floats) && !QMP_comm_max_float(comm, floats + 1) && !QMP_comm_min_float(comm, floats + 2));
    REQUIRE(!QMP_comm_sum_double(comm, doubles) && !QMP_comm_max_double(comm, doubles + 1) && !QMP_comm_min_double(comm, doubles + 2));
    REQUIRE(!QMP_comm_sum_float_array(comm, floats + 3, 2) && !QMP_comm_sum_double_array(comm, doubles + 3, 2));
    const int wanted[] = {sum, n - 1, 0, sum, n};
    for (int i = 0; i < 5; i++) REQUIRE(floats[i] == wanted[i] && doubles[i] == wanted[i]);

    for (int i = 0; i < 3000; i++) many[i] = i + me;
    SUCCEEDS(QMP_comm_broadcast(comm, many, sizeof many / 2));
    SUCCEEDS(QMP_comm_sum_double_array(comm, many, 3000));
    for (int i = 0; i < 3000; i++) REQUIRE(many[i] == i * n + (i < 1500 ? 0 : sum));
    SUCCEEDS(QMP_comm_sum_double_array(comm, NULL, 0));

    int sent[64], received[64];
    for (int i = 0; i < n; i++) sent[i] = me * 100 + i;
    SUCCEEDS(QMP_comm_alltoall(comm, (char *)received, (char *)sent, sizeof(int)));
    for (int i = 0; i < n; i++) REQUIRE(received[i] == i * 100 + me);
}

static void long_double_keeps_bits_that_double_would_lose(void) {
    long double big = 0x1p58L, one = node ? 1 : big, two[] = {one, -node};
    REQUIRE(!QMP_sum_long_double(&one) && one - big == nodes - 1);
    REQUIRE(!QMP_sum_long_double_array(two, 2) && two[0] == one && two[1] == -nodes * (nodes - 1) / 2);
    double value = node == 0 ? big : node == nodes - 1 ? -big : 1;
    REQUIRE(!QMP_sum_double_extended(&value) && (nodes == 1 || value == nodes - 2));
}

/* Composes x -> a x + b, which is associative and does not commute. */
static void compose(void *inout, void *in) {
    long *first = inout, *second = in;
    first[1] = second[0] * first[1] + second[1], first[0] *= second[0];
}

static void a_binary_reduction_combines_in_node_order(void) {
    long map[] = {2, node}, wanted[] = {1, 0};
    for (int i = 0; i < nodes; i++) compose(wanted, (long[]){2, i});
    REQUIRE(!QMP_binary_reduction(map, sizeof map, compose) && map[0] == wanted[0] && map[1] == wanted[1]);
}

static void a_split_numbers_its_nodes_by_key(void) {
    QMP_comm_t all = QMP_comm_get_default(), half, few;
    SUCCEEDS(QMP_comm_split(all, node % 2 * 5, -node, &half));
    int size = (nodes + 1 - node % 2) / 2;
    REQUIRE(QMP_comm_get_number_of_nodes(half) == size && QMP_comm_get_node_number(half) == size - 1 - node / 2);
    REQUIRE(QMP_comm_get_color(half) == node % 2 * 5 && QMP_comm_get_key(half) == -node);
    REQUIRE(QMP_comm_get_number_of_colors(half) == (nodes > 1 ? 2 : 1));
    collectives_agree_with_arithmetic(half);

    SUCCEEDS(QMP_comm_set_default(half));
    SUCCEEDS(QMP_declare_logical_topology(&size, 1));
    int from = -1, me = node;
    QMP_msgmem_t out = QMP_declare_msgmem(&me, sizeof me), in = QMP_declare_msgmem(&from, sizeof from);
    QMP_msghandle_t pair[] = {QMP_declare_send_relative(out, 0, 1, 0), QMP_declare_receive_relative(in, 0, -1, 0)};
    QMP_msghandle_t both = QMP_declare_multiple(pair, 2);
    REQUIRE(!QMP_start(both) && !QMP_wait(both) && from == (QMP_is_primary_node() ? node % 2 : node + 2));
    QMP_free_msghandle(both), QMP_free_msgmem(out), QMP_free_msgmem(in);
    SUCCEEDS(QMP_comm_set_default(all));
    SUCCEEDS(QMP_comm_free(half));

    SUCCEEDS(QMP_comm_split(all, node ? -1 : 0, 0, &few));
    REQUIRE(node ? !few : QMP_comm_get_number_of_nodes(few) == 1 && QMP_comm_get_number_of_colors(few) == 1);
    SUCCEEDS(QMP_comm_free(few));
}

static void a_lattice_is_laid_out_on_a_topology(void) {
    const int lattice[] = {12, 12, 12, 24}, too_many[] = {nodes, 2};
    REQUIRE(!QMP_logical_topology_is_declared() && !QMP_get_logical_dimensions());
    REQUIRE(QMP_declare_logical_topology(too_many, 2) == QMP_INVALID_ARG);
    SUCCEEDS(QMP_layout_grid(lattice, 4));
    REQUIRE(QMP_get_logical_number_of_dimensions() == 4 && QMP_get_number_of_subgrid_sites() * nodes == 12 * 12 * 12 * 24);
    for (int axis = 0; axis < 4; axis++) REQUIRE(QMP_get_logical_dimensions()[axis] * QMP_get_subgrid_dimensions()[axis] == lattice[axis]);
    REQUIRE(QMP_get_node_number_from(QMP_get_logical_coordinates()) == node);
    for (int other = 0, again[4]; other < nodes; other++) {
        int *coords = QMP_get_logical_coordinates_from(other);
        QMP_get_logical_coordinates_from2(again, other);
        REQUIRE(QMP_get_node_number_from(coords) == other && !memcmp(coords, again, sizeof again));
        free(coords);
    }
    REQUIRE(QMP_declare_logical_topology(&nodes, 1) == QMP_TOPOLOGY_EXISTS);
}

static void memory_is_aligned_as_asked(void) {
    for (size_t alignment = 1; alignment < 100000; alignment = alignment * 4 + (alignment == 64 ? 32 : 0)) {
        QMP_mem_t *memory = QMP_allocate_aligned_memory(5000, alignment, QMP_MEM_DEFAULT);
        REQUIRE((uintptr_t)memset(QMP_get_memory_pointer(memory), 1, 5000) % alignment == 0);
        QMP_free_memory(memory);
    }
}

static void printing_takes_more_arguments_than_registers_hold(void) {
    char *text;
    size_t len;
    FILE *stream = open_memstream(&text, &len);
    QMP_fprintf(stream, "%d%d%d%d%d%d%d %s %g%g%g%g%g%g%g%g%g%g %Lg", 1, 2, 3, 4, 5, 6, 7, "and", 0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 0.5L);
    fclose(stream);
    REQUIRE(!strncmp(text, "QMP m", 5) && strstr(text, ": 1234567 and 0123456789 0.5\n"));
    free(text);
}

static void time_is_counted_only_when_asked(void) {
    double began = QMP_time();
    REQUIRE(QMP_get_total_qmp_time() == 0 && QMP_profcontrol(1) == 0 && !QMP_barrier());
    REQUIRE(QMP_get_total_qmp_time() > 0 && QMP_time() >= began);
    QMP_reset_total_qmp_time();
    REQUIRE(QMP_get_total_qmp_time() == 0);
}

/* With -qmp-geom 1 2 2 2 -qmp-job 1 1 2 1 on 8 ranks. */
static void the_machine_is_cut_into_jobs(void) {
    int rank = QMP_comm_get_node_number(QMP_comm_get_allocated());
    REQUIRE(QMP_get_msg_passing_type() == QMP_MESH && QMP_get_allocated_number_of_dimensions() == 4);
    REQUIRE(QMP_get_allocated_dimensions()[2] == 2 && QMP_get_allocated_coordinates()[2] == rank / 2 % 2);
    REQUIRE(QMP_get_number_of_jobs() == 2 && QMP_get_job_number() == rank / 2 % 2 && nodes == 4);
    REQUIRE(!memcmp(QMP_get_job_geometry(), (int[]){1, 2, 1, 2}, 4 * sizeof(int)));
    REQUIRE(!memcmp(QMP_get_job_geometry(), QMP_get_logical_dimensions(), 4 * sizeof(int)));
}

int main(int argc, char **argv) {
    int has_jobs = argc > 1;
    QMP_mem_t *early = QMP_allocate_memory(100);
    REQUIRE(QMP_barrier() == QMP_NOT_INITED && !strcmp(QMP_error_string(QMP_NOT_INITED), "QMP is not initialized"));
    begin(&argc, &argv, QMP_THREAD_FUNNELED);
    REQUIRE(argc == 1 && !argv[1]);
    QMP_mem_t *late = QMP_allocate_memory(100);
    collectives_agree_with_arithmetic(QMP_comm_get_default());
    long_double_keeps_bits_that_double_would_lose();
    a_binary_reduction_combines_in_node_order();
    a_split_numbers_its_nodes_by_key();
    a_lattice_is_laid_out_on_a_topology();
    memory_is_aligned_as_asked();
    printing_takes_more_arguments_than_registers_hold();
    time_is_counted_only_when_asked();
    if (has_jobs) the_machine_is_cut_into_jobs();
    else REQUIRE(QMP_get_msg_passing_type() == QMP_SWITCH && !QMP_get_allocated_dimensions() && QMP_get_number_of_jobs() == 1);
    QMP_finalize_msg_passing();
    REQUIRE(!QMP_is_initialized() && QMP_get_node_number() == node);
    memset(QMP_get_memory_pointer(late), 0, 100);
    QMP_free_memory(early), QMP_free_memory(late);
    return 0;
}
