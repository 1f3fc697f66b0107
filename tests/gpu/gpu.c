// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "gpu.h"

#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <sys/param.h>

void *device_memory(int gpu, size_t size)
{
	void *pointer;
	int current;

	MUST(cnuasGetDevice(&current));
	MUST(cnuasSetDevice(gpu));
	MUST(cnuasMalloc(&pointer, size));
	MUST(cnuasSetDevice(current));
	return pointer;
}

void *pinned_memory(size_t size)
{
	void *pointer;

	MUST(cnuasMallocHost(&pointer, size));
	return pointer;
}

void *uploaded(const void *bytes, size_t size)
{
	void *pointer;

	MUST(cnuasMalloc(&pointer, size));
	MUST(cnuasMemcpy(pointer, bytes, size, cnuasMemcpyHostToDevice));
	return pointer;
}

void transfer(void *to, const void *from, size_t size)
{
	MUST(cnuasMemcpy(to, from, size, cnuasMemcpyDefault));
}

cnuasdev_usage_t usage_of(int gpu)
{
	cnuasdev_usage_t usage;

	MUST(cnuasdev_query_usage(gpu, &usage));
	return usage;
}

static uint64_t next_random(uint64_t *state)
{
	*state = *state * 6364136223846793005 + 1442695040888963407;
	return *state ^ *state >> 32;
}

void scribble(void *bytes, size_t size, unsigned int seed)
{
	uint64_t state = seed, word;
	size_t done = 0;

	for (; size - done >= sizeof(word); done += sizeof(word)) {
		word = next_random(&state) | 0x0101010101010101;
		memcpy((uint8_t *)bytes + done, &word, sizeof(word));
	}
	for (; done < size; done++)
		((uint8_t *)bytes)[done] = next_random(&state) | 1;
}

float *small_numbers(size_t count, unsigned int seed)
{
	float *numbers = MADE(calloc(count + 1, sizeof(float)));
	uint64_t state = seed;

	for (size_t i = 0; i < count; i++)
		numbers[i] = (int)(next_random(&state) % 9) - 4;
	return numbers;
}

void check_same(const void *memory, const void *expected, size_t size)
{
	const uint8_t *bytes = memory, *wanted = expected;
	cnuasPointerAttributes attributes;
	uint8_t *copy = NULL;

	/* Host memory is read in place. A copy would wait for work that should have ended already. */
	MUST(cnuasPointerGetAttributes(&attributes, memory));
	if (attributes.type == cnuasMemoryTypeDevice) {
		bytes = copy = MADE(malloc(size));
		transfer(copy, memory, size);
	}
	if (size && memcmp(bytes, wanted, size)) {
		size_t i = 0;

		while (i < size - 1 && bytes[i] == wanted[i])
			i++;
		FAIL("byte %zu of %zu is %#x, not %#x", i, size, bytes[i], wanted[i]);
	}
	free(copy);
}

void check_all(const void *memory, int value, size_t size)
{
	size_t piece = MIN(size, MIB);
	void *expected = memset(MADE(malloc(piece)), value, piece);

	for (size_t done = 0; done < size; done += piece)
		check_same((const uint8_t *)memory + done, expected, MIN(piece, size - done));
	free(expected);
}

const char *object_path(const char *name)
{
	static char path[4200];
	char program[4096] = "";

	CHECK(readlink("/proc/self/exe", program, sizeof(program) - 1) > 0);
	snprintf(path, sizeof(path), "%s/gpu-kernels/%s.cnuasir", dirname(program), name);
	return path;
}

cnuasFunction_t kernel_of(const char *object, const char *name)
{
	cnuasFunction_t kernel;
	cnuasModule_t module;

	if (cnuasModuleLoad(&module, object_path(object)) ||
	    cnuasModuleGetFunction(&kernel, module, name))
		FAIL("%s", cnuasGetLastErrorMessage());
	return kernel;
}
