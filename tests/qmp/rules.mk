PACKAGES += cmake libopenmpi-dev openmpi-bin
TESTS += test-qmp

QMP_TESTS := $(TARGET)/qmp
QMP_CC = $(CC) -O2 $(WARNINGS) $$($(STAGE)/bin/qmp-config --cflags)
QMP_LIBS = $$($(STAGE)/bin/qmp-config --ldflags --libs) -pthread

.PHONY: qmp-programs bench-qmp

qmp-programs: stage
	mkdir -p $(QMP_TESTS)
	$(QMP_CC) tests/qmp/messages.c -o $(QMP_TESTS)/messages $(QMP_LIBS)
	$(QMP_CC) tests/qmp/halo_speed.c -o $(QMP_TESTS)/halo_speed $(QMP_LIBS)
	mpicc -DWITH_MPI -O2 $(WARNINGS) tests/qmp/halo_speed.c -o $(QMP_TESTS)/halo_speed_mpi

# The library exports exactly what the header declares. The programs print the errors that they provoke.
test-qmp: qmp-programs
	$(CC) -E -P $(STAGE)/include/qmp.h | grep -o 'QMP_[a-z0-9_]*(' | tr -d '(' | sort >$(QMP_TESTS)/declared
	nm -D --defined-only $(STAGE)/lib/libqmp.so | grep -o 'QMP_.*' | sort | diff $(QMP_TESTS)/declared -
	$(CXX) -fsyntax-only $(WARNINGS) -x c++ $(STAGE)/include/qmp.h
	cmake -S tests/qmp -B $(QMP_TESTS) -DCMAKE_PREFIX_PATH=$(STAGE)
	cmake --build $(QMP_TESTS)
	set -e; for job in "-n 1" "-n 2" "-n 3" "--torus 2x3x1 --fabric routed"; do \
	    $(TOROID) run $$job -- $(QMP_TESTS)/messages; \
	    $(TOROID) run $$job -- $(QMP_TESTS)/machine; \
	done
	$(TOROID) run -n 8 -- $(QMP_TESTS)/machine -qmp-geom 1 2 2 2 -qmp-job 1 1 2 1
	$(TOROID) run -n 2 --keep-going -- $(QMP_TESTS)/messages desert | grep survived
	$(TOROID) run -n 2 -- $(QMP_TESTS)/halo_speed cycle alloc 16

# Times QMP's halo exchange beside Open MPI's.
bench-qmp: qmp-programs
	tests/qmp/compare_halo.sh $(TOROID) $(QMP_TESTS)/halo_speed $(QMP_TESTS)/halo_speed_mpi
