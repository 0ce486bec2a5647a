TESTS += test-hosts
PACKAGES += iproute2 openmpi-bin libopenmpi-dev

.PHONY: hosts-programs bench-hosts

hosts-programs: stage
	$(CARGO) build --workspace --locked --bin conformance --bin cables

# Jobs on three hosts, which are network namespaces. Making those needs root.
test-hosts: hosts-programs
	tests/hosts/run.sh $(STAGE) $(TARGET)/debug

# Toroid's cables beside Open MPI's TCP transport, between two of those hosts.
bench-hosts: hosts-programs
	tests/hosts/bench.sh $(STAGE) $(TARGET)/debug
