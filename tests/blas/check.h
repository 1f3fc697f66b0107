/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What the tests of libcnuasblas share. */
#ifndef CHECK_H
#define CHECK_H

#include <cnuasblas.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FAIL(format, ...) \
	(fprintf(stderr, "%s:%d: " format "\n", __FILE__, __LINE__, __VA_ARGS__), exit(1))

#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))

/* For a call of any of our libraries, in which success is 0. */
#define OK(call)                                                                         \
	do {                                                                             \
		int status_ = (call);                                                    \
		if (status_)                                                             \
			FAIL("%s returned %d; the last refused argument is '%s'", #call, \
			     status_, cnuasblasGetRefusedArgument());                    \
	} while (0)

/* Returns new device memory with a copy of `count` floats. */
static inline float *upload(const float *values, size_t count)
{
	float *device;

	OK(cnuasMalloc((void **)&device, count * sizeof(float)));
	OK(cnuasMemcpy(device, values, count * sizeof(float), cnuasMemcpyHostToDevice));
	return device;
}

#endif
