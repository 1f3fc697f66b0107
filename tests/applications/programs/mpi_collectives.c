// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * mpirun ... mpi_collectives allreduce|alltoall
 *
 * Runs the collective on 8 bytes to 2 MiB a rank, which takes MPI from inline sends to its
 * rendezvous protocol. Every rank checks every element. MPI itself aborts if a call fails.
 */
#include <err.h>
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_COUNT (1 << 18)
#define ROUNDS 3

static int rank, ranks;
static uint64_t *input, *output;

/*
 * A value that depends on all three arguments, so that data from the wrong rank, index or round
 * fails the check.
 */
static uint64_t element(uint64_t from, uint64_t index, uint64_t round)
{
	return (from << 56 | round << 40 | index) * 0x9e3779b97f4a7c15;
}

static void check(int index, uint64_t expected)
{
	if (output[index] != expected)
		errx(1, "rank %d: element %d is %#" PRIx64 ", not %#" PRIx64, rank, index,
		     output[index], expected);
}

static void allreduce(int count, int round)
{
	for (int i = 0; i < count; i++)
		input[i] = element(rank, i, round);
	MPI_Allreduce(input, output, count, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++) {
		uint64_t sum = 0;

		for (int from = 0; from < ranks; from++)
			sum += element(from, i, round);
		check(i, sum);
	}
}

static void alltoall(int count, int round)
{
	for (int i = 0; i < ranks * count; i++)
		input[i] = element(rank, i, round);
	MPI_Alltoall(input, count, MPI_UINT64_T, output, count, MPI_UINT64_T, MPI_COMM_WORLD);
	for (int from = 0; from < ranks; from++)
		for (int i = 0; i < count; i++)
			check(from * count + i, element(from, rank * count + i, round));
}

int main(int argc, char **argv)
{
	void (*collective)(int count, int round);
	int round = 0;

	if (argc == 2 && !strcmp(argv[1], "allreduce"))
		collective = allreduce;
	else if (argc == 2 && !strcmp(argv[1], "alltoall"))
		collective = alltoall;
	else
		errx(2, "usage: mpi_collectives allreduce|alltoall");

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	input = calloc(ranks, MAX_COUNT * sizeof(*input));
	output = calloc(ranks, MAX_COUNT * sizeof(*output));
	if (!input || !output)
		err(1, "calloc");

	for (int count = 1; count <= MAX_COUNT; count *= 4)
		for (int i = 0; i < ROUNDS; i++)
			collective(count, ++round);

	printf("rank %d of %d: %d results are right\n", rank, ranks, round);
	return MPI_Finalize();
}
