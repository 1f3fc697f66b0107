/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What the programs that use HIP and HSA share. */
#ifndef ROCM_CHECKS_H
#define ROCM_CHECKS_H

#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

#define CHECK(condition) \
	do { \
		if (!(condition)) \
			errx(1, "%s:%d: not true: %s", __func__, __LINE__, #condition); \
	} while (0)

#define GIVES(expected, call) \
	do { \
		long status_ = (call); \
		if (status_ != (long)(expected)) \
			errx(1, "%s:%d: %s gave %ld, not %s", __func__, __LINE__, #call, status_, \
			     #expected); \
	} while (0)

/* Success is 0 in HIP, HSA and libcnuasrt. */
#define OK(call) GIVES(0, call)

/* A system call reports the fault that the program's own read would die of. */
static inline int is_readable(const void *address)
{
	int ends[2], result;

	OK(pipe(ends));
	result = write(ends[1], address, 1) == 1;
	close(ends[0]);
	close(ends[1]);
	return result;
}

/* Allocates bytes that differ with their place and with `seed`, and are never zero. */
static inline uint8_t *pattern(size_t size, uint32_t seed)
{
	uint8_t *bytes = malloc(size);

	CHECK(bytes);
	for (size_t i = 0; i < size; i++)
		bytes[i] = ((uint32_t)(i + seed * 7919) * 2654435761u) >> 24 | 1;
	return bytes;
}

#endif
