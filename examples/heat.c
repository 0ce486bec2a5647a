/* Diffuses a sine wave on a periodic plane, with a halo plan. heat_mpi.c is the same program on MPI.
 *
 *   cc heat.c -o heat $(pkg-config --cflags --libs toroid) -lm && toroid run -n 6 -- ./heat
 */
#include <toroid.h>

#include "heat.h"

#define OK(call) do { if ((call) != AM_OK) fprintf(stderr, "%s\n", am_last_error()), exit(1); } while (0)

int main(void) {
    am_endpoint *ep;
    am_lattice lattice = {.dims = 2, .extents = {EDGE, EDGE}, .element = sizeof(double), .depth = {1, 1}};
    am_block block;
    OK(am_init(&ep));
    OK(am_lattice_block(ep, &lattice, &block));
    int rank = am_rank(ep), nx = block.extents[0], ny = block.extents[1], x0 = block.origin[0], y0 = block.origin[1];
    void *memory;
    am_halo *halo;
    OK(am_alloc(ep, block.bytes, &memory));
    OK(am_halo_create(ep, &lattice, memory, &halo));
    double (*u)[nx + 2] = memory, next[ny][nx];

    set_wave(nx, ny, u, x0, y0);
    for (int step = 0; step < STEPS; step++) {
        OK(am_halo_start(halo));
        relax(BULK, nx, ny, u, next);
        OK(am_halo_wait(halo));
        relax(BOUNDARY, nx, ny, u, next);
        advance(nx, ny, u, next);
    }

    double error = largest_error(nx, ny, u, x0, y0);
    OK(am_allreduce(am_world(ep), &error, &error, 1, AM_DOUBLE, AM_MAX));
    am_halo_free(halo);
    OK(am_finalize(ep));
    return report(rank, error);
}
