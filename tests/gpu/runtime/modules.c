// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Loadable kernels that work, and the loading of objects. */
#include <math.h>
#include <stdio.h>

#include "../kernels/language.h"
#include "scenario.h"

#define BLOCKS(count, threads) DIM(((count) + (threads) - 1) / (threads))

SCENARIO(vector_add_equals_plain_c)
{
	int count = 100003;
	size_t size = count * sizeof(float);
	float *x = small_numbers(count, 1), *y = small_numbers(count, 2), *sum = MADE(malloc(size));

	for (int i = 0; i < count; i++) {
		x[i] /= 7;
		sum[i] = x[i] + y[i];
	}
	void *gpu_x = uploaded(x, size), *gpu_y = uploaded(y, size);
	float *gpu_sum = device_memory(0, size + 4);

	MUST(LAUNCH(kernel_of("classics", "vector_add"), BLOCKS(count, 250), DIM(250), &gpu_x, &gpu_y,
		    &gpu_sum, &count));
	check_same(gpu_sum, sum, size);
	check_all(gpu_sum + count, 0, 4);
}

SCENARIO(a_reduction_in_shared_memory_equals_plain_c)
{
	size_t count = 50001;
	int *values = MADE(malloc(count * sizeof(int)));
	cnuasFunction_t reduce = kernel_of("classics", "reduce");

	scribble(values, count * sizeof(int), 1);
	void *gpu_values = uploaded(values, count * sizeof(int));

	for (unsigned int threads = 1; threads <= 1024; threads *= 32) {
		cnuasDim3 blocks = BLOCKS(count, threads);
		long *sums = MADE(calloc(blocks.x, sizeof(long)));
		void *gpu_sums = device_memory(0, blocks.x * sizeof(long));

		for (size_t i = 0; i < count; i++)
			sums[i / threads] += values[i];
		MUST(cnuasLaunchKernel(reduce, blocks, DIM(threads),
				       (void *[]){ &gpu_values, &gpu_sums, &count },
				       threads * sizeof(long), NULL));
		check_same(gpu_sums, sums, blocks.x * sizeof(long));
	}
}

SCENARIO(a_tiled_product_equals_plain_c)
{
	int m = 70, n = 45, k = 83;
	float *a = small_numbers(m * k, 1), *b = small_numbers(k * n, 2);
	float *c = MADE(calloc(m * n, sizeof(float)));

	/* The sums are not exact, so even the order of the additions must be the same. */
	for (int i = 0; i < m * k; i++)
		a[i] /= 3;
	for (int i = 0; i < m * n; i++)
		for (int j = 0; j < k; j++)
			c[i] += a[i / n * k + j] * b[j * n + i % n];
	void *gpu_a = uploaded(a, m * k * 4), *gpu_b = uploaded(b, k * n * 4);
	void *gpu_c = device_memory(0, m * n * 4);

	MUST(LAUNCH(kernel_of("classics", "tiled_product"), DIM(3, .y = 5), DIM(16, .y = 16), &gpu_a,
		    &gpu_b, &gpu_c, &m, &n, &k));
	check_same(gpu_c, c, m * n * 4);
}

/* Two modules run on two streams at once, and add to the same bins. */
SCENARIO(a_histogram_with_atomics_equals_plain_c)
{
	size_t count = MIB + 17;
	unsigned char *bytes = MADE(malloc(count));
	unsigned int bins[256] = {};
	cnuasFunction_t kernels[] = { kernel_of("classics", "histogram"),
				      kernel_of("classics", "histogram") };

	scribble(bytes, count, 1);
	for (size_t i = 0; i < count; i++)
		bins[bytes[i]] += 2;
	void *gpu_bytes = uploaded(bytes, count), *gpu_bins = device_memory(0, sizeof(bins));

	FOR_EACH(kernel, kernels) {
		cnuasStream_t stream;

		MUST(cnuasStreamCreate(&stream));
		MUST(cnuasLaunchKernel(*kernel, DIM(100), DIM(256),
				       (void *[]){ &gpu_bytes, &count, &gpu_bins }, 0, stream));
	}
	check_same(gpu_bins, bins, sizeof(bins));
}

