INSTALLS += install-qmp

# The version of the interface, as QMP_version_str gives it.
QMP_VERSION := 2.5.3
FILL_IN_QMP = sed 's|@PREFIX@|$(abspath $(PREFIX))|; s|@VERSION@|$(QMP_VERSION)|'

install-qmp: install-core
	install -m 644 lqcd/include/qmp.h $(ROOT)/include/qmp.h
	ln -sf $(SONAME) $(ROOT)/lib/libqmp.so
	$(FILL_IN_QMP) lqcd/package/qmp-config.in >$(ROOT)/bin/qmp-config
	chmod 755 $(ROOT)/bin/qmp-config
	install -D -m 644 lqcd/package/QMPConfig.cmake $(ROOT)/lib/cmake/QMP/QMPConfig.cmake
	$(FILL_IN_QMP) lqcd/package/QMPConfigVersion.cmake.in >$(ROOT)/lib/cmake/QMP/QMPConfigVersion.cmake
