# SPDX-License-Identifier: GPL-2.0-only OR MIT

$(BUILT)/libcnuasblas.so: private NEEDS := dev rt
