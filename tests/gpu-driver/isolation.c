// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Processes share a GPU, but not its memory. */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>

#include "support.h"

#define NOBODY 65534
#define SECRET 0x5ec2e700

/* Knows the victim's address and stream, and tries every way to use them. */
static void intrude(uint32_t victims_stream)
{
	const uint64_t own = ADDRESS - LENGTH;
	struct gpu_stream *stream = open_gpu();
	int fd = stream->fd;

	MUST(gpu_allocate(fd, own, LENGTH));
	step("work on the victim's address");
	CHECK_EQ(gpu_copy(stream, own, ADDRESS, 4), CNUASGPU_BAD_ADDRESS);
	CHECK_EQ(gpu_copy(stream, ADDRESS, own, 4), CNUASGPU_BAD_ADDRESS);
	CHECK_EQ(gpu_fill(stream, ADDRESS, 4, 0), CNUASGPU_BAD_ADDRESS);
	CHECK_EQ(gpu_sum_squares(stream, ADDRESS, 4), CNUASGPU_BAD_ADDRESS);
	step("work that runs over the end of its own allocation");
	CHECK_EQ(gpu_fill(stream, own, LENGTH + 4, 0), CNUASGPU_BAD_ADDRESS);
	CHECK_EQ(gpu_sum_squares(stream, own, LENGTH + 4), CNUASGPU_BAD_ADDRESS);

	step("ioctls on the victim's objects");
	CHECK_REFUSED(gpu_mmap(fd, ADDRESS, GPU_PAGE), EINVAL);
	CHECK_REFUSED(gpu_mmap(fd, own, LENGTH + GPU_PAGE), EINVAL);
	CHECK_EQ(gpu_export(fd, ADDRESS, GPU_PAGE), -EINVAL);
	CHECK_EQ(gpu_unmap(fd, ADDRESS), ENOENT);
	CHECK_EQ(GPU_TELL(fd, DOORBELL, stream, victims_stream), ENOENT);
	CHECK_EQ(GPU_TELL(fd, DESTROY_STREAM, stream, victims_stream), ENOENT);

	step("an allocation of its own at the victim's address");
	MUST(gpu_allocate(fd, ADDRESS, LENGTH));
	CHECK_EQ(*(uint32_t *)MADE(gpu_mmap(fd, ADDRESS, GPU_PAGE)), 0);
	MUST(gpu_fill(stream, ADDRESS, LENGTH, 1));
}

SCENARIO(another_process_cannot_reach_an_allocation)
{
	struct gpu_stream *victim = open_gpu();

	(void)node;
	MUST(gpu_allocate(victim->fd, ADDRESS, LENGTH));
	MUST(gpu_fill(victim, ADDRESS, LENGTH, SECRET));

	uint32_t *words = MADE(gpu_mmap(victim->fd, ADDRESS, LENGTH));
	pid_t intruder = fork();

	if (!intruder) {
		MUST(close(victim->fd));
		MUST(setuid(NOBODY));
		step("the parent's mapping is not inherited");
		CHECK(msync(words, GPU_PAGE, MS_ASYNC) && errno == ENOMEM);
		intrude(victim->number);
		_exit(0);
	}
	CHECK_EQ(status_of(intruder), 0);
	for (size_t i = 0; i < LENGTH / sizeof(*words); i++)
		CHECK_EQ(words[i], SECRET);
	MUST(gpu_fill(victim, ADDRESS, 4, 0));
}

SCENARIO(old_contents_are_gone)
{
	pid_t owner = fork();

	(void)node;
	if (!owner) {
		struct filler secrets = filler_create();

		filler_set(&secrets, SECRET);
		_exit(0);
	}
	CHECK_EQ(status_of(owner), 0);

	struct filler next = filler_create();

	filler_finish(&next);
}

SCENARIO(running_out_of_memory)
{
	struct gpu_stream *stream = open_gpu();
	struct filler filler = filler_create();

	(void)node;
	CHECK_EQ(gpu_allocate(stream->fd, ADDRESS, 1), ENOMEM);
	CHECK_EQ(gpu_fill(stream, ADDRESS, 1, 0), CNUASGPU_BAD_ADDRESS);
	MUST(close(filler.stream->fd));
	CHECK_EQ(gpu_memory_used(stream->fd), 0);
	MUST(gpu_allocate(stream->fd, ADDRESS, gpu_memory_size(stream->fd)));
	MUST(gpu_fill(stream, ADDRESS, LENGTH, 1));
}

SCENARIO(a_mapping_cannot_be_registered)
{
	int fd = open_gpu()->fd;

	MUST(gpu_allocate(fd, ADDRESS, LENGTH));

	char *window = MADE(gpu_mmap(fd, ADDRESS, LENGTH));

	CHECK_REFUSED(ibv_reg_mr(node->pd, window, GPU_PAGE, FULL_ACCESS), EFAULT);
	step("once the page tables have the page");
	*(volatile char *)window = 1;
	CHECK_REFUSED(ibv_reg_mr(node->pd, window, GPU_PAGE, FULL_ACCESS), EFAULT);
}

SCENARIO(a_pid_namespace_hides_other_processes)
{
	int fd = open_gpu()->fd;
	struct cnuasgpu_process process = {};

	(void)node;
	MUST(GPU_CALL(fd, QUERY_PROCESS, process, &process));
	CHECK_EQ(process.pid, getpid());
	MUST(unshare(CLONE_NEWPID));

	pid_t child = fork();

	if (!child) {
		open_gpu();
		MUST(GPU_CALL(fd, QUERY_PROCESS, process, &process));
		CHECK_EQ(process.pid, 0);
		CHECK_EQ(process.name[0], 0);
		process.context++;
		MUST(GPU_CALL(fd, QUERY_PROCESS, process, &process));
		CHECK_EQ(process.pid, 1);
		MUST(strcmp((char *)process.name, "gpu_driver"));
		_exit(0);
	}
	CHECK_EQ(status_of(child), 0);
}
