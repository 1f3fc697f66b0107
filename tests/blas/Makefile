# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# The tests of libcnuasblas, on the GPU that a process gets on a machine with none. They run in the
# SDK, after `make runtime`.

GPU := $(abspath ../../build/gpu/usr)
OUT := $(abspath ../../build/tests/blas)
CFLAGS := -std=gnu17 -O2 -g -Wall -Wextra -Werror -I$(GPU)/include
LDLIBS := -L$(GPU)/lib -Wl,-rpath,$(GPU)/lib -lcnuasblas -lcnuasrt -lcnuasdev -lm
HEADERS := check.h $(wildcard ../../runtime/include/*.h)

.PHONY: test speed
.DELETE_ON_ERROR:

test: $(OUT)/interface $(OUT)/large $(OUT)/libblas.so.3
	$(OUT)/interface
	$(OUT)/large
	./netlib $(OUT)

speed: $(OUT)/speed
	$<

$(OUT)/libblas.so.3: shim.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -shared -fPIC -Wl,-soname,$(@F) -o $@ $< $(LDLIBS)

$(OUT)/%: %.c $(HEADERS)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -o $@ $< $(LDLIBS)
