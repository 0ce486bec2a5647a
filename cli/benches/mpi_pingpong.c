/* The median half round trip of an 8-byte message between two MPI ranks. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { WARM_UP = 2000, SAMPLES = 20000 };

static int by_value(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

int main(int argc, char **argv) {
    static double seconds[WARM_UP + SAMPLES];
    long message = 0;
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 0; i < WARM_UP + SAMPLES; i++) {
        double start = MPI_Wtime();
        if (rank == 0) MPI_Send(&message, 1, MPI_LONG, 1, 0, MPI_COMM_WORLD);
        MPI_Recv(&message, 1, MPI_LONG, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) MPI_Send(&message, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD);
        seconds[i] = (MPI_Wtime() - start) / 2;
    }
    qsort(seconds + WARM_UP, SAMPLES, sizeof *seconds, by_value);
    if (rank == 0) printf("8 bytes: median %.3f us\n", 1e6 * seconds[WARM_UP + SAMPLES / 2]);
    return MPI_Finalize();
}
