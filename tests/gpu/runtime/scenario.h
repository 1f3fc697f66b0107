/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * A scenario is a function that runs in a process of its own, which has not yet used a GPU. It has
 * two GPUs to itself, and need not free what it has made.
 */
#ifndef SCENARIO_H
#define SCENARIO_H

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../gpu.h"

struct scenario {
	const char *name;
	const char *file;
	void (*run)(void);
};

/*
 * The linker gathers the scenarios in one table. The alignment is given so that the compiler does
 * not raise it, which would leave gaps in the table.
 */
#define SCENARIO(name)								\
	static void scenario_##name(void);					\
	__attribute__((used, section("scenarios"), aligned(8)))			\
	static const struct scenario entry_##name = {				\
		#name, __FILE_NAME__, scenario_##name				\
	};									\
	static void scenario_##name(void)

/* Runs the function in the child of a fork, and returns the child's status as wait() gives it. */
int in_a_child(void (*run)(void));

/*
 * Gives the stream some milliseconds of work. What is queued behind it is then still waiting when
 * the next calls are made, so that a missing dependency shows as wrong data.
 */
void keep_busy(cnuasStream_t stream);

#endif