SCENARIO(parameters_have_the_hosts_layout)
{
	struct record value = { 'v', 2.5, -7, device_memory(0, 8), (size_t)1 << 40 }, copy;
	void *gpu_copy = device_memory(0, sizeof(copy));
	char letter = -3;
	bool flag = true;
	short small = 300;

	MUST(LAUNCH(kernel_of("language", "copy_parameters"), DIM(1), DIM(1), &letter, &value, &flag,
		    &small, &gpu_copy));
	transfer(&copy, gpu_copy, sizeof(copy));
	CHECK(copy.letter == 'v' && copy.real == 2.5 && copy.small == -7);
	CHECK(copy.pointer == value.pointer && copy.size == value.size);
	check_same(value.pointer, &(long){ 298 * 298 }, sizeof(long));
	MUST(cnuasLaunchKernel(kernel_of("language", "nested::no_parameters"), DIM(1), DIM(1), NULL, 0,
			       NULL));
	MUST(cnuasDeviceSynchronize());
}

SCENARIO(each_thread_of_three_dimensions_runs_once)
{
	unsigned int expected[24 * 105][6];
	void *out = device_memory(0, sizeof(expected));

	for (unsigned int i = 0; i < ARRAY_SIZE(expected); i++) {
		unsigned int b = i / 105, t = i % 105;

		memcpy(expected[i], (unsigned int[]){ b % 2, b / 2 % 3, b / 6, t % 7, t / 7 % 5, t / 35 },
		       sizeof(expected[i]));
	}
	MUST(LAUNCH(kernel_of("language", "coordinates"), DIM(2, .y = 3, .z = 4),
		    DIM(7, .y = 5, .z = 3), &out));
	check_same(out, expected, sizeof(expected));
}

SCENARIO(threads_keep_their_own_stacks_across_a_barrier)
{
	int expected[1024], pick = 9;
	void *out = device_memory(0, sizeof(expected));

	for (int i = 0; i < 1024; i++)
		expected[i] = i * 64 + pick;
	MUST(LAUNCH(kernel_of("language", "private_arrays"), DIM(2), DIM(1024), &out, &pick));
	check_same(out, expected, sizeof(expected));
}

SCENARIO(mathematics_and_atomics)
{
	double results[3];
	float x = 1.25f;
	unsigned long factor = 0xfedcba9876543210;
	void *out = device_memory(0, sizeof(results)), *integers = device_memory(0, 16);

	MUST(LAUNCH(kernel_of("language", "mathematics"), DIM(1), DIM(1), &out, &x, &factor));
	transfer(results, out, sizeof(results));
	CHECK(fabs(results[0] - (exp(x) + log(x) + tanh(x) + pow(x, 3) + sqrt(x) + x)) < 1e-5);
	CHECK(fabs(results[1] - (sin(x) + erf(x) - 2 + x)) < 1e-12);
	CHECK_EQ(results[2], (unsigned __int128)factor * factor >> 96);

	MUST(cnuasMemset(out, 0, 4));
	MUST(LAUNCH(kernel_of("language", "atomics"), DIM(10), DIM(100), &integers, &out));
	check_same(integers, (int[]){ 999, -999, 255, 1000 }, 16);
	check_same(out, &(float){ 500 }, 4);
}

SCENARIO(each_module_has_its_own_variables)
{
	cnuasFunction_t first = kernel_of("language", "count_launches");
	cnuasFunction_t second = kernel_of("language", "count_launches");
	int *counts = device_memory(0, 8), *other = counts + 1;

	for (int i = 0; i < 3; i++)
		MUST(LAUNCH(first, DIM(1), DIM(1), &counts));
	MUST(LAUNCH(second, DIM(1), DIM(1), &other));
	check_same(counts, (int[]){ 43, 41 }, 8);
}

