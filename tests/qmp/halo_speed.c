/* Times a halo exchange of 14 faces of 24 L^3 bytes round a ring, through QMP or, with -DWITH_MPI,
 * through the persistent requests that QMP over MPI uses.
 *
 *   halo_speed persistent|cycle alloc|malloc L...
 *
 * prints "L MICROSECONDS". `cycle` allocates, declares and frees in every step, as MILC does. Each
 * step writes every byte that it sends, and checks every cache line that it receives. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { FACES = 14, BATCHES = 7 };
static int node, nodes, use_malloc;

/* The first FACES are received, and the rest sent. */
static char *faces[2 * FACES];

/* Even faces travel up the ring, and odd ones down. */
static int peer(int face) { return (node + nodes + ((face % 2 == 0) == (face >= FACES) ? 1 : -1)) % nodes; }

#ifdef WITH_MPI
#include <mpi.h>
static MPI_Request requests[2 * FACES];

static void begin(int *argc, char ***argv) {
    MPI_Init(argc, argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &node), MPI_Comm_size(MPI_COMM_WORLD, &nodes);
}
static void declare(size_t len) {
    for (int i = 0; i < 2 * FACES; i++) {
        faces[i] = malloc(len);
        if (i < FACES) MPI_Recv_init(faces[i], len, MPI_BYTE, peer(i), 0, MPI_COMM_WORLD, &requests[i]);
        else MPI_Send_init(faces[i], len, MPI_BYTE, peer(i), 0, MPI_COMM_WORLD, &requests[i]);
    }
}
static void start(int half) { MPI_Startall(FACES, requests + half * FACES); }
static void finish(int half) { MPI_Waitall(FACES, requests + half * FACES, MPI_STATUSES_IGNORE); }
static void release(void) {
    for (int i = 0; i < 2 * FACES; i++) MPI_Request_free(&requests[i]), free(faces[i]);
}
static void end(void) { MPI_Finalize(); }

#else
#include <qmp.h>
static QMP_mem_t *allocations[2 * FACES];
static QMP_msgmem_t memories[2 * FACES];
static QMP_msghandle_t halves[2];

static void begin(int *argc, char ***argv) {
    QMP_thread_level_t provided;
    if (QMP_init_msg_passing(argc, argv, QMP_THREAD_SINGLE, &provided)) exit(1);
    node = QMP_get_node_number(), nodes = QMP_get_number_of_nodes();
}
static void declare(size_t len) {
    QMP_msghandle_t handles[2 * FACES];
    for (int i = 0; i < 2 * FACES; i++) {
        faces[i] = use_malloc ? malloc(len) : QMP_get_memory_pointer(allocations[i] = QMP_allocate_memory(len));
        memories[i] = QMP_declare_msgmem(faces[i], len);
        handles[i] = (i < FACES ? QMP_declare_receive_from : QMP_declare_send_to)(memories[i], peer(i), 0);
    }
    for (int half = 0; half < 2; half++) halves[half] = QMP_declare_multiple(handles + half * FACES, FACES);
}
static void start(int half) { QMP_start(halves[half]); }
static void finish(int half) { QMP_wait(halves[half]); }
static void release(void) {
    for (int half = 0; half < 2; half++) QMP_free_msghandle(halves[half]);
    for (int i = 0; i < 2 * FACES; i++) QMP_free_msgmem(memories[i]), use_malloc ? free(faces[i]) : QMP_free_memory(allocations[i]);
}
static void end(void) { QMP_finalize_msg_passing(); }
#endif

static void exchange(size_t len, unsigned step) {
    start(0);
    for (int i = 0; i < FACES; i++) memset(faces[FACES + i], (char)(step + node + i), len);
    start(1);
    finish(0);
    char wrong = 0;
    for (int i = 0; i < FACES; i++)
        for (size_t at = 0; at < len; at += 64) wrong |= faces[i][at] ^ (char)(step + peer(i) + i);
    if (wrong) fprintf(stderr, "node %d: wrong bytes in step %u\n", node, step), exit(1);
    finish(1);
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static int ascending(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

int main(int argc, char **argv) {
    if (argc < 4) return fputs("usage: halo_speed persistent|cycle alloc|malloc L...\n", stderr), 2;
    begin(&argc, &argv);
    int cycle = !strcmp(argv[1], "cycle");
    use_malloc = !strcmp(argv[2], "malloc");
    for (int word = 3; word < argc; word++) {
        size_t edge = atoi(argv[word]), len = 24 * edge * edge * edge;
        unsigned steps = 3 + (3u << 20) / (len + 2048), step = 0;
        double each[1 + BATCHES]; /* the first warms up */
        if (!cycle) declare(len);
        for (int batch = 0; batch <= BATCHES; batch++) {
            double began = seconds();
            for (unsigned i = 0; i < steps; i++) {
                if (cycle) declare(len);
                exchange(len, step++);
                if (cycle) release();
            }
            each[batch] = (seconds() - began) / steps;
        }
        if (!cycle) release();
        qsort(each + 1, BATCHES, sizeof *each, ascending);
        if (node == 0) printf("%zu %.2f\n", edge, each[1 + BATCHES / 2] * 1e6);
    }
    end();
    return 0;
}
