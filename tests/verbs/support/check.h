/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Checks for the scenarios. A failure prints its line, its reason and the current step, and ends
 * the program.
 */
#ifndef CHECK_H
#define CHECK_H

#include <stdint.h>
#include <time.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define FOR_EACH(item, array) \
	for (__typeof__(&(array)[0]) item = (array); item < (array) + ARRAY_SIZE(array); item++)

/*
 * Names what the program does next, for failure messages, and restarts the deadline. A step that
 * hangs fails with this name.
 */
__attribute__((format(printf, 1, 2))) void step(const char *format, ...);

__attribute__((format(printf, 3, 4), noreturn))
void fail_at(const char *file, int line, const char *format, ...);

#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)

#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))

#define CHECK_EQ(actual, expected) ({						\
	long long actual_ = (actual), expected_ = (expected);			\
	if (actual_ != expected_)						\
		FAIL("%s is %lld, not %lld (%s)", #actual, actual_, expected_, #expected); \
})

/* Fails unless the call returns zero. Use it for calls that return an error number or -1. */
#define MUST(call) ({								\
	int result_ = (call);							\
	if (result_)								\
		FAIL("%s returned %d (errno: %m)", #call, result_);		\
})

/* Returns the object that the call has made, and fails if that is NULL. */
#define MADE(call) ((call) ?: (FAIL("%s: %m", #call), NULL))
#define CHECK_REFUSED(call, error) (errno = 0, CHECK(!(call)), CHECK_EQ(errno, error))

uint64_t nanoseconds(struct timespec time);
/* The monotonic clock, in nanoseconds. */
uint64_t now(void);

#endif
