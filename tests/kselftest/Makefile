# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# make KDIR=... OUTPUT=... [bundle]
#
# The kselftest collection `cnuas`. KDIR is a kernel's build tree, whose source has the framework.

SELFTESTS := $(firstword $(wildcard $(KDIR)/source) $(KDIR))/tools/testing/selftests

TEST_GEN_PROGS := uverbs bad_input gpu
TEST_PROGS := netdev.sh load_unload.sh gpu_load_unload.sh
TEST_FILES := lib.sh

CFLAGS += -O2 -Wall -Werror -I../../uapi
LDLIBS += -libverbs
LOCAL_HDRS += device.h gpu_ioctls.h ../../uapi/cnuas-abi.h ../../uapi/cnuasgpu-abi.h

include $(SELFTESTS)/lib.mk

# Fills the folder INSTALL_PATH as the kernel's own `make kselftest-install` would.
.PHONY: bundle
bundle: all
	install -D -t $(INSTALL_PATH) $(SELFTESTS)/run_kselftest.sh
	install -D -t $(INSTALL_PATH)/kselftest $(SELFTESTS)/kselftest/*
	install -D -t $(INSTALL_PATH)/cnuas $(TEST_GEN_PROGS) $(TEST_PROGS) $(TEST_FILES) config settings
	$(MAKE) --silent emit_tests COLLECTION=cnuas >$(INSTALL_PATH)/kselftest-list.txt
