/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* A structure that the host and the kernels share, with members of every size. */
struct record {
	char letter;
	double real;
	short small;
	long *pointer;
	size_t size;
};
