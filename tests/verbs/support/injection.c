// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "injection.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

static int fail_nth;
static bool was_hit;

static void arm(unsigned int point)
{
	char text[16];

	CHECK(pwrite(fail_nth, text, sprintf(text, "%u", point), 0) > 0);
}

/*
 * Sets was_hit if the call under test reached the failing point. The read and the write here have
 * points too. If one of those fails, the call had too few points to reach it.
 */
void disarm(void)
{
	char left = 0;

	was_hit = pread(fail_nth, &left, 1, 0) == 1 && left == '0';
	while (pwrite(fail_nth, "0", 1, 0) != 1)
		CHECK_EQ(errno, EFAULT);
}

long pinned_kib(void)
{
	FILE *status = MADE(fopen("/proc/self/status", "r"));
	char line[200];
	long kib;

	while (sscanf(MADE(fgets(line, sizeof(line), status)), "VmPin: %ld", &kib) != 1)
		;
	fclose(status);
	return kib;
}

void walk(const char *name, bool (*attempt)(void))
{
	unsigned int points = 0, refusals = 0;
	long pinned = pinned_kib();

	fail_nth = open("/proc/self/fail-nth", O_RDWR);
	CHECK(fail_nth >= 0);
	for (;; points++) {
		step("%s, point %u", name, points + 1);
		arm(points + 1);

		bool made = attempt();

		if (!was_hit) {
			CHECK(made);
			break;
		}
		refusals += !made;
		CHECK(attempt());
		CHECK_EQ(pinned_kib(), pinned);
	}
	printf("%s: %u points, %u refusals\n", name, points, refusals);
	CHECK(refusals);
	MUST(close(fail_nth));
}
