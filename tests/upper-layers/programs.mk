# SPDX-License-Identifier: GPL-2.0-only OR MIT
#
# make ... upper-layers
#
# Builds the programs of the upper layers' suite.

.PHONY: upper-layers
upper-layers: $(patsubst upper-layers/programs/%.c,$(OUT)/share/%,$(wildcard upper-layers/programs/*.c))

$(OUT)/share/%: upper-layers/programs/%.c
	@mkdir -p $(@D)
	$(CC) $(filter-out -MMD,$(CFLAGS)) -o $@ $<
