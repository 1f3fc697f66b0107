/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What the scenarios share. Each helper ends the program if it fails. */
#ifndef GPU_DRIVER_SUPPORT_H
#define GPU_DRIVER_SUPPORT_H

#include "../kselftest/gpu_ioctls.h"
#include "../verbs/scenario.h"

/* Where the scenarios put their allocation. */
#define ADDRESS 0x100000000
#define LENGTH (64 * GPU_PAGE)

/* A file with a context and a stream. Close its `fd` to destroy both. */
struct gpu_stream *open_gpu(void);

/* All of a GPU's free memory, in new allocations that have consecutive addresses. */
struct filler {
	struct gpu_stream *stream;
	uint64_t lengths[64];
	size_t count;
};

/* Allocates until not one page is left. */
struct filler filler_create(void);
/* Sets each word of the filler's memory. */
void filler_set(struct filler *filler, uint32_t pattern);
/* Checks that the memory still has the zeroes that it was allocated with, and frees it. */
void filler_finish(struct filler *filler);

/* Waits for a child, and returns its status as waitpid() gives it. */
int status_of(pid_t child);

#endif
