// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* libcnuasccl within one process. Inside the process, GPUs have no fabric, and so only one rank. */
#include <cnuasccl.h>

#include "scenario.h"

static cnuascclComm_t comms[2];

/* Returns how many ranks there are. */
static int join(void)
{
	cnuasdev_info_t info;

	MUST(cnuasdev_query_info(0, &info));
	if (info.in_process) {
		CHECK_EQ(cnuascclCommInitAll(comms, 2, NULL), cnuascclInvalidUsage);
		CHECK(strstr(cnuascclGetLastError(NULL), "no fabric reaches"));
	}
	MUST(cnuascclCommInitAll(comms, info.in_process ? 1 : 2, NULL));
	return info.in_process ? 1 : 2;
}

static void *on_gpu(int gpu, const void *bytes, size_t size)
{
	void *memory = device_memory(gpu, size);

	transfer(memory, bytes, size);
	return memory;
}

/* A copy on the default stream waits for the collective, and that for the work before it. */
SCENARIO(one_thread_drives_all_ranks_in_the_order_of_their_streams)
{
	int ranks = join(), values[2][3] = { { 1, -2, 3 }, { 10, 20, 31 } }, number;
	int *buffers[2];

	for (int rank = 0; rank < ranks; rank++) {
		int *source = on_gpu(rank, values[rank], 12);

		MUST(cnuascclCommUserRank(comms[rank], &number));
		CHECK_EQ(number, rank);
		MUST(cnuasSetDevice(rank));
		buffers[rank] = device_memory(rank, 12);
		keep_busy(NULL);
		MUST(cnuasMemcpyAsync(buffers[rank], source, 12, cnuasMemcpyDefault, NULL));
	}
	for (int rank = 0; rank < ranks; rank++)
		MUST(cnuascclAllReduce(buffers[rank], buffers[rank], 3, cnuascclInt, cnuascclAvg,
				       comms[rank], NULL));
	for (int rank = 0; rank < ranks; rank++) {
		MUST(cnuasSetDevice(rank));
		check_same(buffers[rank], ranks == 1 ? values[0] : (int[]){ 5, 9, 17 }, 12);
		MUST(cnuascclCommDestroy(comms[rank]));
	}
	CHECK_EQ(cnuascclCommCount(comms[0], &number), cnuascclInvalidArgument);
}

/* The messages are far larger than the inboxes, so the sends end only if the receives run too. */
SCENARIO(a_groups_sends_and_receives_run_together)
{
	size_t size = 9 * MIB + 1;
	char *bytes = MADE(malloc(size + 1)), *received[2];
	int ranks = join();

	scribble(bytes, size + 1, 1);
	MUST(cnuascclGroupStart());
	for (int rank = 0; rank < ranks; rank++) {
		int peer = ranks - 1 - rank;

		received[rank] = device_memory(rank, size);
		MUST(cnuascclSend(on_gpu(rank, bytes + rank, size), size, cnuascclChar, peer,
				  comms[rank], NULL));
		MUST(cnuascclRecv(received[rank], size, cnuascclChar, peer, comms[rank], NULL));
	}
	MUST(cnuascclGroupEnd());
	for (int rank = 0; rank < ranks; rank++) {
		MUST(cnuasSetDevice(rank));
		check_same(received[rank], bytes + ranks - 1 - rank, size);
	}
}

static void check_invalid(cnuascclResult_t result, const char *cause)
{
	CHECK_EQ(result, cnuascclInvalidArgument);
	if (!strstr(cnuascclGetLastError(comms[0]), cause))
		FAIL("\"%s\" does not say \"%s\"", cnuascclGetLastError(comms[0]), cause);
}

SCENARIO(a_bad_call_is_refused_with_its_cause_and_harms_nothing)
{
	char *memory = device_memory(0, 64), on_the_host[64];
	cnuascclResult_t error;
	cnuascclComm_t comm;

	join();
	comm = comms[0];
	check_invalid(cnuascclAllReduce(on_the_host, memory, 1, 0, 0, comm, NULL), "send buffer is not");
	check_invalid(cnuascclAllReduce(memory, device_memory(1, 4), 1, 0, 0, comm, NULL), "of GPU 0");
	check_invalid(cnuascclAllReduce(memory, memory, 65, 0, 0, comm, NULL), "too small");
	check_invalid(cnuascclAllReduce(memory, memory, -1, cnuascclDouble, 0, comm, NULL), "too small");
	check_invalid(cnuascclAllReduce(memory, memory + 1, 2, 0, 0, comm, NULL), "overlap");
	check_invalid(cnuascclAllReduce(memory, memory, 1, 10, 0, comm, NULL), "no data type 10");
	check_invalid(cnuascclAllReduce(memory, memory, 1, 0, 5, comm, NULL), "no reduction 5");
	check_invalid(cnuascclBroadcast(memory, memory, 1, 0, 2, comm, NULL), "the root or the peer");
	check_invalid(cnuascclSend(memory, 1, 0, -1, comm, NULL), "the root or the peer");
	check_invalid(cnuascclCommInitRank(&comm, 1, (cnuascclUniqueId){}, 0), "the id is not");
	CHECK_EQ(cnuascclGroupEnd(), cnuascclInvalidUsage);

	MUST(cnuascclGroupStart());
	MUST(cnuascclAllReduce(memory, memory, 1, 0, 0, comm, NULL));
	check_invalid(cnuascclAlltoAll(memory, memory, 1, 0, comm, NULL), "overlap");
	check_invalid(cnuascclGroupEnd(), "overlap");
	MUST(cnuasDeviceSynchronize());
	MUST(cnuascclCommGetAsyncError(comm, &error));
	MUST(error);
}

SCENARIO(a_failure_ends_the_wait_of_a_stream)
{
	char *memory = device_memory(0, 4);
	int ranks = join();
	cnuascclResult_t error;

	/* The peer never sends. With one rank, that alone is a failure. */
	MUST(cnuascclRecv(memory, 4, cnuascclChar, ranks - 1, comms[0], NULL));
	if (ranks == 2)
		MUST(cnuascclCommAbort(comms[1]));
	CHECK_EQ(cnuasDeviceSynchronize(), cnuasErrorLaunchFailure);
	MUST(cnuascclCommGetAsyncError(comms[0], &error));
	CHECK_EQ(error, ranks == 2 ? cnuascclRemoteError : cnuascclInvalidUsage);
	CHECK_EQ(cnuascclAllReduce(memory, memory, 1, 0, 0, comms[0], NULL), error);
	MUST(cnuascclCommDestroy(comms[0]));
}
