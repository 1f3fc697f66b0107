# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# The programs that test and measure the GPU's libraries, which `make runtime` has built.

GPU_PREFIX := $(abspath ../build/gpu/usr)
GPU_LINK := -L$(GPU_PREFIX)/lib -Wl,--as-needed -lcnuaspeermem -lcnuasrt -lcnuasdev

gpu_objects = $(patsubst %.c,$(OUT)/%.o,$(wildcard $(1) gpu/gpu.c) verbs/support/check.c)

.PHONY: gpu-programs
all: gpu-programs
gpu-programs: $(addprefix $(OUT)/share/,gpu_runtime gpu_verbs gpu_own_libibverbs gpu_timing \
	gpu-example/sgemm gpu-example/gpudirect gpu-example/test.sh)

$(OUT)/gpu/%.o: CFLAGS += -I$(GPU_PREFIX)/include

$(OUT)/share/gpu_runtime: $(call gpu_objects,gpu/runtime/*.c)
$(OUT)/share/gpu_verbs: $(call gpu_objects,gpu/rdma/*.c verbs/main.c verbs/support/*.c)
$(OUT)/share/gpu_own_libibverbs: $(call gpu_objects,gpu/own_libibverbs.c)
$(OUT)/share/gpu_timing: $(call gpu_objects,gpu/timing.c)

$(addprefix $(OUT)/share/gpu_,runtime verbs own_libibverbs timing):
	@mkdir -p $(@D)
	$(CC) -o $@ $^ $(GPU_LINK) -libverbs -pthread

# The example's own Makefile needs pkg-config, which the SDK lacks.
$(OUT)/share/gpu-example/%: ../examples/gpu/%.c $(wildcard $(GPU_PREFIX)/include/cnuas*.h)
	@mkdir -p $(@D)
	$(CC) $(filter-out -MMD,$(CFLAGS)) -I$(GPU_PREFIX)/include -o $@ $< $(GPU_LINK) -lrdmacm -libverbs

$(OUT)/share/gpu-example/test.sh: ../examples/gpu/test.sh
	install -D $< $@

-include $(wildcard $(OUT)/gpu/*.d $(OUT)/gpu/*/*.d)
