// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * gpu_own_libibverbs LIBRARY...
 *
 * Loads each copy of libibverbs outside the global scope, as Python loads the one in a wheel. Then
 * registers GPU memory with a protection domain of each.
 */
#define _GNU_SOURCE
#include <cnuaspeermem.h>
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include "gpu.h"

#define CALL(library, function, ...) \
	((__typeof__(function) *)MADE(dlsym(library, #function)))(__VA_ARGS__)

int main(int count, char **words)
{
	void *libraries[count], *memory = device_memory(0, PAGE);

	CHECK(count > 1);
	for (int i = 1; i < count; i++)
		libraries[i] = MADE(dlopen(words[i], RTLD_NOW | RTLD_LOCAL));
	for (int i = 1; i < count; i++) {
		step("with %s", words[i]);

		struct ibv_device **devices = MADE(CALL(libraries[i], ibv_get_device_list, NULL));
		struct ibv_context *context = MADE(CALL(libraries[i], ibv_open_device, MADE(*devices)));
		struct ibv_pd *pd = MADE(CALL(libraries[i], ibv_alloc_pd, context));
		struct ibv_mr *region = MADE(cnuaspeermem_reg_mr(pd, memory, PAGE, 0));

		CHECK(region->pd == pd);
		MUST(cnuaspeermem_dereg_mr(region));
		MUST(CALL(libraries[i], ibv_dealloc_pd, pd));
	}
	CHECK(!dlsym(RTLD_DEFAULT, "ibv_reg_dmabuf_mr"));
	return 0;
}
