# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# Builds the programs that use HIP and HSA, as part of `applications`. They are compiled against
# Debian's headers and linked against AMD's libraries, so they ask ours for AMD's layouts, constants
# and symbol versions.

ROCM := $(OUT)/rocm
GPU_ROOT := ../build/gpu/usr
ROCM_FLAGS := $(STACK_FLAGS) -D__HIP_PLATFORM_AMD__ -isystem $(ROCM) -L$(ROCM) \
	-I../runtime/include -L$(GPU_ROOT)/lib

.PHONY: rocm-applications
applications: rocm-applications
rocm-applications: $(addprefix $(OUT)/share/,hip_calls hip_mpi rocm_hsa_calls)

# Only the final test notices a failure, as with the other stacks.
$(ROCM)/libamdhip64.so: $(IMAGE) applications/rocm.mk
	@rm -rf $(@D) && mkdir -p $(@D)
	cd $(@D) && printf '%s\n' \
		"rdump /usr/include/hip /usr/include/hsa ." \
		"dump $(call library,$(LIB),libhsa-runtime64.so) libhsa-runtime64.so" \
		"dump $(call library,$(LIB),libamdhip64.so) libamdhip64.so" | \
		debugfs -f - $(IMAGE) >debugfs.log 2>&1
	test -s $@

$(OUT)/share/hip_mpi: $(STACKS)/cc1plus
$(OUT)/share/hip_mpi: private ROCM_FLAGS += -lmpi
$(addprefix $(OUT)/share/,hip_calls hip_mpi rocm_hsa_calls): $(OUT)/share/%: $(PROGRAMS)/%.c \
		$(PROGRAMS)/rocm_checks.h $(ROCM)/libamdhip64.so
	@mkdir -p $(@D)
	$(CC) -o $@ $< $(ROCM_FLAGS) -lamdhip64 -lhsa-runtime64 -lcnuasrt
