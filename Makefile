# `make install PREFIX=DIR` and `make test`. Each folder's rules.mk adds what it installs and tests.

PREFIX ?= /usr/local
# Cargo counts the cores for itself.
override CARGO := MAKEFLAGS= $(or $(CARGO),cargo)
CARGO_TARGET_DIR ?= target
WARNINGS := -Wall -Wextra -Werror

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
TARGET := $(abspath $(CARGO_TARGET_DIR))
RELEASE := $(TARGET)/release
# Of the shells, only bash expands the tilde in `PREFIX=~/toroid`.
full = $(abspath $(patsubst ~/%,$(HOME)/%,$1))
ROOT = $(call full,$(DESTDIR))$(call full,$(PREFIX))

# The shell would take such a path apart, and `rm -rf` would remove the folder that its first part names.
SPECIAL := ; & | < > ( ) * ? [ \ ' " ` $$
is_unsafe = $(strip $(word 2,x$1x) $(foreach mark,$(SPECIAL),$(findstring $(mark),$1)))
$(foreach name,PREFIX DESTDIR CARGO_TARGET_DIR,$(if $(call is_unsafe,$(call full,$($(name)))), \
    $(error the full path of $(name) has a space or one of $(SPECIAL) in it: choose another. An installed tree can be moved)))

# The tests of C clients run against a copy installed here.
STAGE := $(TARGET)/stage
TOROID := $(STAGE)/bin/toroid
TOROID_FLAGS = $$(PKG_CONFIG_PATH=$(STAGE)/lib/pkgconfig pkg-config --cflags --libs toroid)

# Debian packages and other downloads that the tests need, the parts of `install` and `test`, and what `uninstall` removes.
PACKAGES := gcc g++ pkg-config valgrind
DOWNLOADS :=
INSTALLS :=
INSTALLED :=
TESTS := test-rust

# $(call install_versioned,VERSION,TEMPLATE,PATH)
install_versioned = sed 's/@VERSION@/$1/' $2 | install -D -m 644 /dev/stdin $(ROOT)/$3

.DEFAULT_GOAL := build
include $(wildcard */rules.mk */*/rules.mk)

.PHONY: build install uninstall stage programs test test-programs packages downloads docs lint $(INSTALLS) $(TESTS)

build:
	$(CARGO) build --release --locked -p toroid-cli -p toroid-capi

install: $(INSTALLS)

uninstall:
	rm -rf $(addprefix $(ROOT)/,$(INSTALLED))

stage:
	$(MAKE) install PREFIX=$(STAGE) DESTDIR=

# With --examples, Cargo picks the same features as for the tests, and builds no library twice.
programs:
	$(CARGO) build --locked --workspace --bins --examples

# Downloads and compilers keep each other's idle time short. Each test then has both cores.
test:
	$(MAKE) -j3 downloads build test-programs
	$(MAKE) -j1 $(TESTS)

test-programs: programs
	$(CARGO) test --workspace --locked --no-run

test-rust:
	$(CARGO) test --workspace --locked

packages:
	tests/packages.sh $(PACKAGES)

downloads: packages
	$(MAKE) $(DOWNLOADS)

# Rewrites the generated files, which the tests compare with their sources.
docs:
	REGENERATE=1 $(CARGO) test -p toroid-card --test manual
	REGENERATE=1 $(CARGO) test -p toroid-capi --test header

lint:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	RUSTDOCFLAGS=-Dwarnings $(CARGO) doc --workspace --no-deps --locked
