// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * mpirun --host vm-a,vm-b mpi_one_sided
 *
 * Runs puts, gets and accumulates on a window from MPI_Win_create and one from MPI_Win_allocate,
 * and checks every element. A lost update or a value out of turn shows that calls which MPI
 * promises to order have overtaken each other.
 */
#include <err.h>
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define COUNT (1 << 17)
#define BYTES (COUNT * sizeof(uint64_t))
#define ROUNDS 8

static int rank, ranks, next, previous;
static uint64_t input[COUNT], output[COUNT];

static void check(const char *what, const uint64_t *values, int count, uint64_t first, int step)
{
	for (int i = 0; i < count; i++)
		if (values[i] != first + i * step)
			errx(1, "rank %d, %s: element %d is %" PRIu64 ", not %" PRIu64, rank, what,
			     i, values[i], first + i * step);
}

static void fill(uint64_t *values, uint64_t first, int step)
{
	for (int i = 0; i < COUNT; i++)
		values[i] = first + i * step;
}

/* Each rank puts a pattern into the next rank's window, and gets it back from there. */
static void put_and_get(MPI_Win window, const uint64_t *memory)
{
	fill(input, 1000 * rank, 1);
	MPI_Win_fence(0, window);
	MPI_Put(input, COUNT, MPI_UINT64_T, next, 0, COUNT, MPI_UINT64_T, window);
	MPI_Win_fence(0, window);
	check("put", memory, COUNT, 1000 * previous, 1);
	MPI_Get(output, COUNT, MPI_UINT64_T, next, 0, COUNT, MPI_UINT64_T, window);
	MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
	check("get", output, COUNT, 1000 * rank, 1);
}

/* MPI promises to apply one rank's accumulates in order, even with no flush between them. */
static void accumulate_in_order(MPI_Win window)
{
	static const uint64_t last = 7;

	fill(input, 5, 0);
	MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
	MPI_Accumulate(input, COUNT, MPI_UINT64_T, next, 0, COUNT, MPI_UINT64_T, MPI_REPLACE,
		       window);
	MPI_Get_accumulate(input, COUNT, MPI_UINT64_T, output, COUNT, MPI_UINT64_T, next, 0, COUNT,
			   MPI_UINT64_T, MPI_SUM, window);
	MPI_Accumulate(&last, 1, MPI_UINT64_T, next, COUNT - 1, 1, MPI_UINT64_T, MPI_REPLACE,
		       window);
	MPI_Win_flush(next, window);
	check("fetched sum", output, COUNT, 5, 0);
	MPI_Get(output, COUNT, MPI_UINT64_T, next, 0, COUNT, MPI_UINT64_T, window);
	MPI_Win_unlock(next, window);
	check("sum", output, COUNT - 1, 10, 0);
	check("replacement", &output[COUNT - 1], 1, last, 0);
	MPI_Barrier(MPI_COMM_WORLD);
}

/*
 * All ranks add to rank 0's elements at once. The elements start at 10, except for the last, which
 * starts at 7 and serves as a ticket counter.
 */
static void accumulate_together(MPI_Win window)
{
	uint64_t one = 1, ticket, tickets = 0, total = ROUNDS * ranks;

	fill(input, 1, 0);
	MPI_Win_lock_all(0, window);
	for (int round = 0; round < ROUNDS; round++) {
		MPI_Accumulate(input, COUNT - 1, MPI_UINT64_T, 0, 0, COUNT - 1, MPI_UINT64_T,
			       MPI_SUM, window);
		MPI_Fetch_and_op(&one, &ticket, MPI_UINT64_T, 0, COUNT - 1, MPI_SUM, window);
		MPI_Win_flush(0, window);
		tickets += ticket - 7;
	}
	MPI_Allreduce(MPI_IN_PLACE, &tickets, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
	MPI_Get(output, COUNT, MPI_UINT64_T, 0, 0, COUNT, MPI_UINT64_T, window);
	MPI_Win_unlock_all(window);
	check("shared sum", output, COUNT - 1, 10 + total, 0);
	check("sum of the tickets", &tickets, 1, total * (total - 1) / 2, 0);
}

static void use_and_free(MPI_Win window, const uint64_t *memory)
{
	put_and_get(window, memory);
	accumulate_in_order(window);
	accumulate_together(window);
	MPI_Win_free(&window);
}

int main(int argc, char **argv)
{
	static uint64_t own[COUNT];
	uint64_t *allocated;
	MPI_Win window;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	next = (rank + 1) % ranks;
	previous = (rank + ranks - 1) % ranks;

	MPI_Win_create(own, BYTES, sizeof(uint64_t), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
	use_and_free(window, own);
	MPI_Win_allocate(BYTES, sizeof(uint64_t), MPI_INFO_NULL, MPI_COMM_WORLD, &allocated,
			 &window);
	use_and_free(window, allocated);

	printf("rank %d of %d: both windows are right\n", rank, ranks);
	return MPI_Finalize();
}
