// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Prints the best of five timings of some routines, on matrices of order 2,048. */
#include <math.h>

#include "check.h"

#define N 2048
#define LOWER CNUASBLAS_FILL_MODE_LOWER
#define PLAIN CNUASBLAS_OP_N
#define LEFT CNUASBLAS_SIDE_LEFT
#define UNIT CNUASBLAS_DIAG_UNIT

#define MEASURE(name, operations, ...)                                           \
	do {                                                                     \
		float best = INFINITY, milliseconds;                             \
		for (int i = 0; i < 5; i++) {                                    \
			OK(cnuasEventRecord(start, NULL));                       \
			OK(cnuasblas##name(handle, __VA_ARGS__));                \
			OK(cnuasEventRecord(end, NULL));                         \
			OK(cnuasStreamSynchronize(NULL));                        \
			OK(cnuasEventElapsedTime(&milliseconds, start, end));    \
			best = fminf(best, milliseconds);                        \
		}                                                                \
		printf("%-6s %5.1f GFLOPS\n", #name, (operations) / best / 1e6); \
	} while (0)

int main(void)
{
	static float values[N * N];
	const double square = N * N, cube = square * N;
	const float one = 1;
	cnuasblasHandle_t handle;
	cnuasEvent_t start, end;

	for (int i = 0; i < N * N; i++)
		values[i] = (drand48() - 0.5) / N;
	float *a = upload(values, N * N), *b = upload(values, N * N), *c = upload(values, N * N);

	OK(cnuasblasCreate(&handle));
	OK(cnuasEventCreate(&start));
	OK(cnuasEventCreate(&end));
	MEASURE(Sgemm, 2 * cube, PLAIN, PLAIN, N, N, N, &one, a, N, b, N, &one, c, N);
	MEASURE(Ssymm, 2 * cube, LEFT, LOWER, N, N, &one, a, N, b, N, &one, c, N);
	MEASURE(Ssyrk, cube, LOWER, PLAIN, N, N, &one, a, N, &one, c, N);
	MEASURE(Strmm, cube, LEFT, LOWER, PLAIN, UNIT, N, N, &one, a, N, b, N, c, N);
	MEASURE(Strsm, cube, LEFT, LOWER, PLAIN, UNIT, N, N, &one, a, N, c, N);
	MEASURE(Sgemv, 2 * square, PLAIN, N, N, &one, a, N, b, 1, &one, c, 1);
	MEASURE(Sspmv, 2 * square, LOWER, N, &one, a, b, 1, &one, c, 1);
	return 0;
}
