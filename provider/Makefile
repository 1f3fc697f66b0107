# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# Builds and installs the provider. RDMA_CORE_SOURCE=... names the source of the installed
# rdma-core, if it is not in /usr/src/rdma-core.

PROVIDER_DIR ?= /usr/lib/x86_64-linux-gnu/libibverbs
CONFIG_DIR ?= /etc/libibverbs.d
RULES_DIR ?= /usr/lib/udev/rules.d
CARGO_TARGET_DIR ?= ../build/target

LIBRARY := $(CARGO_TARGET_DIR)/release/libcnuas_provider.so
# The name that libibverbs looks for; build.rs takes its suffix from rdma-core's source.
SONAME = $$(objdump -p "$(LIBRARY)" | awk '$$1 == "SONAME" { print $$2 }')

.PHONY: build install

build:
	cargo build --locked --release --target-dir "$(CARGO_TARGET_DIR)"

install: build
	install -D --strip --mode=644 "$(LIBRARY)" "$(DESTDIR)$(PROVIDER_DIR)/$(SONAME)"
	install -D --mode=644 cnuas.driver "$(DESTDIR)$(CONFIG_DIR)/cnuas.driver"
	install -D --mode=644 cnuas.rules "$(DESTDIR)$(RULES_DIR)/61-cnuas.rules"
