# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# If the GPU's libraries are not installed, name their folder:
#
#     PKG_CONFIG_PATH=../../build/gpu/usr/lib/pkgconfig make
#
# `make saxpy` also needs cnuascc and clang on PATH.

all: sgemm gpudirect

sgemm saxpy: PACKAGES := cnuasrt
gpudirect: PACKAGES := cnuasrt cnuaspeermem librdmacm libibverbs

%: %.c
	$(CC) $(CFLAGS) -o $@ $< $$(pkg-config --cflags --libs $(PACKAGES))

saxpy: saxpy-kernel.cnuasir

%.cnuasir: %.c
	cnuascc -o $@ $<
