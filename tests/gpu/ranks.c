// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * gpu_ranks until-failure | exit-early
 *
 * One rank of a job, for cnuasrun.
 *
 *   until-failure   prints "running", makes all-reduces until one fails, and prints why
 *   exit-early      makes one broadcast, and exits without destroying its communicator
 */
#include <cnuasccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu.h"

static int variable(const char *name)
{
	return atoi(MADE(getenv(name)));
}

int main(int count, char **words)
{
	int rank = variable("CNUASCCL_RANK"), gpu = variable("CNUASCCL_LOCAL_RANK");
	void *buffer = device_memory(gpu, 8 * MIB);
	cnuascclResult_t error;
	cnuascclUniqueId id;
	cnuascclComm_t comm;

	CHECK_EQ(count, 2);
	setlinebuf(stdout);
	step("%s", words[1]);
	MUST(cnuasSetDevice(gpu));
	MUST(cnuascclGetUniqueId(&id));
	MUST(cnuascclCommInitRank(&comm, variable("CNUASCCL_RANKS"), id, rank));
	if (!strcmp(words[1], "exit-early")) {
		MUST(cnuasMemset(buffer, rank + 1, 8 * MIB));
		MUST(cnuascclBroadcast(buffer, buffer, 8 * MIB, cnuascclChar, 0, comm, NULL));
		check_all(buffer, 1, 8 * MIB);
		return 0;
	}
	for (int calls = 1; !cnuascclAllReduce(buffer, buffer, MIB, cnuascclInt, cnuascclSum, comm, NULL) &&
			    !cnuasDeviceSynchronize(); calls++)
		if (calls == 2 && rank == 0)
			puts("running");
	MUST(cnuascclCommGetAsyncError(comm, &error));
	CHECK_EQ(error, cnuascclRemoteError);
	printf("rank %d has its error: %s\n", rank, cnuascclGetLastError(comm));
	MUST(cnuascclCommDestroy(comm));
	return 0;
}
