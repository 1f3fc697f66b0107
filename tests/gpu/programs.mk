# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# The programs that test and measure the GPU's libraries, which `make runtime` has built.

GPU_PREFIX := $(abspath ../build/gpu/usr)
GPU_LINK := -L$(GPU_PREFIX)/lib -Wl,--as-needed -lcnuasccl -lcnuaspeermem -lcnuasrt -lcnuasdev

CNUASCC := $(GPU_PREFIX)/bin/cnuascc
GPU_KERNELS := $(patsubst %,$(OUT)/share/gpu-kernels/%.cnuasir,classics faults language timing)

gpu_objects = $(patsubst %.c,$(OUT)/%.o,$(wildcard $(1) gpu/gpu.c) verbs/support/check.c)

.PHONY: gpu-programs
all: gpu-programs
gpu-programs: $(addprefix $(OUT)/share/,gpu_runtime gpu_verbs gpu_own_libibverbs gpu_timing gpu_ranks \
	train/train gpu-example/sgemm gpu-example/gpudirect gpu-example/test.sh)

$(OUT)/gpu/%.o: CFLAGS += -I$(GPU_PREFIX)/include

$(OUT)/share/gpu_runtime: $(call gpu_objects,gpu/runtime/*.c)
$(OUT)/share/gpu_verbs: $(call gpu_objects,gpu/rdma/*.c verbs/main.c verbs/support/*.c)
$(OUT)/share/gpu_own_libibverbs: $(call gpu_objects,gpu/own_libibverbs.c)
$(OUT)/share/gpu_ranks: $(call gpu_objects,gpu/ranks.c)
$(OUT)/share/gpu_timing: $(call gpu_objects,gpu/timing.c)

$(addprefix $(OUT)/share/gpu_,runtime verbs own_libibverbs ranks timing): | $(GPU_KERNELS)
	@mkdir -p $(@D)
	$(CC) -o $@ $^ $(GPU_LINK) -libverbs -lm -pthread

$(foreach name,$(GPU_KERNELS),$(eval $(name): $(wildcard gpu/kernels/$(basename $(notdir $(name))).c*)))
$(GPU_KERNELS): $(CNUASCC) gpu/kernels/language.h
	@mkdir -p $(@D)
	$(CNUASCC) -Wall -Werror -o $@ $(filter %.c %.cu,$^)

# The example's own Makefile needs pkg-config, which the SDK lacks.
$(OUT)/share/gpu-example/%: ../examples/gpu/%.c $(wildcard $(GPU_PREFIX)/include/cnuas*.h)
	@mkdir -p $(@D)
	$(CC) $(filter-out -MMD,$(CFLAGS)) -I$(GPU_PREFIX)/include -o $@ $< $(GPU_LINK) -lrdmacm -libverbs

$(OUT)/share/gpu-example/test.sh: ../examples/gpu/test.sh
	install -D $< $@

$(OUT)/share/train/train: $(wildcard ../examples/train/*.[ch]) $(CNUASCC)
	PATH=$(dir $(CNUASCC)):$$PATH make --silent --always-make -C ../examples/train OUT=$(@D) \
		CFLAGS='$(filter-out -MMD,$(CFLAGS))'

-include $(wildcard $(OUT)/gpu/*.d $(OUT)/gpu/*/*.d)
