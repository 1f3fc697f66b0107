/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * A CnuasGPU through its bare ioctls, with no library in between. The tests in ../gpu-driver use
 * this file too. A function returns zero or an errno, unless it says otherwise.
 */
#ifndef CNUAS_SELFTEST_GPU_IOCTLS_H
#define CNUAS_SELFTEST_GPU_IOCTLS_H

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cnuas-abi.h"
#include "cnuasgpu-abi.h"

#define GPU_NODE "/dev/cnuasgpu0"
#define GPU_PAGE ((uint64_t)CNUASGPU_PAGE_SIZE)
#define GPU_RING_ENTRIES 8

/* Runs an ioctl on the structure at `pointer`. */
#define GPU_CALL(fd, name, structure, pointer) \
	(ioctl(fd, CNUASGPU_IOCTL(name, structure), pointer) ? errno : 0)
/* Runs an ioctl on a structure with these fields, and drops its results. */
#define GPU_TELL(fd, name, structure, ...) \
	GPU_CALL(fd, name, structure, (&(struct cnuasgpu_##structure){ __VA_ARGS__ }))

/* Returns a new file that has a context, or -1. */
static inline int gpu_open(void)
{
	int fd = open(GPU_NODE, O_RDWR | O_CLOEXEC);

	if (fd >= 0 && GPU_TELL(fd, CREATE_CONTEXT, new_context, 0)) {
		close(fd);
		return -1;
	}
	return fd;
}

/* This and the next return UINT64_MAX if the query fails. */
static inline uint64_t gpu_memory_size(int fd)
{
	struct cnuasgpu_info info = {};

	return GPU_CALL(fd, QUERY_INFO, info, &info) ? UINT64_MAX : info.memory_size;
}

static inline uint64_t gpu_memory_used(int fd)
{
	struct cnuasgpu_usage usage = {};

	return GPU_CALL(fd, QUERY_USAGE, usage, &usage) ? UINT64_MAX : usage.memory_used;
}

static inline int gpu_allocate(int fd, uint64_t address, uint64_t length)
{
	return GPU_TELL(fd, ALLOCATE, range, address, length);
}

static inline int gpu_map_host(int fd, uint64_t address, void *memory, uint64_t length,
			       uint32_t flags)
{
	return GPU_TELL(fd, MAP_HOST, host_range, address, length, (uintptr_t)memory, flags, 0);
}

static inline int gpu_unmap(int fd, uint64_t address)
{
	return GPU_TELL(fd, UNMAP, range, address, 0);
}

/* Returns a dma-buf, or a negative errno. */
static inline int gpu_export(int fd, uint64_t address, uint64_t length)
{
	struct cnuasgpu_export request = { .address = address, .length = length };

	return -GPU_CALL(fd, EXPORT, export, &request) ?: request.fd;
}

/* Returns NULL, and sets errno, if it fails. */
static inline void *gpu_mmap(int fd, uint64_t address, uint64_t length)
{
	void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, address);

	return memory == MAP_FAILED ? NULL : memory;
}

/* A stream that has one entry under way at a time. */
struct gpu_stream {
	struct {
		struct cnuas_ring_control control;
		struct cnuasgpu_work entries[GPU_RING_ENTRIES];
	} __attribute__((aligned(CNUASGPU_PAGE_SIZE))) work;
	struct {
		struct cnuas_ring_control control;
		struct cnuasgpu_completion entries[GPU_RING_ENTRIES];
	} __attribute__((aligned(CNUASGPU_PAGE_SIZE))) completions;
	int fd;
	uint32_t number;
	/* The `value` of the last completion. */
	uint64_t value;
};

static inline struct cnuasgpu_new_stream gpu_stream_request(struct gpu_stream *stream)
{
	return (struct cnuasgpu_new_stream){
		.work = (uintptr_t)&stream->work,
		.completions = (uintptr_t)&stream->completions,
		.entries = GPU_RING_ENTRIES,
	};
}

static inline int gpu_stream_create(int fd, struct gpu_stream *stream)
{
	struct cnuasgpu_new_stream request = gpu_stream_request(stream);
	int error;

	memset(stream, 0, sizeof(*stream));
	error = GPU_CALL(fd, CREATE_STREAM, new_stream, &request);
	stream->fd = fd;
	stream->number = request.stream;
	return error;
}

/* Carries out one entry, and sleeps meanwhile. Returns its status, or a negative errno. */
static inline int gpu_run(struct gpu_stream *stream, uint32_t operation, uint32_t kernel,
			  const void *arguments, size_t size)
{
	struct cnuas_ring_control *done = &stream->completions.control;
	uint32_t index = done->driver_index, slot = index % GPU_RING_ENTRIES;
	struct cnuasgpu_wait wait = { .flags = CNUASGPU_WAIT_NONBLOCK };
	int error = GPU_CALL(stream->fd, WAIT, wait, &wait);

	stream->work.entries[slot] = (struct cnuasgpu_work){ .operation = operation, .kernel = kernel };
	memcpy(stream->work.entries[slot].arguments, arguments, size);
	done->arm_next++;
	__atomic_store_n(&stream->work.control.driver_index, index + 1, __ATOMIC_RELEASE);
	error = error ?: GPU_TELL(stream->fd, DOORBELL, stream, stream->number, 0);
	wait.flags = 0;
	while (!error && __atomic_load_n(&done->device_index, __ATOMIC_ACQUIRE) == index)
		error = GPU_CALL(stream->fd, WAIT, wait, &wait);
	if (error)
		return -error;
	stream->value = stream->completions.entries[slot].value;
	done->driver_index++;
	return stream->completions.entries[slot].status;
}

/* This and the next two return what gpu_run() does. */
static inline int gpu_copy(struct gpu_stream *stream, uint64_t to, uint64_t from, uint64_t length)
{
	struct cnuasgpu_copy copy = { to, from, length };

	return gpu_run(stream, CNUASGPU_OP_COPY, 0, &copy, sizeof(copy));
}

static inline int gpu_fill(struct gpu_stream *stream, uint64_t address, uint64_t length,
			   uint32_t pattern)
{
	struct cnuasgpu_fill fill = { address, length, pattern, 0 };

	return gpu_run(stream, CNUASGPU_OP_FILL, 0, &fill, sizeof(fill));
}

/* Makes the stream's value the sum of the squares of the floats in a range. */
static inline int gpu_sum_squares(struct gpu_stream *stream, uint64_t address, uint64_t length)
{
	struct cnuasgpu_vector vector = { .address = address, .stride = 1 };
	struct cnuasgpu_vector_dot dot = { vector, vector, length / sizeof(float) };

	return gpu_run(stream, CNUASGPU_OP_LAUNCH, CNUASGPU_KERNEL_VECTOR_DOT, &dot, sizeof(dot));
}

#endif
