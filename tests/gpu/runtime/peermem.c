// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* What libcnuaspeermem does without an adapter. This program has no libibverbs. */
#include <cnuaspeermem.h>
#include <fcntl.h>

#include "scenario.h"

/* The error that every export must give here. */
static int export_error(void)
{
	cnuasDeviceProp properties;

	MUST(cnuasGetDeviceProperties(&properties, 0));
	return properties.inProcess ? EOPNOTSUPP : 0;
}

SCENARIO(a_probe_tells_whether_there_are_dmabufs_and_leaves_nothing)
{
	size_t processes;

	CHECK_EQ(cnuaspeermem_probe(NULL, 1), export_error());
	CHECK_EQ(cnuaspeermem_probe(NULL, 2), ENODEV);
	MUST(cnuasdev_query_processes(1, NULL, 0, &processes));
	CHECK_EQ(processes, 0);
}

SCENARIO(a_dmabuf_holds_the_pages_of_its_range)
{
	char *memory = device_memory(0, 5 * PAGE);
	uint64_t offset;
	int fd;

	CHECK_EQ(cnuaspeermem_get_dmabuf(memory + PAGE + 7, PAGE, &fd, &offset), export_error());
	if (export_error())
		return;
	CHECK_EQ(offset, 7);
	CHECK_EQ(lseek(fd, 0, SEEK_END), 2 * PAGE);
	CHECK_EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
}

SCENARIO(a_dmabuf_needs_a_range_of_device_memory)
{
	char *memory = device_memory(0, 100);
	uint64_t offset;
	int fd;

	CHECK_EQ(cnuaspeermem_get_dmabuf(memory, 101, &fd, &offset), EFAULT);
	CHECK_EQ(cnuaspeermem_get_dmabuf(memory + 1, SIZE_MAX, &fd, &offset), EFAULT);
	CHECK_EQ(cnuaspeermem_get_dmabuf(pinned_memory(1), 1, &fd, &offset), EFAULT);
	CHECK_EQ(cnuaspeermem_get_dmabuf(&fd, 1, &fd, &offset), EFAULT);
	CHECK_EQ(cnuaspeermem_get_dmabuf(memory, 0, &fd, &offset), EINVAL);
	CHECK_EQ(cnuaspeermem_get_dmabuf(memory, 1, NULL, &offset), EINVAL);
	CHECK_REFUSED(cnuaspeermem_reg_mr(NULL, memory, 1, 0), EINVAL);
	CHECK_EQ(cnuaspeermem_dereg_mr(NULL), EINVAL);
}
