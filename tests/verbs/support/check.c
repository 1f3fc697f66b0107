// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "check.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

/*
 * The deadline of one step. It is shorter than the harness's deadline, because only this one can
 * report which step hung.
 */
#define STEP_SECONDS (60 * SLOWNESS)

static char current_step[200] = "starting";

static void stuck(int signal)
{
	(void)signal;
	dprintf(STDERR_FILENO, "stuck in: %s\n", current_step);
	_exit(1);
}

void step(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(current_step, sizeof(current_step), format, arguments);
	va_end(arguments);
	signal(SIGALRM, stuck);
	alarm(STEP_SECONDS);
}

void fail_at(const char *file, int line, const char *format, ...)
{
	char reason[400];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(reason, sizeof(reason), format, arguments);
	va_end(arguments);
	dprintf(STDERR_FILENO, "%s:%d: %s\n  in: %s\n", file, line, reason, current_step);
	_exit(1);
}

uint64_t nanoseconds(struct timespec time)
{
	return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

uint64_t now(void)
{
	struct timespec time;

	MUST(clock_gettime(CLOCK_MONOTONIC, &time));
	return nanoseconds(time);
}
