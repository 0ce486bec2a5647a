PACKAGES += libopenmpi-dev openmpi-bin
TESTS += test-tutorial

TUTORIAL := $(TARGET)/tutorial

test-tutorial: stage
	mkdir -p $(TUTORIAL)
	mpicc -O2 $(WARNINGS) examples/heat_mpi.c -o $(TUTORIAL)/heat_mpi -lm
	OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 mpirun --oversubscribe -n 4 $(TUTORIAL)/heat_mpi
	$(CC) -std=c11 -O2 $(WARNINGS) examples/heat.c -o $(TUTORIAL)/heat $(TOROID_FLAGS) -lm
	$(TOROID) run -n 6 -- $(TUTORIAL)/heat
	$(TOROID) run -n 4 --fabric routed -- $(TUTORIAL)/heat
