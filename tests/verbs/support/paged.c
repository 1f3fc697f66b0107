// SPDX-License-Identifier: GPL-2.0-only OR MIT
#define _GNU_SOURCE
#include <sys/mman.h>

#include "check.h"
#include "paged.h"

void *map_at(void *address, size_t length, int flags, int file)
{
	flags |= MAP_NORESERVE | (file < 0 ? MAP_ANONYMOUS : 0) | (address ? MAP_FIXED : 0);
	void *start = mmap(address, length, PROT_READ | PROT_WRITE, flags, file, 0);

	CHECK(start != MAP_FAILED);
	return start;
}

struct ibv_mr *paged_create(struct node *node, size_t length, int flags)
{
	return MADE(ibv_reg_mr(node->pd, map_at(NULL, length, flags, -1), length, PAGED_ACCESS));
}

void paged_destroy(struct ibv_mr *region)
{
	void *start = region->addr;
	size_t length = region->length;

	MUST(ibv_dereg_mr(region));
	MUST(munmap(start, length));
}

void page_out(const struct ibv_mr *region)
{
	MUST(madvise(region->addr, region->length, MADV_DONTNEED));
}