static void check_refused(cnuasError_t error, cnuasError_t expected, const char *cause)
{
	CHECK_EQ(error, expected);
	if (!strstr(cnuasGetLastErrorMessage(), cause))
		FAIL("\"%s\" does not say \"%s\"", cnuasGetLastErrorMessage(), cause);
}

SCENARIO(a_bad_object_is_refused_with_its_cause)
{
	char *object = MADE(calloc(2, MIB));
	size_t size = fread(object, 1, MIB, MADE(fopen(object_path("classics"), "r")));
	cnuasError_t invalid = cnuasErrorInvalidKernelImage;
	cnuasFunction_t kernel;
	cnuasModule_t module;

	check_refused(cnuasModuleLoad(&module, "/none"), cnuasErrorFileNotFound, "No such file");
	check_refused(cnuasModuleLoad(&module, "/dev/zero"), invalid, "at most 1048576 bytes");
	check_refused(cnuasModuleLoad(&module, "/dev/null"), invalid, "not WebAssembly");
	check_refused(cnuasModuleLoadData(&module, object, MIB + 1), invalid, "at most");
	check_refused(cnuasModuleLoadData(&module, object, size / 2), invalid, "end-of-file");
	MUST(cnuasModuleLoadData(&module, object, size));
	check_refused(cnuasModuleGetFunction(&kernel, module, "add"), cnuasErrorSymbolNotFound,
		      "only vector_add, reduce");
}

SCENARIO(a_bad_launch_is_refused_with_its_cause)
{
	cnuasFunction_t kernel = kernel_of("language", "count_launches");
	cnuasError_t invalid = cnuasErrorInvalidConfiguration;
	void *count = device_memory(0, 4);

	check_refused(LAUNCH(kernel, DIM(0), DIM(1), &count), invalid, "a grid has");
	check_refused(LAUNCH(kernel, DIM(65536, .y = 65536), DIM(1), &count), invalid, "a grid has");
	check_refused(LAUNCH(kernel, DIM(1), DIM(33, .y = 32), &count), invalid, "1024 threads");
	check_refused(cnuasLaunchKernel(kernel, DIM(1), DIM(1), (void *[]){ &count }, 49153, NULL),
		      invalid, "shared memory");
	check_refused(LAUNCH(kernel, DIM(1), DIM(1), count), cnuasErrorInvalidValue, "argument 0");
	MUST(cnuasSetDevice(1));
	check_refused(LAUNCH(kernel, DIM(1), DIM(1), &count), cnuasErrorInvalidResourceHandle,
		      "different GPUs");
	check_all(count, 0, 4);
}

SCENARIO(modules_are_limited_and_unloading_waits_for_their_kernels)
{
	void *count = device_memory(0, 4);
	cnuasModule_t modules[33];
	cnuasFunction_t kernel;

	for (int i = 0; i < 32; i++)
		MUST(cnuasModuleLoad(&modules[i], object_path("timing")));
	check_refused(cnuasModuleLoad(&modules[32], object_path("language")),
		      cnuasErrorMemoryAllocation, "at most 32 modules");
	MUST(cnuasModuleUnload(modules[0]));
	MUST(cnuasModuleLoad(&modules[32], object_path("language")));
	MUST(cnuasModuleGetFunction(&kernel, modules[32], "count_launches"));
	keep_busy(NULL);
	MUST(LAUNCH(kernel, DIM(1), DIM(1), &count));
	MUST(cnuasModuleUnload(modules[32]));
	check_same(count, &(int){ 41 }, 4);
	CHECK_EQ(LAUNCH(kernel, DIM(1), DIM(1), &count), cnuasErrorInvalidResourceHandle);
	CHECK_EQ(cnuasModuleUnload(modules[32]), cnuasErrorInvalidResourceHandle);
}
