/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Regions that are paged on demand. */
#ifndef PAGED_H
#define PAGED_H

#include "message.h"

#define PAGED_ACCESS (FULL_ACCESS | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND | \
		      IBV_ACCESS_ON_DEMAND)

/* Maps `file`, or new memory if that is -1, in place of what is at `address`, or anywhere. */
void *map_at(void *address, size_t length, int flags, int file);
/* Maps and registers new memory. `flags` is MAP_PRIVATE or MAP_SHARED. */
struct ibv_mr *paged_create(struct node *node, size_t length, int flags);
void paged_destroy(struct ibv_mr *region);
/* Takes the region's pages out of the page tables. Shared memory keeps its contents. */
void page_out(const struct ibv_mr *region);

#endif
