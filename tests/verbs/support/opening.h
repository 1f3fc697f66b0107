/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Opens a device in tests that expect the open to fail. */
#ifndef OPENING_H
#define OPENING_H

#include <infiniband/verbs.h>

/*
 * Like ibv_open_device(), but through the kernel's older write() command. When the ioctl fails,
 * with any driver, Linux 6.19 leaks a reference to the calling task. The driver sees no difference
 * between the two ways.
 */
struct ibv_context *open_by_write(struct ibv_device *device);

#endif
