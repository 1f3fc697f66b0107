# SPDX-License-Identifier: GPL-2.0-only OR MIT

install-hip $(BUILT)/libcnuaship.so: private SONAME := libamdhip64.so.5
install-hip: private PLATFORM := rocm
$(BUILT)/libcnuaship.so: private SEARCH_PATH := $$ORIGIN:$$ORIGIN/../..
$(BUILT)/libcnuaship.so: private NEEDS := dev hsa
