/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * A scenario is a function that both ends run in step with each other, or that one end runs alone.
 */
#ifndef SCENARIO_H
#define SCENARIO_H

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "support/async.h"
#include "support/check.h"
#include "support/pair.h"
#include "support/words.h"

struct scenario {
	const char *name;
	void (*run)(struct node *node);
};

/* Defines a scenario. The linker gathers them all in one table, for main() to choose from. */
#define SCENARIO(name)								\
	static void scenario_##name(struct node *node);				\
	__attribute__((used, section("scenarios")))				\
	static const struct scenario entry_##name = { #name, scenario_##name };	\
	static void scenario_##name(struct node *node)

#endif
