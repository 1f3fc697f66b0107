/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Fails each allocation, user copy and device command of a call in turn. Each of those is a
 * "point". Needs the debug kernel: writing N to /proc/self/fail-nth makes the process's Nth point
 * from then on fail.
 */
#ifndef INJECTION_H
#define INJECTION_H

#include <stdbool.h>

#include "check.h"

/*
 * Fails each point of `attempt` in turn. The kernel recovers from some failures by itself, so not
 * every point makes the call fail.
 */
void walk(const char *name, bool (*attempt)(void));
#define WALK(name) walk(#name, try_##name)

/* Stops the injection. An attempt calls this as soon as the call under test has returned. */
void disarm(void);

/*
 * Runs `make` with the injection armed, disarms it, and destroys the object. Returns whether `make`
 * succeeded.
 */
#define TRY(make, destroy) ({							\
	__typeof__(make) it = (make);						\
	disarm();								\
	if (it)									\
		MUST(destroy);							\
	!!it;									\
})

/* How much of the process's memory is pinned. It works on any kernel. */
long pinned_kib(void);

#endif
