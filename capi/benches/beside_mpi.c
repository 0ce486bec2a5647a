/* The same collectives and halo exchanges on Toroid or, with -DUSE_MPI, on MPI.
 *
 *   beside_mpi collectives     barrier and 8-byte allreduce
 *   beside_mpi faces           14 packed faces of 24 L^3 bytes, round a ring
 *   beside_mpi lattice         the faces of an L^4 array of 24-byte sites, with t shared out
 *
 * A halo step writes the boundary, exchanges it and checks the ghosts. Each line is a name and the
 * median of 15 batches, in microseconds a step.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define NEED(condition) do { if (!(condition)) fprintf(stderr, "failed: %s\n", #condition), exit(1); } while (0)

enum { FACES = 14, SITE = 24, BATCHES = 15 };
static int rank, size, edge;
static size_t face_bytes;
static unsigned char *memory;

static int ring(int steps) { return (rank + size + steps) % size; }
static int way(int face) { return face % 2 ? -1 : 1; }

#ifdef USE_MPI
#include <mpi.h>
static MPI_Request requests[2 * FACES];
static int request_count;

static void begin(void) { MPI_Init(NULL, NULL), MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &size); }
static void end(void) { MPI_Finalize(); }
static void barrier(void) { MPI_Barrier(MPI_COMM_WORLD); }
static double sum(double value) { return MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD), value; }
static void allocate(size_t bytes) { MPI_Alloc_mem(bytes, MPI_INFO_NULL, &memory); }
static void exchange(void) { MPI_Startall(request_count, requests), MPI_Waitall(request_count, requests, MPI_STATUSES_IGNORE); }

static void plan_faces(void) {
    request_count = 2 * FACES;
    for (int face = 0; face < FACES; face++) {
        MPI_Recv_init(memory + (FACES + face) * face_bytes, face_bytes, MPI_BYTE, ring(-way(face)), face, MPI_COMM_WORLD, &requests[face]);
        MPI_Send_init(memory + face * face_bytes, face_bytes, MPI_BYTE, ring(way(face)), face, MPI_COMM_WORLD, &requests[FACES + face]);
    }
}

static MPI_Datatype slab(int dim, int at) {
    int sizes[5] = {SITE}, counts[5] = {SITE}, starts[5] = {0};
    for (int d = 0; d < 4; d++) sizes[d + 1] = edge + 2, counts[d + 1] = d == dim ? 1 : edge, starts[d + 1] = d == dim ? at : 1;
    MPI_Datatype type;
    MPI_Type_create_subarray(5, sizes, counts, starts, MPI_ORDER_FORTRAN, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    return type;
}

static void plan_lattice(void) {
    request_count = 16;
    for (int face = 0; face < 8; face++) {
        int dim = face / 2, up = way(face) > 0, steps = dim == 3 ? way(face) : 0;
        MPI_Recv_init(memory, 1, slab(dim, up ? 0 : edge + 1), ring(-steps), face, MPI_COMM_WORLD, &requests[face]);
        MPI_Send_init(memory, 1, slab(dim, up ? edge : 1), ring(steps), face, MPI_COMM_WORLD, &requests[8 + face]);
    }
}

static void unplan(void) {
    while (request_count) MPI_Request_free(&requests[--request_count]);
    MPI_Free_mem(memory);
}
#else
#include <toroid.h>
static am_endpoint *ep;
static am_halo *halo;

static void begin(void) { NEED(!am_init(&ep)); rank = am_rank(ep), size = am_size(ep); }
static void end(void) { NEED(!am_finalize(ep)); }
static void barrier(void) { NEED(!am_barrier(ep)); }
static double sum(double value) { NEED(!am_allreduce(am_world(ep), &value, &value, 1, AM_DOUBLE, AM_SUM)); return value; }
static void allocate(size_t bytes) { NEED(!am_alloc(ep, bytes, (void **)&memory)); }
static void exchange(void) { NEED(!am_halo_start(halo) && !am_halo_wait(halo)); }

static void plan_faces(void) {
    am_face sends[FACES], receives[FACES];
    for (int face = 0; face < FACES; face++) {
        sends[face] = (am_face){ring(way(face)), face * face_bytes, face_bytes};
        receives[face] = (am_face){ring(-way(face)), (FACES + face) * face_bytes, face_bytes};
    }
    NEED(!am_halo_from_faces(ep, memory, 2 * FACES * face_bytes, sends, FACES, receives, FACES, &halo));
}

static void plan_lattice(void) {
    am_lattice lattice = {.dims = 4, .extents = {edge, edge, edge, edge * size}, .element = SITE, .depth = {1, 1, 1, 1}, .ranks = {1, 1, 1, size}};
    NEED(!am_halo_create(ep, &lattice, memory, &halo));
}

static void unplan(void) { am_halo_free(halo), am_free(ep, memory); }
#endif

static void barrier_step(int step) { (void)step, barrier(); }
static void allreduce_step(int step) { NEED(sum(step) == (double)step * size); }

static void faces_step(int step) {
    memset(memory, step, FACES * face_bytes);
    exchange();
    unsigned char wrong = 0;
    for (size_t at = 0; at < FACES * face_bytes; at += 64) wrong |= memory[FACES * face_bytes + at] ^ (unsigned char)step;
    NEED(!wrong);
}

/* Writes, or else checks, one word of each site in the layers `low` and `high` of each dimension. */
static void visit_layers(int low, int high, int write, uint64_t value) {
    size_t side = edge + 2, strides[4] = {SITE, SITE * side, SITE * side * side, SITE * side * side * side};
    uint64_t wrong = 0;
    for (int face = 0; face < 8; face++) {
        int dim = face / 2;
        size_t a = strides[dim == 0], b = strides[1 + (dim <= 1)], c = strides[2 + (dim <= 2)];
        unsigned char *layer = memory + (face % 2 ? high : low) * strides[dim];
        for (int k = 1; k <= edge; k++)
            for (int j = 1; j <= edge; j++)
                for (int i = 1; i <= edge; i++) {
                    uint64_t *word = (uint64_t *)(layer + i * a + j * b + k * c);
                    if (write) *word = value; else wrong |= *word ^ value;
                }
    }
    NEED(!wrong);
}

