TESTS += test-vfio
PACKAGES += binutils debian-archive-keyring

# The driver on a real kernel and IOMMU. `make test-vfio GUEST=sh` gives a shell there instead.
# With --examples, Cargo picks the same features as for the tests, and builds no library twice.
test-vfio:
	$(CARGO) build --locked --workspace --bins --examples
	tests/guest/run.sh $(TARGET)/debug '$(GUEST)'
