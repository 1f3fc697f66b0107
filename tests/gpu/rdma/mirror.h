/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * A message in registered GPU memory. The CPU cannot touch that, so the message has a mirror in
 * host memory, which the helpers of the verbs tests fill and check.
 */
#ifndef MIRROR_H
#define MIRROR_H

#include <cnuaspeermem.h>

#include "../../verbs/scenario.h"
#include "../gpu.h"

#define ALL_ACCESS (FULL_ACCESS | IBV_ACCESS_REMOTE_ATOMIC)

struct mirrored {
	struct message on_host;
	/* The same layout at device pointers, for work requests. */
	struct message on_gpu;
	/* It covers the message and its guards, and starts at an odd place in a later page. */
	struct ibv_mr *region;
	void *allocation;
	struct ibv_mr *host_region;
};

/* Makes a blank message on that GPU. The seed chooses its cuts and its offset. */
struct mirrored mirrored_create(struct node *node, int gpu, size_t length, int pieces,
				unsigned int seed);
void mirrored_destroy(struct mirrored *message);

/* As message_fill(), message_check() and message_check_blank(), through the GPU's copy engine. */
void mirrored_fill(struct mirrored *message, unsigned int seed);
void mirrored_check(struct mirrored *message, unsigned int seed);
void mirrored_check_blank(struct mirrored *message);

/* How many bytes this guest's GPUs have copied from and to its RAM. */
uint64_t bytes_through_ram(void);

#endif
