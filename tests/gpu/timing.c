// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * gpu_timing MEASURE
 *
 * Prints one figure for the benchmark. The GPU's measures run in a guest, and their peers on the
 * host, with the same loop and sizes.
 *
 *   sgemm, openblas            GFLOP/s of a product of 2,048 by 2,048 matrices
 *   pinned, pageable, memcpy   MiB/s of copies of 64 MiB
 *   saxpy, native-saxpy        GFLOP/s of a loadable kernel on 2 arrays of 64 MiB, and of a loop
 *   escape, native-escape      the same for a kernel that computes more than it loads
 *   openblas-kernel            the processor that OpenBLAS has chosen its code for
 *   load                       no figure; keeps GPU 0 busy with long SGEMMs until it is killed
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu.h"
#include "kernels/timing.c"

#define N 2048
#define MATRIX_SIZE (N * N * sizeof(float))
#define COPY_SIZE (64 * MIB)

/* How many times a second `work` runs, over two seconds. The first run only warms up. */
#define RATE(work) ({								\
	uint64_t runs_ = 0, start_ = ((work), now());				\
	for (; now() - start_ < 2000000000; runs_++)				\
		(work);								\
	1e9 * runs_ / (now() - start_);						\
})

static void *from_openblas(const char *name)
{
	void *library = dlopen("libopenblas.so.0", RTLD_NOW);

	if (!library)
		FAIL("%s", dlerror());
	return MADE(dlsym(library, name));
}

static void multiply_on_the_gpu(int n, const float *a, const float *b, float *c)
{
	MUST(cnuasSgemm(n, n, n, 1, a, b, 0, c, NULL));
	MUST(cnuasDeviceSynchronize());
}

/* Checks one element in each 64th row, so that a fast wrong answer gets no figure. */
static void check_product(const float *a, const float *b, const float *c)
{
	for (int row = 63; row < N; row += 64) {
		int column = row * 37 % N;
		float sum = 0;

		for (int i = 0; i < N; i++)
			sum += a[row * N + i] * b[i * N + column];
		CHECK(c[row * N + column] == sum);
	}
}

static double time_sgemm(bool on_the_gpu)
{
	float *a = small_numbers(N * N, 1), *b = small_numbers(N * N, 2);
	float *c = MADE(malloc(MATRIX_SIZE));
	double rate;

	if (on_the_gpu) {
		float *gpu_a = uploaded(a, MATRIX_SIZE), *gpu_b = uploaded(b, MATRIX_SIZE);
		float *gpu_c = device_memory(0, MATRIX_SIZE);

		rate = RATE(multiply_on_the_gpu(N, gpu_a, gpu_b, gpu_c));
		transfer(c, gpu_c, MATRIX_SIZE);
	} else {
		enum { ROW_MAJOR = 101, AS_IS = 111 };
		void (*sgemm)(int, int, int, int, int, int, float, const float *, int, const float *,
			      int, float, float *, int) = from_openblas("cblas_sgemm");

		rate = RATE(sgemm(ROW_MAJOR, AS_IS, AS_IS, N, N, N, 1, a, N, b, N, 0, c, N));
	}
	check_product(a, b, c);
	return rate * 2 * N * N * N / 1e9;
}

/* Unlike memcpy() itself, this cannot be optimised away. */
static void copy_on_the_host(void *to, const void *from, size_t size)
{
	memcpy(to, from, size);
	asm volatile("" : : "r"(to) : "memory");
}

static double time_copies(void (*copy)(void *, const void *, size_t), void *to, void *from)
{
	double rate;

	scribble(from, COPY_SIZE, 1);
	rate = RATE(copy(to, from, COPY_SIZE));
	check_same(to, from, COPY_SIZE);
	return rate * COPY_SIZE / MIB;
}

#define NATIVE(name)								\
	__attribute__((noinline, optimize("O3")))				\
	static void native_##name(float a, const float *x, float *y, int count)	\
	{									\
		for (int i = 0; i < count; i++)					\
			name##_element(a, x, y, i);				\
	}

NATIVE(saxpy)
NATIVE(escape)

static void run_on_the_gpu(cnuasFunction_t kernel, float a, float *x, float *y, int count)
{
	MUST(LAUNCH(kernel, DIM(count / 256), DIM(256), &a, &x, &y, &count));
	MUST(cnuasDeviceSynchronize());
}

static double time_loop(const char *measure)
{
	bool is_saxpy = strstr(measure, "saxpy");
	void (*native)(float, const float *, float *, int) = is_saxpy ? native_saxpy : native_escape;
	int count = is_saxpy ? COPY_SIZE / sizeof(float) : MIB, checked = 4096;
	float *x = MADE(malloc(count * sizeof(float))), *y = MADE(calloc(count, sizeof(float)));
	/* No point on this part of the line escapes, so each takes 32 steps of 8 operations. */
	double work = (is_saxpy ? 2 : 32 * 8) * 1e-9 * count;

	for (int i = 0; i < checked; i++)
		x[i] = -0.5f * i / checked;
	for (int i = checked; i < count; i += checked)
		memcpy(x + i, x, checked * sizeof(float));
	if (!strncmp(measure, "native", 6))
		return work * RATE(native(0.25f, x, y, count));

	cnuasFunction_t kernel = kernel_of("timing", measure);
	float *gpu_x = uploaded(x, count * sizeof(float));
	float *gpu_y = device_memory(0, count * sizeof(float));

	run_on_the_gpu(kernel, 0.25f, gpu_x, gpu_y, count);
	native(0.25f, x, y, checked);
	check_same(gpu_y + count - checked, y, checked * sizeof(float));
	return work * RATE(run_on_the_gpu(kernel, 0.25f, gpu_x, gpu_y, count));
}

static void keep_the_gpu_busy(void)
{
	float *matrices = device_memory(0, 8 * MATRIX_SIZE);

	for (;;)
		multiply_on_the_gpu(2 * N, matrices, matrices, matrices + 4 * N * N);
}

static void *pageable(void)
{
	return MADE(aligned_alloc(PAGE, COPY_SIZE));
}

int main(int count, char **words)
{
	const char *measure = count == 2 ? words[1] : "";

	if (!strcmp(measure, "sgemm") || !strcmp(measure, "openblas"))
		printf("%f\n", time_sgemm(!strcmp(measure, "sgemm")));
	else if (!strcmp(measure, "pinned"))
		printf("%f\n", time_copies(transfer, device_memory(0, COPY_SIZE),
					   pinned_memory(COPY_SIZE)));
	else if (!strcmp(measure, "pageable"))
		printf("%f\n", time_copies(transfer, device_memory(0, COPY_SIZE), pageable()));
	else if (!strcmp(measure, "memcpy"))
		printf("%f\n", time_copies(copy_on_the_host, pageable(), pageable()));
	else if (strstr(measure, "saxpy") || strstr(measure, "escape"))
		printf("%f\n", time_loop(measure));
	else if (!strcmp(measure, "openblas-kernel"))
		puts(((char *(*)(void))from_openblas("openblas_get_corename"))());
	else if (!strcmp(measure, "load"))
		keep_the_gpu_busy();
	else
		FAIL("usage: gpu_timing MEASURE");
	return 0;
}