static void lattice_step(int step) {
    visit_layers(1, edge, 1, step);
    exchange();
    visit_layers(0, edge + 1, 0, step);
}

static double batch(void (*step)(int), int steps) {
    struct timespec from, to;
    barrier();
    clock_gettime(CLOCK_MONOTONIC, &from);
    for (int number = 0; number < steps; number++) step(number);
    clock_gettime(CLOCK_MONOTONIC, &to);
    return sum((to.tv_sec - from.tv_sec) * 1e6 + (to.tv_nsec - from.tv_nsec) / 1e3) / size / steps;
}

static int ascending(const void *a, const void *b) { return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b); }

static void measure(const char *name, int parameter, void (*step)(int)) {
    int steps = 4;
    while (batch(step, steps) * steps < 8000 || batch(step, steps) * steps < 8000) steps *= 2;
    double times[BATCHES];
    for (int index = 0; index < BATCHES; index++) times[index] = batch(step, steps);
    qsort(times, BATCHES, sizeof *times, ascending);
    if (rank == 0) printf("%s_%d %.3f\n", name, parameter, times[BATCHES / 2]);
}

int main(int argc, char **argv) {
    NEED(argc == 2);
    begin();
    int faces = !strcmp(argv[1], "faces"), edges[] = {4, 8, 12, 16, 24, 32};
    if (faces || !strcmp(argv[1], "lattice")) {
        for (size_t index = 0; index < sizeof edges / sizeof *edges; index++) {
            edge = edges[index];
            size_t side = edge + 2;
            face_bytes = (size_t)SITE * edge * edge * edge;
            allocate(faces ? 2 * FACES * face_bytes : SITE * side * side * side * side);
            (faces ? plan_faces : plan_lattice)();
            measure(argv[1], edge, faces ? faces_step : lattice_step);
            unplan();
        }
    } else {
        NEED(!strcmp(argv[1], "collectives"));
        measure("barrier", size, barrier_step);
        measure("allreduce", size, allreduce_step);
    }
    end();
    return 0;
}
