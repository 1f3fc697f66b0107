// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The order of work within and between streams, and events. */
#include <sched.h>

#include "scenario.h"

/* Asks until the work is done. Asking must not leave an error behind. */
#define POLL(query) ({								\
	cnuasError_t answer_;							\
	while ((answer_ = (query)) == cnuasErrorNotReady)			\
		sched_yield();							\
	MUST(answer_);								\
	MUST(cnuasPeekAtLastError());						\
})

void keep_busy(cnuasStream_t stream)
{
	const int n = 512;
	float *matrices;

	MUST(cnuasMalloc((void **)&matrices, 2 * n * n * sizeof(float)));
	MUST(cnuasSgemm(n, n, n, 1, matrices, matrices, 0, matrices + n * n, stream));
}

static cnuasStream_t new_stream(unsigned int flags)
{
	cnuasStream_t stream;

	MUST(cnuasStreamCreateWithFlags(&stream, flags));
	return stream;
}

static cnuasEvent_t recorded_on(cnuasStream_t stream)
{
	cnuasEvent_t event;

	MUST(cnuasEventCreate(&event));
	MUST(cnuasEventRecord(event, stream));
	return event;
}

/* Returns a page of pinned memory that the stream sets to 1 after a while. */
static char *filled_late(cnuasStream_t stream)
{
	char *page = memset(pinned_memory(PAGE), 0, PAGE);

	keep_busy(stream);
	MUST(cnuasMemsetAsync(page, 1, PAGE, stream));
	return page;
}

/* Checks that what the stream does next comes after the fill of that page. */
static void check_follows(cnuasStream_t stream, char *page, char *on_device)
{
	MUST(cnuasMemcpyAsync(on_device, page, PAGE, cnuasMemcpyHostToDevice, stream));
	MUST(cnuasStreamSynchronize(stream));
	check_all(on_device, 1, PAGE);
}

/* There is more work than a stream's ring holds, so the ring fills up and wraps. */
SCENARIO(a_stream_keeps_its_order)
{
	const int count = 1500;
	float *one = uploaded(&(float){ 1 }, sizeof(float)), *sum = device_memory(0, sizeof(float));
	float *sums = pinned_memory(count * sizeof(float));
	cnuasStream_t stream;

	MUST(cnuasStreamCreate(&stream));
	keep_busy(stream);
	for (int i = 0; i < count; i++) {
		MUST(cnuasVectorAddF32(one, sum, sum, 1, stream));
		MUST(cnuasMemcpyAsync(&sums[i], sum, sizeof(float), cnuasMemcpyDeviceToHost, stream));
	}
	MUST(cnuasStreamSynchronize(stream));
	for (int i = 0; i < count; i++)
		CHECK_EQ(sums[i], i + 1);
}

SCENARIO(the_default_stream_and_the_others_wait_for_each_other)
{
	cnuasStream_t stream = new_stream(cnuasStreamDefault);
	char *first = device_memory(0, PAGE), *second = device_memory(0, PAGE);

	check_follows(NULL, filled_late(stream), first);
	check_follows(stream, filled_late(NULL), second);
}

SCENARIO(each_gpu_has_its_own_default_stream)
{
	cnuasStream_t streams[2], same;
	cnuasdev_t device;

	for (int gpu = 0; gpu < 2; gpu++) {
		MUST(cnuasSetDevice(gpu));
		MUST(cnuasGetDefaultStream(&streams[gpu]));
		MUST(cnuasdev_open(gpu, &device));
		MUST(cnuasdev_default_stream(device, &same));
		CHECK(same == streams[gpu]);
		CHECK(cnuasStreamDestroy(same) != cnuasSuccess);
	}
	CHECK(streams[0] != streams[1]);
}

SCENARIO(a_stream_waits_for_an_event_of_either_gpu)
{
	cnuasStream_t waiter = new_stream(cnuasStreamNonBlocking);

	for (int gpu = 0; gpu < 2; gpu++) {
		char *on_device = device_memory(0, PAGE);

		MUST(cnuasSetDevice(gpu));

		cnuasStream_t worker = new_stream(cnuasStreamNonBlocking);
		char *page = filled_late(worker);
		cnuasEvent_t event = recorded_on(worker);

		MUST(cnuasStreamWaitEvent(waiter, event, 0));
		MUST(cnuasEventDestroy(event));
		check_follows(waiter, page, on_device);
	}
}

SCENARIO(each_way_to_wait_sees_the_work_done)
{
	cnuasStream_t stream = new_stream(cnuasStreamNonBlocking);
	void *spare = device_memory(0, 1);

	for (int way = 0; way < 7; way++) {
		char *page = filled_late(stream);
		cnuasEvent_t event = recorded_on(stream);

		step("way %d", way);
		switch (way) {
		case 0: MUST(cnuasStreamSynchronize(stream)); break;
		case 1: POLL(cnuasStreamQuery(stream)); break;
		case 2: MUST(cnuasEventSynchronize(event)); break;
		case 3: POLL(cnuasEventQuery(event)); break;
		case 4: MUST(cnuasDeviceSynchronize()); break;
		case 5: MUST(cnuasFree(spare)); break;
		case 6: MUST(cnuasStreamDestroy(stream)); break;
		}
		check_all(page, 1, PAGE);
		MUST(cnuasEventQuery(event));
	}
}

