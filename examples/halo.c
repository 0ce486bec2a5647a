/* Exchanges the six faces of a block with the neighbours on the torus.
 *
 *   cc halo.c -o halo $(pkg-config --cflags --libs toroid)
 *   toroid run --torus 2x2x2 -- ./halo
 */
#include <stdio.h>
#include <stdlib.h>
#include <toroid.h>

#define OK(call) do { if ((call) != AM_OK) fprintf(stderr, "%s\n", am_last_error()), exit(1); } while (0)

enum { FACES = 6, SITES = 32 * 32, STEPS = 100 };
typedef double face[SITES];

static double value(uint32_t rank, int side, int step, int site) { return ((rank * FACES + side) * STEPS + step) * 1e4 + site; }

int main(void) {
    am_endpoint *ep;
    OK(am_init(&ep));
    uint32_t me = am_rank(ep), neighbor[FACES];
    for (int side = 0; side < FACES; side++) neighbor[side] = am_neighbor(ep, side / 2, side % 2 ? -1 : 1);

    /* A neighbour can be one step ahead, so even and odd steps have ghosts of their own. */
    face *boundary, *ghosts;
    am_buf mine, *ids = malloc(am_size(ep) * sizeof *ids);
    OK(am_alloc(ep, FACES * sizeof(face), (void **)&boundary));
    OK(am_alloc(ep, 2 * FACES * sizeof(face), (void **)&ghosts));
    OK(am_register(ep, ghosts, 2 * FACES * sizeof(face), AM_PBUF, &mine));
    OK(am_allgather(ep, &mine, ids, sizeof mine));

    int arrived[2] = {0, 0};
    for (int step = 0; step < STEPS; step++) {
        int parity = step % 2;
        for (int side = 0; side < FACES; side++) {
            for (int site = 0; site < SITES; site++) boundary[side][site] = value(me, side, step, site);
            uint64_t offset = (parity * FACES + (side ^ 1)) * sizeof(face);
            OK(am_put(ep, boundary[side], sizeof(face), ids[neighbor[side]], offset, parity, AM_NO_LOCAL_EVENT));
        }

        /* The bulk would be computed here, while the faces travel. */

        for (am_event event; arrived[parity] < FACES; arrived[event.tag]++) {
            OK(am_wait_event(ep, &event, AM_FOREVER));
            OK(event.status);
        }
        arrived[parity] = 0;
        OK(am_flush(ep)); /* the boundary may be written again */

        for (int side = 0; side < FACES; side++)
            for (int site = 0; site < SITES; site++)
                if (ghosts[parity * FACES + side][site] != value(neighbor[side], side ^ 1, step, site))
                    return fprintf(stderr, "rank %u: a wrong ghost in step %d\n", me, step), 1;
    }

    if (me == 0) printf("%d halo exchanges on %u ranks: every ghost is right\n", STEPS, am_size(ep));
    free(ids);
    OK(am_finalize(ep));
    return 0;
}
