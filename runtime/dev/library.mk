# SPDX-License-Identifier: GPL-2.0-only OR MIT

$(BUILT)/libcnuasdev.so: private NEEDS :=
install-dev: private HEADERS := ../uapi/cnuasgpu-abi.h
