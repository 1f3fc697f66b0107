# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# make KDIR=... OUT=...
#
# Builds what the tests run in guests into OUT/share, which those guests see as /share.

ifeq ($(and $(KDIR),$(OUT)),)
$(error Run `make test-programs` in the folder above)
endif

IS_DEBUG := $(shell grep -x CONFIG_KASAN=y $(KDIR)/.config)
CFLAGS := -std=gnu17 -O2 -g -Wall -Wextra -Werror -MMD -DSLOWNESS=$(if $(IS_DEBUG),5,1)
OBJECTS := $(patsubst %.c,$(OUT)/%.o,$(wildcard verbs/*.c verbs/*/*.c))

MODULE_SOURCES := $(shell cd .. && find Kbuild cnuas_* uapi -type f)
COPY := $(OUT)/other-abi

.PHONY: all
.DELETE_ON_ERROR:

all: $(OUT)/share/verbs $(OUT)/share/kernel_verbs.ko $(OUT)/share/cnuas_ib-abi2.ko

ifneq ($(IS_DEBUG),)
all: $(OUT)/share/drill.ko
endif

$(OUT)/share/verbs: $(OBJECTS)
	@mkdir -p $(@D)
	$(CC) -o $@ $^ -libverbs -lrdmacm -pthread

$(OUT)/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -c -o $@ $<

$(OUT)/share/kernel_verbs.ko: $(wildcard kernel/*) $(KDIR)/.config
	env -u MAKEFLAGS make --silent -C $(KDIR) M=$(CURDIR)/kernel MO=$(OUT)/kernel modules
	install -D -m 644 $(OUT)/kernel/kernel_verbs.ko $@

$(OUT)/share/drill.ko: $(wildcard drills/*) $(KDIR)/.config
	env -u MAKEFLAGS make --silent -C $(KDIR) M=$(CURDIR)/drills MO=$(OUT)/drills modules
	install -D -m 644 -t $(@D) $(OUT)/drills/*.ko

# cnuas_ib from a copy of the sources in which only the ABI's number differs.
$(OUT)/share/cnuas_ib-abi2.ko: $(addprefix ../,$(MODULE_SOURCES)) $(KDIR)/.config
	@rm -rf $(COPY) && mkdir -p $(COPY) $(@D)
	@cd .. && cp --parents $(MODULE_SOURCES) $(COPY)
	sed -Ei 's/^(#define CNUAS_ABI_VERSION\s+)1$$/\12/' $(COPY)/uapi/cnuas-abi.h
	env -u MAKEFLAGS make --silent -C $(KDIR) M=$(COPY)/cnuas_ib modules
	cp $(COPY)/cnuas_ib/cnuas_ib.ko $@

include applications/programs.mk
-include $(OBJECTS:.o=.d)
