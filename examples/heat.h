/* The arithmetic of heat.c and heat_mpi.c, on a block of nx by ny sites with one layer of ghosts. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { EDGE = 48, STEPS = 100 };
enum part { BULK, BOUNDARY };

#define K (2 * acos(-1) / EDGE)
#define FOR_EACH_SITE for (int y = 1; y <= ny; y++) for (int x = 1; x <= nx; x++)

static double wave(int x, int y) { return sin(K * x) * sin(K * y); }

static void set_wave(int nx, int ny, double u[][nx + 2], int x0, int y0) { FOR_EACH_SITE u[y][x] = wave(x0 + x, y0 + y); }

/* Only the boundary needs the ghosts. */
static void relax(enum part part, int nx, int ny, double u[][nx + 2], double next[][nx]) {
    FOR_EACH_SITE if ((x == 1 || x == nx || y == 1 || y == ny) == (part == BOUNDARY))
        next[y - 1][x - 1] = (u[y][x - 1] + u[y][x + 1] + u[y - 1][x] + u[y + 1][x]) / 4;
}

static void advance(int nx, int ny, double u[][nx + 2], double next[][nx]) { FOR_EACH_SITE u[y][x] = next[y - 1][x - 1]; }

/* Each step multiplies the wave by cos K. */
static double largest_error(int nx, int ny, double u[][nx + 2], int x0, int y0) {
    double error = 0;
    FOR_EACH_SITE error = fmax(error, fabs(u[y][x] - pow(cos(K), STEPS) * wave(x0 + x, y0 + y)));
    return error;
}

static int report(int rank, double error) {
    if (rank == 0) printf("the largest error is %.1e\n", error);
    return error > 1e-12;
}
