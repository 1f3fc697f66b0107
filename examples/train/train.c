// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * train OBJECT
 *
 * Data-parallel training. Each rank takes its share of every batch, and an all-reduce adds up the
 * gradients, so that all ranks make the same update. Rank 0 then trains again by itself, to compare.
 * Start it with cnuasrun. OBJECT is what cnuascc has made of kernels.c.
 */
#include <cnuasblas.h>
#include <cnuasccl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "network.h"

/* One GPU adds the samples' gradients up in another order than several, and so rounds differently. */
#define TOLERANCE 1e-3

/* All three libraries return zero for success. */
#define CHECK(call) ((call) ? fail(#call) : (void)0)

/* Runs a kernel with a thread for each of `count` elements. `count` is its last argument. */
#define LAUNCH(name, count, ...) launch(name, count, (void *[]){ __VA_ARGS__, &(int){ count } })

static cnuasModule_t module;
static cnuasblasHandle_t blas;

static void fail(const char *what)
{
	fprintf(stderr, "train: %s has failed. %s\n", what, cnuasGetLastErrorMessage());
	exit(1);
}

static void launch(const char *name, int count, void **arguments)
{
	cnuasDim3 blocks = { .x = (count + THREADS - 1) / THREADS }, threads = { .x = THREADS };
	cnuasFunction_t kernel;

	CHECK(cnuasModuleGetFunction(&kernel, module, name));
	CHECK(cnuasLaunchKernel(kernel, blocks, threads, arguments, 0, NULL));
}

static void *allocate(size_t words)
{
	void *memory;

	CHECK(cnuasMalloc(&memory, words * 4));
	return memory;
}

/* c[m by n] = a b, where the matrices have no gaps, and a or b may be transposed first. */
static void multiply(float *c, const float *a, cnuasblasOperation_t on_a, const float *b,
		     cnuasblasOperation_t on_b, int m, int n, int k)
{
	const float one = 1, zero = 0;

	CHECK(cnuasblasSgemm(blas, on_a, on_b, m, n, k, &one, a, on_a == CNUASBLAS_OP_N ? m : k, b,
			     on_b == CNUASBLAS_OP_N ? k : n, &zero, c, m));
}

/* Returns the weights, in device memory. Without a communicator, one GPU takes all samples. */
static float *train(cnuascclComm_t comm, int rank, int ranks)
{
	const cnuasblasOperation_t as_is = CNUASBLAS_OP_N, transposed = CNUASBLAS_OP_T;
	const int start = BATCH * rank / ranks, samples = BATCH * (rank + 1) / ranks - start;
	float *weights = allocate(WEIGHTS), *velocity = allocate(WEIGHTS);
	/* The loss follows the gradient, so that one all-reduce serves both. */
	float *gradient = allocate(WEIGHTS + 1), *loss = gradient + WEIGHTS;
	float *inputs = allocate(INPUTS * samples), *scores = allocate(CLASSES * samples);
	float *hidden = allocate(HIDDEN * samples), *errors = allocate(HIDDEN * samples);
	int *labels = allocate(samples);
	const int second_layer = HIDDEN * INPUTS;

	LAUNCH("initialize", WEIGHTS, &weights);
	for (int step = 0; step <= STEPS; step++) {
		unsigned int first = step * BATCH + start;

		LAUNCH("make_samples", samples, &inputs, &labels, &first);
		multiply(hidden, weights, as_is, inputs, as_is, HIDDEN, samples, INPUTS);
		LAUNCH("activate", HIDDEN * samples, &hidden);
		multiply(scores, weights + second_layer, as_is, hidden, as_is, CLASSES, samples, HIDDEN);
		CHECK(cnuasMemsetAsync(loss, 0, sizeof(*loss), NULL));
		LAUNCH("softmax_loss", samples, &scores, &labels, &loss);

		multiply(gradient + second_layer, scores, as_is, hidden, transposed, CLASSES, HIDDEN, samples);
		multiply(errors, weights + second_layer, transposed, scores, as_is, HIDDEN, samples, CLASSES);
		LAUNCH("activate_backward", HIDDEN * samples, &errors, &hidden);
		multiply(gradient, errors, as_is, inputs, transposed, HIDDEN, INPUTS, samples);

		if (comm)
			CHECK(cnuascclAllReduce(gradient, gradient, WEIGHTS + 1, cnuascclFloat,
						cnuascclSum, comm, NULL));
		LAUNCH("update", WEIGHTS, &weights, &velocity, &gradient);

		if (comm && rank == 0 && step % 25 == 0) {
			float value;

			CHECK(cnuasMemcpy(&value, loss, sizeof(value), cnuasMemcpyDeviceToHost));
			printf("step %3d: loss %.4f\n", step, value);
		}
	}
	return weights;
}

/* On rank 0, given the weights of all ranks. Returns whether all is as it should be. */
static int compare(float (*all)[WEIGHTS], int ranks)
{
	float alone[WEIGHTS], difference = 0;
	unsigned int checksum = 0;

	for (int rank = 1; rank < ranks; rank++)
		if (memcmp(all[rank], all[0], sizeof(all[0])))
			return printf("The weights of rank %d differ from those of rank 0.\n", rank), 0;
	for (size_t i = 0; i < sizeof(all[0]); i++)
		checksum = checksum * 16777619 ^ ((unsigned char *)all[0])[i];
	printf("All %d ranks have the same weights, with the checksum %08x.\n", ranks, checksum);

	CHECK(cnuasMemcpy(alone, train(NULL, 0, 1), sizeof(alone), cnuasMemcpyDeviceToHost));
	for (int i = 0; i < WEIGHTS; i++)
		if (!(fabsf(alone[i] - all[0][i]) <= difference))
			difference = isnan(alone[i] - all[0][i]) ? INFINITY : fabsf(alone[i] - all[0][i]);
	printf("One GPU's weights differ from them by at most %.1e; the tolerance is %.0e.\n",
	       difference, TOLERANCE);
	return difference <= TOLERANCE;
}

static int variable(const char *name, int otherwise)
{
	return getenv(name) ? atoi(getenv(name)) : otherwise;
}

int main(int count, char **words)
{
	int rank = variable("CNUASCCL_RANK", 0), ranks = variable("CNUASCCL_RANKS", 1);
	static float all[CNUASCCL_MAX_RANKS][WEIGHTS];
	cnuascclUniqueId id;
	cnuascclComm_t comm;

	if (count != 2)
		return fputs("usage: train OBJECT\n", stderr), 2;
	setvbuf(stdout, NULL, _IOLBF, 0);
	CHECK(cnuasSetDevice(variable("CNUASCCL_LOCAL_RANK", 0)));
	CHECK(cnuascclGetUniqueId(&id));
	CHECK(cnuascclCommInitRank(&comm, ranks, id, rank));
	CHECK(cnuasModuleLoad(&module, words[1]));
	CHECK(cnuasblasCreate(&blas));

	float *gathered = allocate(ranks * WEIGHTS), *weights = train(comm, rank, ranks);

	CHECK(cnuascclAllGather(weights, gathered, WEIGHTS, cnuascclFloat, comm, NULL));
	CHECK(cnuasMemcpy(all, gathered, ranks * sizeof(all[0]), cnuasMemcpyDeviceToHost));
	CHECK(cnuascclCommDestroy(comm));
	return rank == 0 && !compare(all, ranks);
}
