.PHONY: bench-routed

# Neighbours on the routed fabric, clean and damaged, beside Open MPI over loopback TCP.
bench-routed:
	$(CARGO) build --release --locked -p toroid-cli
	mpicc -O2 $(WARNINGS) cli/benches/mpi_pingpong.c -o $(RELEASE)/mpi_pingpong
	$(RELEASE)/toroid bench pingpong bandwidth --fabric routed --sizes 8,4K,64K,1M
	$(RELEASE)/toroid bench pingpong bandwidth --fabric routed --sizes 8,64K --fault corrupt=2.5% --fault drop=2.5%
	mpirun --allow-run-as-root -n 2 --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo $(RELEASE)/mpi_pingpong
