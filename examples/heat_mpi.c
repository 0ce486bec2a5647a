/* Diffuses a sine wave on a periodic plane, with MPI. heat.c is the same program on Toroid.
 *
 *   mpicc heat_mpi.c -o heat_mpi -lm && mpirun -n 2 ./heat_mpi
 */
#include <mpi.h>

#include "heat.h"

int main(void) {
    int rank, size, grid[2] = {0, 0}, place[2], left, right, down, up;
    MPI_Comm plane;
    MPI_Init(NULL, NULL);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Dims_create(size, 2, grid);
    if (EDGE % grid[0] || EDGE % grid[1]) MPI_Abort(MPI_COMM_WORLD, 1);
    MPI_Cart_create(MPI_COMM_WORLD, 2, grid, (int[]){1, 1}, 1, &plane);
    MPI_Comm_rank(plane, &rank);
    MPI_Cart_coords(plane, rank, 2, place);
    MPI_Cart_shift(plane, 0, 1, &left, &right);
    MPI_Cart_shift(plane, 1, 1, &down, &up);
    int nx = EDGE / grid[0], ny = EDGE / grid[1], x0 = place[0] * nx, y0 = place[1] * ny;
    double (*u)[nx + 2] = calloc(ny + 2, sizeof *u), next[ny][nx];
    MPI_Datatype column;
    MPI_Type_vector(ny, 1, nx + 2, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);

    set_wave(nx, ny, u, x0, y0);
    for (int step = 0; step < STEPS; step++) {
        MPI_Request requests[8];
        MPI_Irecv(&u[1][0], 1, column, left, 0, plane, &requests[0]);
        MPI_Irecv(&u[1][nx + 1], 1, column, right, 1, plane, &requests[1]);
        MPI_Irecv(&u[0][1], nx, MPI_DOUBLE, down, 2, plane, &requests[2]);
        MPI_Irecv(&u[ny + 1][1], nx, MPI_DOUBLE, up, 3, plane, &requests[3]);
        MPI_Isend(&u[1][nx], 1, column, right, 0, plane, &requests[4]);
        MPI_Isend(&u[1][1], 1, column, left, 1, plane, &requests[5]);
        MPI_Isend(&u[ny][1], nx, MPI_DOUBLE, up, 2, plane, &requests[6]);
        MPI_Isend(&u[1][1], nx, MPI_DOUBLE, down, 3, plane, &requests[7]);
        relax(BULK, nx, ny, u, next);
        MPI_Waitall(8, requests, MPI_STATUSES_IGNORE);
        relax(BOUNDARY, nx, ny, u, next);
        advance(nx, ny, u, next);
    }

    double error = largest_error(nx, ny, u, x0, y0);
    MPI_Allreduce(MPI_IN_PLACE, &error, 1, MPI_DOUBLE, MPI_MAX, plane);
    free(u);
    MPI_Finalize();
    return report(rank, error);
}
