// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "uverbs.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

uint8_t *map(size_t length, int flags)
{
	void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

int command(struct node *node, uint32_t opcode, void *request, size_t size, size_t room)
{
	*(struct ib_uverbs_cmd_hdr *)request =
		(struct ib_uverbs_cmd_hdr){ opcode, size / 4, room / 4 };
	return write(node->context->cmd_fd, request, size) < 0 ? errno : 0;
}
