// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Several threads, and the child of a fork. */
#include <pthread.h>
#include <stdatomic.h>

#include "scenario.h"

#define THREADS 4

static pthread_barrier_t start;

/* All threads make their first call at once, so that they race to open the GPUs. */
static void *work(void *argument)
{
	int number = (intptr_t)argument, gpu = number % 2, current;
	char expected[3 * PAGE];
	cnuasStream_t stream = NULL;

	pthread_barrier_wait(&start);
	MUST(cnuasGetDevice(&current));
	CHECK_EQ(current, 0);
	MUST(cnuasSetDevice(gpu));
	if (number < 2)
		MUST(cnuasStreamCreate(&stream));
	for (int round = 0; round < 25; round++) {
		cnuasPointerAttributes attributes;
		char *memory;

		scribble(expected, sizeof(expected), 100 * number + round);
		memory = uploaded(expected, sizeof(expected));
		MUST(cnuasPointerGetAttributes(&attributes, memory));
		CHECK_EQ(attributes.device, gpu);
		MUST(cnuasMemsetAsync(memory + round, number, PAGE, stream));
		memset(expected + round, number, PAGE);
		check_same(memory, expected, sizeof(expected));
		MUST(cnuasFree(memory));
	}
	CHECK_EQ(cnuasPeekAtLastError(), cnuasSuccess);
	CHECK_EQ(cnuasSetDevice(-1), cnuasErrorInvalidDevice);
	return NULL;
}

SCENARIO(each_thread_has_its_own_device_and_error)
{
	pthread_t threads[THREADS];
	size_t processes;
	int current;

	MUST(pthread_barrier_init(&start, NULL, THREADS));
	FOR_EACH(thread, threads)
		MUST(pthread_create(thread, NULL, work, (void *)(thread - threads)));
	FOR_EACH(thread, threads)
		MUST(pthread_join(*thread, NULL));
	MUST(cnuasGetDevice(&current));
	CHECK_EQ(current, 0);
	CHECK_EQ(cnuasPeekAtLastError(), cnuasSuccess);

	step("one shutdown undoes the opening, whichever thread won");
	MUST(cnuasShutdown());
	for (int gpu = 0; gpu < 2; gpu++) {
		MUST(cnuasdev_query_processes(gpu, NULL, 0, &processes));
		CHECK_EQ(processes, 0);
	}
}

static struct {
	char *memory, *pinned;
	cnuasStream_t stream;
	cnuasEvent_t event;
} parent;

static void start_afresh(void)
{
	cnuasPointerAttributes attributes;
	cnuasStream_t stream;
	cnuasEvent_t event;
	char *memory;

	MUST(cnuasPointerGetAttributes(&attributes, parent.memory));
	CHECK_EQ(attributes.type, cnuasMemoryTypeUnregistered);
	CHECK_EQ(cnuasFree(parent.memory), cnuasErrorInvalidValue);

	memory = uploaded("the child's", 12);
	check_same(memory, "the child's", 12);
	MUST(cnuasPointerGetAttributes(&attributes, memory));
	CHECK_EQ(attributes.device, 1);

	/* The child's own objects must not take over the parent's handles. */
	MUST(cnuasStreamCreate(&stream));
	MUST(cnuasEventCreate(&event));
	CHECK_EQ(cnuasStreamSynchronize(parent.stream), cnuasErrorInvalidResourceHandle);
	CHECK_EQ(cnuasEventQuery(parent.event), cnuasErrorInvalidResourceHandle);
	MUST(cnuasShutdown());
}

static void prepare_parent(void)
{
	MUST(cnuasSetDevice(1));
	parent.memory = uploaded("the parent's", 13);
	parent.pinned = pinned_memory(13);
	MUST(cnuasStreamCreate(&parent.stream));
	MUST(cnuasEventCreate(&parent.event));
}

SCENARIO(the_child_of_a_fork_starts_afresh)
{
	prepare_parent();
	keep_busy(parent.stream);
	CHECK_EQ(in_a_child(start_afresh), 0);

	step("the parent's pinned pages are still those that the GPU writes");
	memset(parent.pinned, 0, 13);
	MUST(cnuasMemcpyAsync(parent.pinned, parent.memory, 13, cnuasMemcpyDefault, parent.stream));
	MUST(cnuasStreamSynchronize(parent.stream));
	check_same(parent.pinned, "the parent's", 13);
}

static atomic_bool is_done;

static void *stay_in_the_library(void *unused)
{
	while (!is_done) {
		char *memory = uploaded("busy", 5);

		check_same(memory, "busy", 5);
		MUST(cnuasFree(memory));
	}
	return unused;
}

/* A lock that the other thread holds at the fork must not hang the child. */
SCENARIO(a_fork_beside_a_busy_thread)
{
	pthread_t thread;

	prepare_parent();
	MUST(pthread_create(&thread, NULL, stay_in_the_library, NULL));
	for (int round = 0; round < 5; round++)
		CHECK_EQ(in_a_child(start_afresh), 0);
	is_done = true;
	MUST(pthread_join(thread, NULL));
}
