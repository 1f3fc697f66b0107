// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "support.h"

#include <sys/wait.h>

#define FLOAT_ONE 0x3f800000

struct gpu_stream *open_gpu(void)
{
	struct gpu_stream *stream = MADE(aligned_alloc(GPU_PAGE, sizeof(*stream)));
	int fd = gpu_open();

	CHECK(fd >= 0);
	MUST(gpu_stream_create(fd, stream));
	return stream;
}

struct filler filler_create(void)
{
	struct filler filler = { .stream = open_gpu() };
	int fd = filler.stream->fd;
	uint64_t address = ADDRESS;

	step("filling the GPU's memory");
	for (uint64_t length = 1ull << 36; length >= GPU_PAGE;) {
		int error = gpu_allocate(fd, address, length);

		if (error) {
			CHECK_EQ(error, ENOMEM);
			length /= 2;
			continue;
		}
		CHECK(filler.count < ARRAY_SIZE(filler.lengths));
		filler.lengths[filler.count++] = length;
		address += length;
	}
	CHECK_EQ(gpu_memory_used(fd), gpu_memory_size(fd));
	return filler;
}

void filler_set(struct filler *filler, uint32_t pattern)
{
	for (uint64_t i = 0, address = ADDRESS; i < filler->count; address += filler->lengths[i++])
		MUST(gpu_fill(filler->stream, address, filler->lengths[i], pattern));
}

/* An emulated CPU would take minutes to read all the memory, so a kernel does that. */
static bool is_zero(struct filler *filler)
{
	for (uint64_t i = 0, address = ADDRESS; i < filler->count; address += filler->lengths[i++]) {
		MUST(gpu_sum_squares(filler->stream, address, filler->lengths[i]));
		if (filler->stream->value)
			return false;
	}
	return true;
}

void filler_finish(struct filler *filler)
{
	step("checking that the new allocations are untouched");
	CHECK(is_zero(filler));
	step("checking that one changed word would have been noticed");
	MUST(gpu_fill(filler->stream, ADDRESS + GPU_PAGE - 4, 4, FLOAT_ONE));
	CHECK(!is_zero(filler));
	MUST(close(filler->stream->fd));
}

int status_of(pid_t child)
{
	int status;

	CHECK_EQ(waitpid(child, &status, 0), child);
	return status;
}
