/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* What the GPU's test programs share. Each helper ends the program if it fails. */
#ifndef GPU_H
#define GPU_H

#include <cnuasdev.h>
#include <cnuasrt.h>
#include <stdbool.h>

#include "../verbs/support/check.h"

#define PAGE 4096
#define MIB ((size_t)1 << 20)

/* Allocates on that GPU, and leaves the current device as it was. */
void *device_memory(int gpu, size_t size);
void *pinned_memory(size_t size);
/* A copy of the host's bytes in a new allocation of the current device. */
void *uploaded(const void *bytes, size_t size);
/* Copies between any two kinds of memory, and waits. */
void transfer(void *to, const void *from, size_t size);

cnuasdev_usage_t usage_of(int gpu);

/* The path of the object that tests/gpu/kernels/NAME compiles to. It lasts until the next call. */
const char *object_path(const char *name);
/* Loads that object as a new module of the current device, and returns one of its kernels. */
cnuasFunction_t kernel_of(const char *object, const char *name);

/* Queues a kernel on the default stream. The arguments are pointers to the values. */
#define LAUNCH(kernel, blocks, threads, ...) \
	cnuasLaunchKernel(kernel, blocks, threads, (void *[]){ __VA_ARGS__ }, 0, NULL)
#define DIM(...) ((cnuasDim3){ .x = __VA_ARGS__ })

/* Fills host memory with bytes that depend on their position and the seed, and are never zero. */
void scribble(void *bytes, size_t size, unsigned int seed);
/* Makes whole numbers from -4 to 4, whose sums and products are exact in any order. */
float *small_numbers(size_t count, unsigned int seed);

/* These check memory of any kind, against the host's bytes or against one value. */
void check_same(const void *memory, const void *expected, size_t size);
void check_all(const void *memory, int value, size_t size);

#endif
