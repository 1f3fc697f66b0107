// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Runs through 4 MiB of code, each page of which holds the number STAMP, and fails if a page acts
 * as if it held another. Two builds differ in nothing else. So this tells whether an emulator runs
 * what it translated from the other build, before a device wrote this one into the same memory.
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
