// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * mpi_ccl compare | time-mpi | time-ccl
 *
 * `compare` gives each collective of CnuasCCL and of Open MPI the same input, and compares the
 * results. The others print the milliseconds of an all-reduce of 16 MiB: Open MPI's on host memory,
 * and CnuasCCL's on the GPUs.
 */
#include <cnuasccl.h>
#include <math.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB (1 << 20)
#define MOST (64 * MIB)
#define ARRAY_SIZE(array) (int)(sizeof(array) / sizeof((array)[0]))
#define CHECK(call) ((call) ? fail(#call) : (void)0)

enum collective { BROADCAST, REDUCE, ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, ALL_TO_ALL, SHIFT, COLLECTIVES };

struct type {
	cnuascclDataType_t ours;
	MPI_Datatype theirs;
	int size;
};

static int rank, ranks, comparisons;
static cnuascclComm_t comm;
static char *input, *expected, *gpu_input, *gpu_output;

static void fail(const char *what)
{
	fprintf(stderr, "rank %d: %s has failed\n", rank, what);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Integers get any bits, so sums wrap. Reals lie around 1, so that no product overflows. */
static void make_input(struct type type, size_t size)
{
	uint64_t state = 0x9e3779b97f4a7c15 * (++comparisons * ranks + rank);

	for (size_t i = 0; i < (size + 7) / 8; i++) {
		state = state * 6364136223846793005 + 1442695040888963407;
		uint64_t bits = state ^ state >> 29;

		if (type.ours == cnuascclFloat)
			bits = (bits & 0x00ffffff00ffffff) | 0x3f0000003f000000;
		if (type.ours == cnuascclDouble)
			bits = (bits & 0x001fffffffffffff) | 0x3fe0000000000000;
		((uint64_t *)input)[i] = bits;
	}
}

static int differs(struct type type, const char *ours, const char *theirs, size_t size, int is_rounded)
{
	if (!is_rounded || (type.ours != cnuascclFloat && type.ours != cnuascclDouble))
		return memcmp(ours, theirs, size);
	for (size_t i = 0; i < size / type.size; i++)
		if (type.size == 4 ? !(fabsf(((float *)ours)[i] / ((float *)theirs)[i] - 1) < 2e-6) :
				     !(fabs(((double *)ours)[i] / ((double *)theirs)[i] - 1) < 4e-15))
			return 1;
	return 0;
}

/* `total` is the most elements in either buffer. */
static void compare(enum collective collective, struct type type, cnuascclRedOp_t op, int total)
{
	MPI_Op mpi_op = (MPI_Op[]){ MPI_SUM, MPI_PROD, MPI_MAX, MPI_MIN }[op];
	MPI_Datatype t = type.theirs;
	MPI_Comm world = MPI_COMM_WORLD;
	int is_split = collective >= REDUCE_SCATTER && collective <= ALL_TO_ALL;
	int count = is_split ? total / ranks : total, root = comparisons % ranks;
	int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
	size_t part = (size_t)count * type.size, whole = is_split ? part * ranks : part;
	size_t in = collective == ALL_GATHER ? part : whole;
	size_t out = collective == REDUCE_SCATTER ? part : collective == REDUCE && rank != root ? 0 : whole;

	make_input(type, in);
	CHECK(cnuasMemcpy(gpu_input, input, in, cnuasMemcpyDefault));
	switch (collective) {
	case BROADCAST:
		CHECK(cnuascclBroadcast(gpu_input, gpu_output, count, type.ours, root, comm, NULL));
		break;
	case REDUCE:
		CHECK(cnuascclReduce(gpu_input, gpu_output, count, type.ours, op, root, comm, NULL));
		break;
	case ALL_REDUCE:
		CHECK(cnuascclAllReduce(gpu_input, gpu_output, count, type.ours, op, comm, NULL));
		break;
	case REDUCE_SCATTER:
		CHECK(cnuascclReduceScatter(gpu_input, gpu_output, count, type.ours, op, comm, NULL));
		break;
	case ALL_GATHER:
		CHECK(cnuascclAllGather(gpu_input, gpu_output, count, type.ours, comm, NULL));
		break;
	case ALL_TO_ALL:
		CHECK(cnuascclAlltoAll(gpu_input, gpu_output, count, type.ours, comm, NULL));
		break;
	default:
		CHECK(cnuascclGroupStart());
		CHECK(cnuascclSend(gpu_input, count, type.ours, next, comm, NULL));
		CHECK(cnuascclRecv(gpu_output, count, type.ours, previous, comm, NULL));
		CHECK(cnuascclGroupEnd());
	}
	/* Open MPI spins while it waits, which would starve the GPUs. */
	CHECK(cnuasDeviceSynchronize());

	switch (collective) {
	case BROADCAST:
		memcpy(expected, input, in);
		MPI_Bcast(expected, count, t, root, world);
		break;
	case REDUCE:
		MPI_Reduce(input, expected, count, t, mpi_op, root, world);
		break;
	case ALL_REDUCE:
		MPI_Allreduce(input, expected, count, t, mpi_op, world);
		break;
	case REDUCE_SCATTER:
		MPI_Reduce_scatter_block(input, expected, count, t, mpi_op, world);
		break;
	case ALL_GATHER:
		MPI_Allgather(input, count, t, expected, count, t, world);
		break;
	case ALL_TO_ALL:
		MPI_Alltoall(input, count, t, expected, count, t, world);
		break;
	default:
		MPI_Sendrecv(input, count, t, next, 0, expected, count, t, previous, 0, world,
			     MPI_STATUS_IGNORE);
	}

	CHECK(cnuasMemcpy(input, gpu_output, out, cnuasMemcpyDefault));
	if (differs(type, input, expected, out,
		    collective >= REDUCE && collective <= REDUCE_SCATTER && op <= cnuascclProd)) {
		fprintf(stderr, "collective %d, type %d, reduction %d, count %d\n", collective, type.ours,
			op, count);
		fail("the comparison");
	}
}

static void compare_all(void)
{
	const struct type types[] = {
		{ cnuascclInt32, MPI_INT32_T, 4 }, { cnuascclFloat, MPI_FLOAT, 4 },
		{ cnuascclInt8, MPI_INT8_T, 1 }, { cnuascclUint8, MPI_UINT8_T, 1 },
		{ cnuascclUint32, MPI_UINT32_T, 4 }, { cnuascclInt64, MPI_INT64_T, 8 },
		{ cnuascclUint64, MPI_UINT64_T, 8 }, { cnuascclDouble, MPI_DOUBLE, 8 },
	};
	/* Beyond the first two, these are primes. The last is 12 bytes short of 64 MiB. */
	const int totals[] = { 0, 1, 11, 1009, 1048583, 16777213 };

	for (int collective = 0; collective < COLLECTIVES; collective++)
		for (int size = 0; size < ARRAY_SIZE(totals); size++)
			compare(collective, types[0], cnuascclSum, totals[size]);
	for (int type = 0; type < ARRAY_SIZE(types); type++)
		for (cnuascclRedOp_t op = cnuascclSum; op <= cnuascclMin; op++)
			compare(REDUCE + (type + op) % 3, types[type], op, 5003);
	compare(ALL_REDUCE, types[1], cnuascclSum, 1048583);
	printf("rank %d of %d: %d results are equal\n", rank, ranks, comparisons);
}

static void time_all_reduce(int is_ours)
{
	const int count = 16 * MIB / sizeof(float), warm_up = 3, calls = 10;
	double start = 0;

	for (int i = 0; i < count; i++)
		((float *)input)[i] = i % 1000;
	CHECK(cnuasMemcpy(gpu_input, input, 16 * MIB, cnuasMemcpyDefault));
	for (int call = -warm_up; call < calls; call++) {
		if (call == 0)
			start = MPI_Wtime();
		if (is_ours)
			CHECK(cnuascclAllReduce(gpu_input, gpu_output, count, cnuascclFloat, cnuascclSum,
						comm, NULL) || cnuasDeviceSynchronize());
		else
			MPI_Allreduce(input, expected, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
	}
	if (rank == 0)
		printf("%f\n", 1000 * (MPI_Wtime() - start) / calls);
	if (is_ours)
		CHECK(cnuasMemcpy(expected, gpu_output, 16 * MIB, cnuasMemcpyDefault));
	for (int i = 0; i < count; i += 997)
		CHECK(((float *)expected)[i] != ranks * (i % 1000));
}

int main(int count, char **words)
{
	cnuascclUniqueId id;

	MPI_Init(&count, &words);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	CHECK(count != 2 || !(input = malloc(MOST)) || !(expected = malloc(MOST)));
	CHECK(cnuasSetDevice(atoi(getenv("OMPI_COMM_WORLD_LOCAL_RANK"))));
	CHECK(cnuasMalloc((void **)&gpu_input, MOST) || cnuasMalloc((void **)&gpu_output, MOST));
	if (rank == 0)
		CHECK(cnuascclGetUniqueId(&id));
	MPI_Bcast(&id, sizeof(id), MPI_BYTE, 0, MPI_COMM_WORLD);
	CHECK(cnuascclCommInitRank(&comm, ranks, id, rank));

	if (!strcmp(words[1], "compare"))
		compare_all();
	else
		time_all_reduce(!strcmp(words[1], "time-ccl"));
	CHECK(cnuascclCommDestroy(comm));
	MPI_Finalize();
	return 0;
}
