"""An mpi4py program: pickled objects, buffers, a collective and a window."""
from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
rank, ranks = world.rank, world.size
after, before = (rank + 1) % ranks, (rank - 1) % ranks

for length in (0, 100, 10**6):
    letter = world.sendrecv({"from": rank, "text": str(rank) * length}, after, source=before)
    assert letter == {"from": before, "text": str(before) * length}
assert world.allgather(rank * rank) == [r * r for r in range(ranks)]

total = array("l", [0] * 1000)
window = MPI.Win.Create(total, comm=world)
window.Fence()
window.Accumulate(array("l", range(1000)), 0)
window.Fence()
window.Free()
assert rank != 0 or list(total) == [i * ranks for i in range(1000)]
