// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "opening.h"

#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static __thread bool hides_ioctls;

/*
 * Overrides the C library's ioctl(). While ioctls fail with ENOTTY, libibverbs falls back on
 * write() for its commands.
 */
int ioctl(int file, unsigned long request, ...)
{
	va_list arguments;
	void *argument;

	if (hides_ioctls) {
		errno = ENOTTY;
		return -1;
	}
	va_start(arguments, request);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	return syscall(SYS_ioctl, file, request, argument);
}

struct ibv_context *open_by_write(struct ibv_device *device)
{
	hides_ioctls = true;

	struct ibv_context *context = ibv_open_device(device);

	hides_ioctls = false;
	return context;
}