SCENARIO(events_time_the_work_between_them)
{
	uint64_t began = now();
	cnuasEvent_t start = recorded_on(NULL), end, unused;
	float milliseconds;

	keep_busy(NULL);
	end = recorded_on(NULL);
	MUST(cnuasEventSynchronize(end));
	MUST(cnuasEventElapsedTime(&milliseconds, start, end));
	/* The bound is loose, because a guest's clock is not the device's. It catches a wrong unit. */
	CHECK(milliseconds > 0 && milliseconds < 10 * (now() - began) / 1e6);

	step("recording an event again moves it");
	keep_busy(NULL);
	MUST(cnuasEventRecord(start, NULL));
	MUST(cnuasEventSynchronize(start));
	MUST(cnuasEventElapsedTime(&milliseconds, start, end));
	CHECK(milliseconds < 0);

	step("an event that was never recorded is complete, and has no time");
	MUST(cnuasEventCreate(&unused));
	MUST(cnuasEventQuery(unused));
	MUST(cnuasEventSynchronize(unused));
	MUST(cnuasStreamWaitEvent(NULL, unused, 0));
	CHECK_EQ(cnuasEventElapsedTime(&milliseconds, start, unused),
		 cnuasErrorInvalidResourceHandle);

	step("two GPUs have two clocks");
	MUST(cnuasSetDevice(1));
	MUST(cnuasEventRecord(end, NULL));
	MUST(cnuasEventSynchronize(end));
	CHECK_EQ(cnuasEventElapsedTime(&milliseconds, start, end), cnuasErrorInvalidResourceHandle);
}

SCENARIO(a_failure_is_reported_once_and_stops_nothing)
{
	cnuasStream_t stream = new_stream(cnuasStreamNonBlocking);
	cnuasStream_t bystander = new_stream(cnuasStreamNonBlocking);
	float *x = device_memory(0, PAGE);

	MUST(cnuasVectorScaleF32(x, 2, PAGE, stream));
	MUST(cnuasMemsetAsync(x, 3, PAGE, stream));
	MUST(cnuasStreamSynchronize(bystander));
	CHECK_EQ(cnuasStreamSynchronize(stream), cnuasErrorIllegalAddress);
	MUST(cnuasStreamSynchronize(stream));
	check_all(x, 3, PAGE);

	MUST(cnuasVectorScaleF32(x, 2, PAGE, stream));
	CHECK_EQ(cnuasDeviceSynchronize(), cnuasErrorIllegalAddress);
	MUST(cnuasDeviceSynchronize());
}

SCENARIO(bad_handles_and_flags_are_refused)
{
	cnuasStream_t stream = new_stream(0), old_stream = new_stream(0);
	cnuasEvent_t event = recorded_on(stream), old_event = recorded_on(stream);
	cnuasStream_t streams[] = { old_stream, (void *)event, (void *)&stream, (void *)-1 };
	cnuasEvent_t events[] = { old_event, (void *)stream, (void *)&event, NULL };
	const cnuasError_t invalid = cnuasErrorInvalidResourceHandle;
	float *x = device_memory(0, sizeof(float));

	MUST(cnuasStreamDestroy(old_stream));
	MUST(cnuasEventDestroy(old_event));
	/* New objects must not take over the old handles. */
	recorded_on(new_stream(0));
	FOR_EACH(bad, streams) {
		CHECK_EQ(cnuasStreamSynchronize(*bad), invalid);
		CHECK_EQ(cnuasStreamQuery(*bad), invalid);
		CHECK_EQ(cnuasStreamWaitEvent(*bad, event, 0), invalid);
		CHECK_EQ(cnuasEventRecord(event, *bad), invalid);
		CHECK_EQ(cnuasMemsetAsync(x, 0, 1, *bad), invalid);
		CHECK_EQ(cnuasMemcpyAsync(x, "", 1, cnuasMemcpyDefault, *bad), invalid);
		CHECK_EQ(cnuasVectorScaleF32(x, 2, 1, *bad), invalid);
		CHECK_EQ(cnuasStreamDestroy(*bad), invalid);
	}
	FOR_EACH(bad, events) {
		CHECK_EQ(cnuasEventSynchronize(*bad), invalid);
		CHECK_EQ(cnuasEventQuery(*bad), invalid);
		CHECK_EQ(cnuasEventRecord(*bad, stream), invalid);
		CHECK_EQ(cnuasStreamWaitEvent(stream, *bad, 0), invalid);
		CHECK_EQ(cnuasEventDestroy(*bad), invalid);
	}
	CHECK_EQ(cnuasStreamDestroy(NULL), invalid);
	CHECK_EQ(cnuasStreamCreateWithFlags(&stream, 2), cnuasErrorInvalidValue);
	CHECK_EQ(cnuasStreamWaitEvent(NULL, event, 1), cnuasErrorInvalidValue);
}
