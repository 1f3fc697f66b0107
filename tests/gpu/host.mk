# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# make -f gpu/host.mk
#
# Tests the GPU's libraries on GPUs that are held inside the process. It needs no guest or kernel.

OUT := $(abspath ../build/tests/host)
CFLAGS := -std=gnu17 -O2 -g -Wall -Wextra -Werror -MMD -DSLOWNESS=1
EXAMPLES := $(OUT)/share/gpu-example
SGEMM := $(EXAMPLES)/sgemm

# The dynamically linked files must load on a root whose glibc is older than the SDK's.
LINKED = $(GPU_PREFIX)/lib/*.so $(GPU_PREFIX)/lib/cnuas/*/*.so $(GPU_PREFIX)/bin/cnuasccl-perf
OLDEST_GLIBC := GLIBC_2.34

export LD_LIBRARY_PATH = $(GPU_PREFIX)/lib
unexport CNUASGPU_IN_PROCESS_COUNT CNUASGPU_IN_PROCESS_MEMORY

.PHONY: test
.DELETE_ON_ERROR:

test: $(OUT)/share/gpu_runtime $(SGEMM) $(EXAMPLES)/saxpy $(OUT)/share/train/train
	CNUASGPU_IN_PROCESS_COUNT=2 $<
	test "$$($(SGEMM) | xargs)" = '58 64 139 154'
	CNUASGPU_IN_PROCESS_COUNT=0 $(SGEMM) 2>&1 | grep 'there is no GPU'
	CNUASGPU_IN_PROCESS_MEMORY=much $(SGEMM) 2>&1 | grep 'has a bad value'
	$(CNUASCC) -Wall -Werror -o $(EXAMPLES)/saxpy-kernel.cnuasir ../examples/gpu/saxpy-kernel.c
	test "$$(cd $(EXAMPLES) && ./saxpy)" = 'y[999] = 1999'
	cd $(OUT)/share/train && ./train kernels.cnuasir
	gpu/cnuascc $(CNUASCC)
	test "$$(objdump -p $(LINKED) | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1)" = $(OLDEST_GLIBC)
	{ $(GPU_PREFIX)/bin/cnuassmi 2>&1; echo $$?; } | xargs -d '\n' | grep 'has no CnuasGPU.* 1$$'

$(OUT)/%.o: %.c gpu/host.mk
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -c -o $@ $<

include gpu/programs.mk
