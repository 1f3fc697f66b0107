# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# make ... cuda-applications
#
# Builds the programs that use CUDA's driver API, against NVIDIA's headers and our libcuda.

CUDA := $(OUT)/cuda
CUDA_SHARE := $(OUT)/share/cuda
CUDA_LIBRARIES := $(abspath ../build/gpu/usr/lib/cnuas/cuda)
CUDA_CC = $(CC) $(filter-out -MMD,$(CFLAGS)) -L$(CUDA_LIBRARIES)
PERFTEST := ib_write_bw ib_read_bw ib_send_bw

.PHONY: cuda-applications
cuda-applications: $(addprefix $(CUDA_SHARE)/,cuda_driver-12 cuda_driver-13 cuda_bindings.py python \
	dmabuf_send nccl_transport perftest)

$(CUDA)/downloads: applications/fetch-cuda
	@rm -rf $@ && mkdir -p $(@D) $(CUDA_SHARE)
	downloads=$$($<) && cp -r "$$downloads" $@

$(CUDA_SHARE)/python: $(CUDA)/downloads
	rm -rf $@ && cp -r $</python $@

$(CUDA_SHARE)/%.py: $(PROGRAMS)/%.py
	install -D $< $@

# Two builds cover both releases' signatures, and both kinds of default stream.
$(CUDA_SHARE)/cuda_driver-13: private CFLAGS += -DCUDA_API_PER_THREAD_DEFAULT_STREAM
$(CUDA_SHARE)/cuda_driver-%: $(PROGRAMS)/cuda_driver.c $(CUDA)/downloads
	$(CUDA_CC) -isystem $(CUDA)/downloads/cuda-$* -o $@ $< -lcuda -pthread

$(CUDA_SHARE)/dmabuf_send: $(PROGRAMS)/dmabuf_send.c
	@mkdir -p $(@D)
	$(CUDA_CC) -o $@ $< -lrdmacm -libverbs

$(CUDA_SHARE)/nccl_transport: $(PROGRAMS)/nccl_transport.c $(CUDA)/downloads
	$(CUDA_CC) -isystem $(CUDA)/downloads/cuda-12 -isystem $(CUDA)/downloads/nccl -o $@ $< \
		$(CUDA)/downloads/nccl/*.o -lcuda -lstdc++ -pthread

# Debian's own perftest is built without CUDA. The SDK lacks two libraries that a build needs.
$(CUDA_SHARE)/perftest: $(CUDA)/downloads
	rm -rf $@ $(CUDA)/perftest
	debian=$$(./fetch-debian src:perftest libpci-dev libpci3 libibumad-dev libibumad3) && \
		cp -r "$$debian/src/perftest" $(CUDA) && cd $(CUDA)/perftest && { \
		./autogen.sh && ./configure CUDA_H_PATH=$</cuda-12/cuda.h CFLAGS=-O1 \
			CPPFLAGS="-I$$debian/usr/include -I$$debian/usr/include/x86_64-linux-gnu" \
			LDFLAGS="-L$$debian$(LIB) -L$(CUDA_LIBRARIES)" && \
		env -u MAKEFLAGS make $(PERFTEST); } >build.log 2>&1 || { tail -n 25 $(CUDA)/perftest/build.log; false; }
	install -D --strip --target-directory=$@ $(addprefix $(CUDA)/perftest/,$(PERFTEST))
