// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Loadable kernels that go wrong: what is said about them, and what they cannot harm. */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#include "scenario.h"

#define CULPRIT "thread (5, 3, 0) of block (2, 1, 0) "
#define BLOCKS DIM(4, .y = 2)
#define THREADS DIM(8, .y = 4)

static cnuasModule_t module;

static cnuasFunction_t kernel(const char *name)
{
	cnuasFunction_t function;

	if (!module)
		MUST(cnuasModuleLoad(&module, object_path("faults")));
	MUST(cnuasModuleGetFunction(&function, module, name));
	return function;
}

/* The module must still work afterwards. */
static void check_fails(const char *name, void *argument, cnuasError_t error, const char *event)
{
	static int *word;
	char message[200];

	step("%s", name);
	MUST(LAUNCH(kernel(name), BLOCKS, THREADS, &argument));
	CHECK_EQ(cnuasDeviceSynchronize(), error);
	snprintf(message, sizeof(message), "kernel %s: %s", name, event);
	if (strncmp(cnuasGetLastErrorMessage(), message, strlen(message)))
		FAIL("\"%s\" is not \"%s...\"", cnuasGetLastErrorMessage(), message);

	word = word ?: device_memory(0, 4);
	MUST(cnuasMemset(word, 0, 4));
	MUST(LAUNCH(kernel("store_after_barrier"), BLOCKS, THREADS, &word));
	check_same(word, &(int){ 1 }, 4);
}

static void check_unreachable(void *address)
{
	char event[100];

	snprintf(event, sizeof(event), CULPRIT "used the address %#lx,", (long)address);
	check_fails("store", address, cnuasErrorIllegalAddress, event);
	check_fails("store_after_barrier", address, cnuasErrorIllegalAddress, event);
}

SCENARIO(a_bad_address_names_its_thread)
{
	char *memory = device_memory(0, PAGE), *pinned = pinned_memory(PAGE);
	int on_the_stack = 0;

	check_unreachable(memory + PAGE);
	check_unreachable((void *)4096);
	check_unreachable(device_memory(1, PAGE));
	check_fails("store", NULL, cnuasErrorIllegalAddress, CULPRIT "used the address 0x0,");

	void *outside[] = { &on_the_stack, pinned, (void *)-4 };

	FOR_EACH(address, outside)
		check_fails("store", *address, cnuasErrorIllegalAddress,
			    CULPRIT "used an address that is not device memory");
	CHECK_EQ(on_the_stack, 0);

	MUST(LAUNCH(kernel("store"), BLOCKS, THREADS, &memory));
	MUST(cnuasFree(memory));
	check_unreachable(memory);
}

/* With SIMD, one instruction makes the accesses of several threads. */
SCENARIO(a_bad_address_names_its_thread_among_those_that_run_at_once)
{
	cnuasFunction_t add = kernel_of("classics", "vector_add");
	float *good = device_memory(0, 2 * PAGE), *sum = device_memory(0, 2 * PAGE);
	float *short_array = device_memory(0, PAGE);
	int count = 2048;

	for (int start = 0; start < 20; start++) {
		float *bad = short_array + start;
		int thread, block;
		void *address;

		MUST(LAUNCH(add, DIM(8), DIM(256), &good, &bad, &sum, &count));
		CHECK_EQ(cnuasDeviceSynchronize(), cnuasErrorIllegalAddress);
		CHECK_EQ(sscanf(cnuasGetLastErrorMessage(), "kernel vector_add: thread (%d, 0, 0) of "
				"block (%d, 0, 0) used the address %p", &thread, &block, &address), 3);
		CHECK(address == &bad[block * 256 + thread] && address >= (void *)&short_array[1024]);
	}
}

static char *parents_memory;

static void reach_for_the_parents_memory(void)
{
	module = NULL;
	MUST(LAUNCH(kernel("store"), BLOCKS, THREADS, &parents_memory));
	CHECK_EQ(cnuasDeviceSynchronize(), cnuasErrorIllegalAddress);
}

SCENARIO(another_processs_memory_is_out_of_reach)
{
	parents_memory = device_memory(0, PAGE);
	CHECK_EQ(in_a_child(reach_for_the_parents_memory), 0);
	check_all(parents_memory, 0, PAGE);
}

SCENARIO(an_endless_loop_names_its_thread)
{
	void *zero = device_memory(0, 4);

	setenv("CNUASGPU_KERNEL_TIMEOUT", "0.2", 1);
	check_fails("spin", zero, cnuasErrorLaunchTimeout, CULPRIT "was still running after 200ms");
	check_fails("spin_at_barrier", zero, cnuasErrorLaunchTimeout, "thread (");
}

SCENARIO(a_divergent_barrier_names_its_thread)
{
	check_fails("leave_early", NULL, cnuasErrorLaunchFailure,
		    CULPRIT "did not come to the __syncthreads() at line 100");
	check_fails("other_barrier", NULL, cnuasErrorLaunchFailure,
		    CULPRIT "did not come to the __syncthreads() at line 200");
}

SCENARIO(a_trap_names_its_thread)
{
	cnuasError_t failure = cnuasErrorLaunchFailure;
	void *zero = device_memory(0, 8);

	check_fails("divide", zero, failure, CULPRIT "divided by zero");
	check_fails("assertion", zero, failure, CULPRIT "failed an assertion");
	check_fails("misaligned", zero, failure, CULPRIT "made an atomic access that is not aligned");
	check_fails("recurse", zero, failure, CULPRIT "overflowed its stack");
	check_fails("huge_array", zero, failure, CULPRIT "overflowed its stack");
}

/* More kernels spin than the GPU runs at once, and only a later one lets them end. */
SCENARIO(a_long_kernel_holds_up_no_other_module)
{
	void *word = device_memory(0, 4);
	cnuasStream_t stream;

	setenv("CNUASGPU_KERNEL_TIMEOUT", "600", 1);
	for (int i = 0; i < 6; i++) {
		MUST(cnuasStreamCreate(&stream));
		MUST(cnuasLaunchKernel(kernel_of("faults", i < 5 ? "spin" : "store"), BLOCKS, THREADS,
				       (void *[]){ &word }, 0, stream));
	}
	MUST(cnuasDeviceSynchronize());
}

static void die_under_a_kernel(void)
{
	void *zero = device_memory(0, 4);

	module = NULL;
	setenv("CNUASGPU_KERNEL_TIMEOUT", "600", 1);
	MUST(LAUNCH(kernel("spin"), BLOCKS, THREADS, &zero));
	while (!usage_of(0).utilization)
		;
	raise(SIGKILL);
}

SCENARIO(a_killed_process_takes_its_kernel_with_it)
{
	CHECK_EQ(in_a_child(die_under_a_kernel), SIGKILL);
	while (usage_of(0).utilization || usage_of(0).memory_used)
		;
}
