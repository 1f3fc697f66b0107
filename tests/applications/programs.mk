# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# make ... IMAGE=... applications
#
# Builds the programs of the applications suite. The SDK has no MPI, no Gloo and no C++ compiler,
# and compiling in an emulated guest is slow. So the headers, the libraries and cc1plus are copied
# out of the guest image IMAGE, which is the same Debian release as the SDK.

PROGRAMS := applications/programs
STACKS := $(OUT)/stacks
LIB := /usr/lib/x86_64-linux-gnu

.PHONY: applications
applications: $(addprefix $(OUT)/share/,mpi_ccl mpi_collectives mpi_one_sided ucx_fence gloo_allreduce \
	stamp-1 stamp-2)

# debugfs does not follow a symbolic link at the end of a path, so find the library's fully
# versioned file name.
library = $(1)/$$(debugfs -R 'ls $(1)' $(IMAGE) 2>&1 | grep -o '$(2)\.[0-9.]*' | sort | tail -n 1)

# debugfs's output goes to a log, because it complains that an ordinary user cannot give files to
# root. Its exit status is always 0, so only the final chmod notices a failure.
$(STACKS)/cc1plus: $(IMAGE) $(PROGRAMS).mk
	@rm -rf $(@D) && mkdir -p $(@D)
	cd $(@D) && printf '%s\n' \
		"rdump /usr/include/gloo $(LIB)/openmpi/include ." \
		"rdump /usr/include/ucp /usr/include/ucs /usr/include/uct ." \
		"dump $(call library,$(LIB),libucp.so) libucp.so" \
		"dump $(call library,$(LIB),libucs.so) libucs.so" \
		"dump $(call library,/usr/lib,libgloo.so) libgloo.so" \
		"dump $(call library,$(LIB),libmpi.so) libmpi.so" \
		"dump $$(dirname "$$($(CC) -print-prog-name=cc1)")/cc1plus cc1plus" | \
		debugfs -f - $(IMAGE) >debugfs.log 2>&1
	chmod +x $@

STACK_FLAGS := -O2 -Wall -Wextra -Werror -B$(STACKS) -isystem $(STACKS) -isystem $(STACKS)/include \
	-L$(STACKS) -Wl,--allow-shlib-undefined

$(OUT)/share/mpi_ccl: private LIBRARIES = -I$(GPU_PREFIX)/include $(GPU_LINK) -lm
$(OUT)/share/mpi_%: $(PROGRAMS)/mpi_%.c $(STACKS)/cc1plus
	@mkdir -p $(@D)
	$(CC) $(STACK_FLAGS) -o $@ $< -lmpi $(LIBRARIES)

$(OUT)/share/ucx_fence: $(PROGRAMS)/ucx_fence.c $(STACKS)/cc1plus
	@mkdir -p $(@D)
	$(CC) $(STACK_FLAGS) -o $@ $< -lmpi -lucp -lucs

$(OUT)/share/gloo_allreduce: $(PROGRAMS)/gloo_allreduce.cc $(STACKS)/cc1plus
	@mkdir -p $(@D)
	$(CC) $(STACK_FLAGS) -o $@ $< -lgloo -lstdc++

$(OUT)/share/stamp-%: $(PROGRAMS)/stamp.c
	@mkdir -p $(@D)
	$(CC) $(filter-out -MMD,$(CFLAGS)) -DSTAMP=$* -o $@ $<
