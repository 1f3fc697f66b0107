// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Detects an emulator that runs stale translated code.
 *
 * The program runs through 4 MiB of code. Each page compares its own copy of the number STAMP with
 * the expected one. Two builds differ only in that number. So the program fails if a device has
 * written this build over the other one's pages, and the emulator still runs what it translated
 * from the other.
 */
#include <err.h>
#include <stdio.h>

#define PAGES 1024

int main(void)
{
	int stale = 0;

	__asm__ volatile(".rept %c[pages]\n"
			 "	jmp 1f\n"
			 "	.balign 4096, 0xcc\n"
			 "1:	cmp %[stamp], %[expected]\n"
			 "	je 2f\n"
			 "	inc %[stale]\n"
			 "2:\n"
			 ".endr"
			 : [stale] "+&r"(stale)
			 : [pages] "i"(PAGES), [stamp] "i"(STAMP), [expected] "r"(STAMP)
			 : "cc");
	if (stale)
		errx(1, "%d of %d pages ran another program's code", stale, PAGES);
	printf("stamp %d\n", STAMP);
}
