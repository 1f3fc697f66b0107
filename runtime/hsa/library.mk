# SPDX-License-Identifier: GPL-2.0-only OR MIT

install-hsa $(BUILT)/libcnuashsa.so: private SONAME := libhsa-runtime64.so.1
install-hsa: private PLATFORM := rocm
$(BUILT)/libcnuashsa.so: private SEARCH_PATH := $$ORIGIN/../..
