# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# `make run` builds the example, and trains on two racks. It needs cnuas, cnuascc and clang on PATH.

# The libraries and headers are found from cnuascc's place.
PREFIX := $(shell dirname "$$(command -v cnuascc)")/..
OUT := out

.PHONY: all run
all: $(OUT)/train $(OUT)/kernels.cnuasir

run: all
	./run $(OUT)

$(OUT)/kernels.cnuasir: kernels.c network.h
	@mkdir -p $(@D)
	cnuascc -Wall -o $@ $<

$(OUT)/train: train.c network.h
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -o $@ $< -I"$(PREFIX)/include" -L"$(PREFIX)/lib" -Wl,--allow-shlib-undefined \
		-lcnuasccl -lcnuasblas -lcnuasrt -lm
