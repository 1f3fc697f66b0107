// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * mpirun ... hip_mpi messages|window hipMalloc|cnuasMalloc SIZE...
 *
 * Two ranks relay SIZE bytes from GPU memory to GPU memory, HOPS times in each direction, and then
 * check every byte. Each hop lands in memory that holds zeros, at an odd offset, so the data arrives
 * only if every hop worked. The program itself copies the data to and from a GPU only once.
 */
#include <cnuasrt.h>
#include <hip/hip_runtime_api.h>
#include <mpi.h>

#include "rocm_checks.h"

#define HOPS 16
#define OFFSET 4099

static int rank, uses_hip;

static uint8_t *allocate(size_t size)
{
	void *memory;

	OK(uses_hip ? (int)hipMalloc(&memory, OFFSET + size) : (int)cnuasMalloc(&memory, OFFSET + size));
	CHECK(!is_readable(memory));
	OK(hipMemset(memory, 0, OFFSET + size));
	return (uint8_t *)memory + OFFSET;
}

static void release(uint8_t *data)
{
	OK(uses_hip ? (int)hipFree(data - OFFSET) : (int)cnuasFree(data - OFFSET));
}

static void check(const uint8_t *data, const uint8_t *expected, size_t size)
{
	uint8_t *found = calloc(1, size);

	CHECK(found);
	OK(hipMemcpy(found, data, size, hipMemcpyDeviceToHost));
	CHECK(!memcmp(found, expected, size));
	free(found);
}

/*
 * Each hop has a new allocation, often at the address of the last one. If UCX kept the adapter's
 * registration of freed memory, the data would go to the old pages.
 */
static void messages(const uint8_t *expected, size_t size)
{
	uint8_t *data = allocate(size);

	if (rank == 0)
		OK(hipMemcpy(data, expected, size, hipMemcpyHostToDevice));
	for (int hop = 0; hop < 2 * HOPS; hop++) {
		if (hop % 2 == rank) {
			MPI_Send(data, size, MPI_BYTE, !rank, hop, MPI_COMM_WORLD);
			continue;
		}
		release(data);
		data = allocate(size);
		MPI_Recv(data, size, MPI_BYTE, !rank, hop, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
	check(data, expected, size);
	release(data);
}

/* Rank 1 puts the data into each slot of rank 0's window in turn, and gets it back from there. */
static void window(const uint8_t *expected, size_t size)
{
	uint8_t *slots = allocate(HOPS * size), *data = allocate(size);
	MPI_Win window;

	MPI_Win_create(slots, HOPS * size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	if (rank == 1) {
		OK(hipMemcpy(data, expected, size, hipMemcpyHostToDevice));
		MPI_Win_lock(MPI_LOCK_SHARED, 0, MPI_MODE_NOCHECK, window);
		for (int hop = 0; hop < HOPS; hop++) {
			MPI_Put(data, size, MPI_BYTE, 0, hop * size, size, MPI_BYTE, window);
			MPI_Win_flush(0, window);
			OK(hipMemset(data, 0, size));
			MPI_Get(data, size, MPI_BYTE, 0, hop * size, size, MPI_BYTE, window);
			MPI_Win_flush(0, window);
		}
		MPI_Win_unlock(0, window);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Win_free(&window);
	check(rank == 1 ? data : slots + (HOPS - 1) * size, expected, size);
	release(data);
	release(slots);
}

int main(int argc, char **argv)
{
	int ranks;

	if (argc < 4)
		errx(2, "usage: hip_mpi messages|window hipMalloc|cnuasMalloc SIZE...");
	uses_hip = !strcmp(argv[2], "hipMalloc");

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	CHECK(ranks == 2);
	for (int i = 3; i < argc; i++) {
		size_t size = strtoul(argv[i], NULL, 0);
		uint8_t *expected = pattern(size, i);

		(strcmp(argv[1], "window") ? messages : window)(expected, size);
		free(expected);
	}
	printf("rank %d of %d: %d relays are right\n", rank, ranks, argc - 3);
	return MPI_Finalize();
}
