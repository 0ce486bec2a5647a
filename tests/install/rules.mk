TESTS += test-install
PACKAGES += cmake

UNPACKED := $(TARGET)/unpacked

# The Debian package, unpacked away from the prefix that it was built for, and then uninstalled.
test-install: stage
	$(MAKE) deb
	rm -rf $(UNPACKED)
	dpkg-deb -x $(DIST)/toroid_$(VERSION)_*.deb $(UNPACKED)
	cmake -S tests/install -B $(UNPACKED)/build -DCMAKE_PREFIX_PATH=$(UNPACKED)/usr
	cmake --build $(UNPACKED)/build
	$(UNPACKED)/usr/bin/toroid run -n 2 -- $(UNPACKED)/build/halo
	PKG_CONFIG_PATH=$(UNPACKED)/usr/lib/pkgconfig pkg-config --cflags toroid | grep -F $(UNPACKED)/usr
	$(UNPACKED)/usr/bin/qmp-config --cflags | grep -F $(UNPACKED)/usr
	readelf -d $(UNPACKED)/usr/lib/libtoroid.so | grep 'SONAME.*$(SONAME)'
	grep -q 'ranks.-per.-node' $(UNPACKED)/usr/share/man/man1/toroid-run.1
	bash -c '. $(UNPACKED)/usr/$(BASH_COMPLETION); COMP_WORDS=(toroid doc) COMP_CWORD=1; _toroid toroid doc toroid; [ $$COMPREPLY = doctor ]'
	$(MAKE) uninstall PREFIX='$(UNPACKED)/usr $(UNPACKED)/local' 2>&1 | grep 'PREFIX has a space'
	$(MAKE) uninstall PREFIX=/usr DESTDIR=$(UNPACKED)
	! find $(UNPACKED)/usr ! -type d | grep .
