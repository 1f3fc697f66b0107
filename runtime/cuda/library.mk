# SPDX-License-Identifier: GPL-2.0-only OR MIT

install-cuda $(BUILT)/libcnuascuda.so: private SONAME := libcuda.so.1
install-cuda: private PLATFORM := cuda
$(BUILT)/libcnuascuda.so: private SEARCH_PATH := $$ORIGIN/../..
