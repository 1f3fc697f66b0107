/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * libcnuasccl: collectives among GPUs. A call behaves like its namesake in NCCL,
 * and results, types and operations have NCCL's numbers.
 *
 * Data takes CnuasLink between GPUs that hear each other there, and else
 * GPUDirect RDMA over all adapters that both ranks have. Buffers are in the
 * memory of the communicator's GPU. A call queues its work on a stream of that
 * GPU, and returns.
 *
 * If a rank or a link dies, the communicator fails on every rank. Its streams
 * then go on, and the next call that waits for one gives cnuasErrorLaunchFailure.
 * docs/collectives.md has the time limits, and the environment variables.
 */
#ifndef CNUASCCL_H
#define CNUASCCL_H

#include <cnuasrt.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
	cnuascclSuccess = 0,
	cnuascclUnhandledGpuError = 1,
	cnuascclSystemError = 2,
	cnuascclInvalidArgument = 4,
	cnuascclInvalidUsage = 5,
	cnuascclRemoteError = 6,	/* a rank or a link has died */
} cnuascclResult_t;

/* A sentence about any result. It is never NULL, and is never freed. */
const char *cnuascclGetErrorString(cnuascclResult_t result);

/* Communicators */

#define CNUASCCL_MAX_RANKS 64

typedef struct cnuascclComm *cnuascclComm_t;

typedef struct {
	char internal[128];
} cnuascclUniqueId;

/*
 * One process makes the id, and must live until all ranks have joined. Pass it to
 * them by any means, such as MPI_Bcast(). If CNUASCCL_COMM_ID is set, as cnuasrun
 * does, each rank may instead make the same id for itself.
 */
cnuascclResult_t cnuascclGetUniqueId(cnuascclUniqueId *id);

/* Joins with the current device, and waits for all ranks. Each needs a GPU of its own. */
cnuascclResult_t cnuascclCommInitRank(cnuascclComm_t *comm, int ranks, cnuascclUniqueId id, int rank);
/* Makes all ranks in this process. If `devices` is NULL, rank N gets GPU N. */
cnuascclResult_t cnuascclCommInitAll(cnuascclComm_t *comms, int ranks, const int *devices);

/*
 * Waits until this rank's calls have finished on all ranks that they involve. A
 * process that exits while its communicator is idle does the same.
 */
cnuascclResult_t cnuascclCommDestroy(cnuascclComm_t comm);
/* Gives up this rank's calls, which makes the communicator fail on the others. */
cnuascclResult_t cnuascclCommAbort(cnuascclComm_t comm);

cnuascclResult_t cnuascclCommCount(cnuascclComm_t comm, int *ranks);
cnuascclResult_t cnuascclCommUserRank(cnuascclComm_t comm, int *rank);
cnuascclResult_t cnuascclCommDevice(cnuascclComm_t comm, int *device);

/* Stores the communicator's failure, or cnuascclSuccess. After a failure it can only be destroyed. */
cnuascclResult_t cnuascclCommGetAsyncError(cnuascclComm_t comm, cnuascclResult_t *error);
/*
 * Says why `comm` has failed. If it has not, or is NULL, the text is about this
 * thread's last call that did. It lasts until the thread's next call.
 */
const char *cnuascclGetLastError(cnuascclComm_t comm);

/* Collectives. All ranks make the same calls in the same order. A count is of elements. */

typedef enum {
	cnuascclInt8 = 0, cnuascclChar = 0,
	cnuascclUint8 = 1,
	cnuascclInt32 = 2, cnuascclInt = 2,
	cnuascclUint32 = 3,
	cnuascclInt64 = 4,
	cnuascclUint64 = 5,
	cnuascclFloat16 = 6, cnuascclHalf = 6,
	cnuascclFloat32 = 7, cnuascclFloat = 7,
	cnuascclFloat64 = 8, cnuascclDouble = 8,
	cnuascclBfloat16 = 9,
} cnuascclDataType_t;

/* Integers wrap. All ranks get the same bits, and so does each run with the same ring. */
typedef enum {
	cnuascclSum = 0,
	cnuascclProd = 1,
	cnuascclMax = 2,
	cnuascclMin = 3,
	cnuascclAvg = 4,		/* the sum, divided by the number of ranks */
} cnuascclRedOp_t;

/* In these three, `send` may be `receive`. Only the root needs the buffer that it alone uses. */
cnuascclResult_t cnuascclBroadcast(const void *send, void *receive, size_t count,
				   cnuascclDataType_t type, int root, cnuascclComm_t comm,
				   cnuasStream_t stream);
cnuascclResult_t cnuascclReduce(const void *send, void *receive, size_t count,
				cnuascclDataType_t type, cnuascclRedOp_t operation, int root,
				cnuascclComm_t comm, cnuasStream_t stream);
cnuascclResult_t cnuascclAllReduce(const void *send, void *receive, size_t count,
				   cnuascclDataType_t type, cnuascclRedOp_t operation,
				   cnuascclComm_t comm, cnuasStream_t stream);

/* `receive` has `count` elements from each rank. `send` may be this rank's part of it. */
cnuascclResult_t cnuascclAllGather(const void *send, void *receive, size_t count,
				   cnuascclDataType_t type, cnuascclComm_t comm,
				   cnuasStream_t stream);
/* `send` has `count` elements for each rank. `receive` may be this rank's part of it. */
cnuascclResult_t cnuascclReduceScatter(const void *send, void *receive, size_t count,
				       cnuascclDataType_t type, cnuascclRedOp_t operation,
				       cnuascclComm_t comm, cnuasStream_t stream);
/* Both buffers have `count` elements for each rank, and may not overlap. */
cnuascclResult_t cnuascclAlltoAll(const void *send, void *receive, size_t count,
				  cnuascclDataType_t type, cnuascclComm_t comm,
				  cnuasStream_t stream);

/* A send may hold up its stream until the peer has called the receive of the same size. */
cnuascclResult_t cnuascclSend(const void *send, size_t count, cnuascclDataType_t type, int peer,
			      cnuascclComm_t comm, cnuasStream_t stream);
cnuascclResult_t cnuascclRecv(void *receive, size_t count, cnuascclDataType_t type, int peer,
			      cnuascclComm_t comm, cnuasStream_t stream);

/*
 * The calls that a thread makes between these two start together, at the end. Use
 * a group for sends and receives that wait for each other, and for one thread's
 * calls of cnuascclCommInitRank(). Groups may nest. If a call in a group is
 * refused, the end returns that error, and none of the group's collectives starts.
 */
cnuascclResult_t cnuascclGroupStart(void);
cnuascclResult_t cnuascclGroupEnd(void);

#ifdef __cplusplus
}
#endif

#endif
