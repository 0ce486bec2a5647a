PACKAGES += libopenmpi-dev openmpi-bin
TESTS += test-tutorial

TUTORIAL := $(TARGET)/tutorial
PLAIN_MPIRUN := mpirun --allow-run-as-root --oversubscribe
SHORT_BENCH := $(TOROID) bench pingpong --sizes 8 --time 1ms

test-tutorial: stage
	mkdir -p $(TUTORIAL)
	mpicc -O2 $(WARNINGS) examples/heat_mpi.c -o $(TUTORIAL)/heat_mpi -lm
	$(PLAIN_MPIRUN) -n 4 $(TUTORIAL)/heat_mpi
	$(TOROID) run -n 2 -- $(TUTORIAL)/heat_mpi 2>&1 | grep 'use .toroid mpirun'
	$(TOROID) doctor | grep '^ok *MPI'
	$(PLAIN_MPIRUN) -n 2 $(SHORT_BENCH) --fabric routed --fault drop=1% --fault corrupt=2% | grep 'routed.*drop=1%.*corrupt=2%'
	$(PLAIN_MPIRUN) -n 2 $(SHORT_BENCH) -n 4 2>&1 | grep 'the launcher has started 2 ranks'
	$(CC) -std=c11 -O2 $(WARNINGS) examples/heat.c -o $(TUTORIAL)/heat $(TOROID_FLAGS) -lm
	$(TOROID) run -n 6 -- $(TUTORIAL)/heat
	$(TOROID) run -n 4 --fabric routed -- $(TUTORIAL)/heat
