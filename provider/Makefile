# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# Builds and installs the provider. RDMA_CORE_SOURCE=... names the source of rdma-core 45 or later,
# if it is not in /usr/src/rdma-core. It need not be the release that is installed.

PROVIDER_DIR ?= /usr/lib/cnuas/provider
CONFIG_DIR ?= /etc/libibverbs.d
RULES_DIR ?= /usr/lib/udev/rules.d
CARGO_TARGET_DIR ?= ../build/target

BUILT := $(CARGO_TARGET_DIR)/release
# libibverbs looks for a file that is named after the version of its private interface. Old and
# future versions get a link too, so that the provider can say why it does not serve them.
PRIVATE_ABIS := $(shell seq 16 99)

.PHONY: build install

build:
	cargo build --locked --release --target-dir "$(CARGO_TARGET_DIR)"

install: build
	install -D --strip --mode=644 "$(BUILT)/libcnuas_provider.so" "$(DESTDIR)$(PROVIDER_DIR)/libcnuas.so"
	install --strip "$(BUILT)/list-devices" "$(DESTDIR)$(PROVIDER_DIR)"
	@cd "$(DESTDIR)$(PROVIDER_DIR)" && for abi in $(PRIVATE_ABIS); do \
		ln -sf libcnuas.so libcnuas-rdmav$$abi.so || exit; done
	echo "driver $(PROVIDER_DIR)/libcnuas" >"$(BUILT)/cnuas.driver"
	install -D --mode=644 "$(BUILT)/cnuas.driver" "$(DESTDIR)$(CONFIG_DIR)/cnuas.driver"
	install -D --mode=644 cnuas.rules "$(DESTDIR)$(RULES_DIR)/61-cnuas.rules"
