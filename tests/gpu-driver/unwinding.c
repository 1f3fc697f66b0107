// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Runs the calls that make something while each of their points is failed in turn. */
#include "../verbs/support/injection.h"
#include "support.h"

/* More pages than one device command can load. */
#define LARGE (20 << 20)
#define SPARE (2 * ADDRESS)

static struct ibv_pd *pd;
static struct gpu_stream stream;
static int fd, dma_buf;
static void *memory;

static bool try_context(void)
{
	return TRY(gpu_open() + 1, close(it - 1));
}

static bool try_allocation(void)
{
	return TRY(!gpu_allocate(fd, SPARE, LENGTH), gpu_unmap(fd, SPARE));
}

static bool try_host_memory(void)
{
	return TRY(!gpu_map_host(fd, SPARE, memory, LARGE, CNUASGPU_MAP_WRITE), gpu_unmap(fd, SPARE));
}

static bool try_stream(void)
{
	return TRY(!gpu_stream_create(fd, &stream),
		   GPU_TELL(fd, DESTROY_STREAM, stream, stream.number));
}

static bool try_mapping(void)
{
	return TRY(gpu_mmap(fd, ADDRESS, LENGTH), munmap(it, LENGTH));
}

static bool try_export(void)
{
	int exported;

	return TRY((exported = gpu_export(fd, ADDRESS, LENGTH)) >= 0, close(exported));
}

static bool try_import(void)
{
	return TRY(ibv_reg_dmabuf_mr(pd, 0, LENGTH, 0, dma_buf, FULL_ACCESS), ibv_dereg_mr(it));
}

SCENARIO(unwinding)
{
	pd = node->pd;
	fd = gpu_open();
	memory = memset(MADE(malloc(LARGE)), 1, LARGE);
	MUST(gpu_allocate(fd, ADDRESS, LENGTH));
	dma_buf = gpu_export(fd, ADDRESS, LENGTH);
	CHECK(dma_buf >= 0);

	WALK(context);
	WALK(allocation);
	WALK(host_memory);
	WALK(stream);
	WALK(mapping);
	WALK(export);
	WALK(import);

	step("no error path has kept memory or a context");
	MUST(close(dma_buf));
	MUST(gpu_unmap(fd, ADDRESS));

	struct cnuasgpu_usage usage = {};

	MUST(GPU_CALL(fd, QUERY_USAGE, usage, &usage));
	CHECK_EQ(usage.memory_used, 0);
	CHECK_EQ(usage.contexts, 1);
}
