// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * The four kernels against plain loops. The operands are small whole numbers, so that the results
 * are exact. Each operand has one more element, which must stay as it is.
 */
#include <cnuasgpu-abi.h>
#include <math.h>

#include "scenario.h"

static const size_t counts[] = { 0, 1, 15, 16, 17, 1000, 100003 };

static float *on_device(const float *numbers, size_t count)
{
	return uploaded(numbers, (count + 1) * sizeof(float));
}

/* It compares values, not bytes, since the sign of a zero depends on the order of a sum. */
static void check_numbers(const float *results, const float *expected, size_t count)
{
	float *actual = MADE(calloc(count + 1, sizeof(float)));

	transfer(actual, results, (count + 1) * sizeof(float));
	for (size_t i = 0; i <= count; i++)
		if (actual[i] != expected[i])
			FAIL("element %zu is %g, not %g", i, actual[i], expected[i]);
	free(actual);
}

static void multiply(int m, int n, int k, float alpha, float beta)
{
	float *a = small_numbers(m * k, 1), *b = small_numbers(k * n, 2);
	float *c = small_numbers(m * n + 1, 3), *product;

	step("%d by %d by %d, alpha %g, beta %g", m, n, k, alpha, beta);
	if (!beta && m && n)
		c[0] = NAN;
	product = on_device(c, m * n);
	MUST(cnuasSgemm(m, n, k, alpha, on_device(a, m * k), on_device(b, k * n), beta, product,
			NULL));
	for (int row = 0; row < m; row++) {
		for (int column = 0; column < n; column++) {
			float sum = 0, *element = &c[row * n + column];

			for (int i = 0; i < k; i++)
				sum += a[row * k + i] * b[i * n + column];
			*element = alpha * sum + (beta ? beta * *element : 0);
		}
	}
	check_numbers(product, c, m * n);
}

SCENARIO(sgemm)
{
	multiply(1, 1, 1, 1, 0);
	multiply(2, 3, 4, 1, 0);
	multiply(17, 33, 9, -2, 0.5);
	multiply(70, 1, 300, 1, 1);
	multiply(1, 70, 300, 0.25, 0);
	multiply(67, 45, 259, 1, -1);
	multiply(5, 6, 7, 0, 3);
	multiply(5, 6, 0, 1, 2);
	multiply(0, 6, 7, 1, 2);
	multiply(5, 0, 7, 1, 2);
}

SCENARIO(vector_add_dot_and_scale)
{
	MUST(cnuasSetDevice(1));
	FOR_EACH(count, counts) {
		float *x = small_numbers(*count + 1, 4), *y = small_numbers(*count + 1, 5);
		float *device_x = on_device(x, *count), *device_y = on_device(y, *count);
		float *sum = on_device(y, *count), dot = NAN, expected = 0;

		step("%zu elements", *count);
		MUST(cnuasVectorDotF32(device_x, device_y, &dot, *count, NULL));
		MUST(cnuasVectorAddF32(device_x, device_y, sum, *count, NULL));
		MUST(cnuasVectorAddF32(device_x, device_y, device_y, *count, NULL));
		MUST(cnuasVectorScaleF32(device_x, -1.5, *count, NULL));
		for (size_t i = 0; i < *count; i++) {
			expected += x[i] * y[i];
			y[i] += x[i];
			x[i] *= -1.5;
		}
		CHECK(dot == expected);
		check_numbers(sum, y, *count);
		check_numbers(device_y, y, *count);
		check_numbers(device_x, x, *count);
	}
}

SCENARIO(empty_operands_may_be_null)
{
	float dot = 1, *c = uploaded((float[]){ 3, 9 }, 2 * sizeof(float));

	MUST(cnuasVectorAddF32(NULL, NULL, NULL, 0, NULL));
	MUST(cnuasVectorScaleF32(NULL, 2, 0, NULL));
	MUST(cnuasVectorDotF32(NULL, NULL, &dot, 0, NULL));
	CHECK(dot == 0);
	MUST(cnuasSgemm(0, 0, 0, 1, NULL, NULL, 0, NULL, NULL));
	MUST(cnuasSgemm(1, 1, 0, 1, NULL, NULL, 2, c, NULL));
	check_numbers(c, (float[]){ 6, 9 }, 1);
}

SCENARIO(a_launch_takes_strides_and_is_counted)
{
	float *x = on_device((float[]){ 1, 2, 3, 4, 5, 6 }, 5);
	struct cnuasgpu_vector_dot dot = {
		.x = { (uintptr_t)x, 2 }, .y = { (uintptr_t)(x + 5), -1 }, .count = 3,
	};
	uint64_t before = usage_of(0).launches;
	union { uint64_t bits; double value; } result;
	cnuasStream_t stream;

	MUST(cnuasGetDefaultStream(&stream));
	MUST(cnuasdev_launch(stream, CNUASGPU_KERNEL_VECTOR_DOT, &dot, sizeof(dot), &result.bits));
	CHECK(result.value == 1 * 6 + 3 * 5 + 5 * 4);
	CHECK_EQ(usage_of(0).launches, before + 1);
	CHECK_EQ(cnuasdev_launch(stream, 9999, &dot, sizeof(dot), &result.bits),
		 CNUASDEV_ERROR_INVALID_VALUE);
	CHECK_EQ(cnuasdev_launch(stream, CNUASGPU_KERNEL_VECTOR_DOT, &dot,
				 CNUASGPU_MAX_ARGUMENTS + 1, NULL), CNUASDEV_ERROR_INVALID_VALUE);
}

SCENARIO(an_operand_must_lie_within_an_allocation_of_its_gpu)
{
	const size_t count = PAGE / sizeof(float);
	float *numbers = small_numbers(count, 6), *x = uploaded(numbers, PAGE), dot;
	float *freed = device_memory(0, PAGE);
	float *operands[] = { x + 1, numbers, pinned_memory(PAGE), device_memory(1, PAGE), freed };

	MUST(cnuasFree(freed));
	FOR_EACH(bad, operands) {
		step("operand %td", bad - operands);
		MUST(cnuasVectorAddF32(x, *bad, x, count, NULL));
		CHECK_EQ(cnuasDeviceSynchronize(), cnuasErrorIllegalAddress);
		MUST(cnuasSgemm(32, 32, 32, 1, x, x, 0, *bad, NULL));
		CHECK_EQ(cnuasDeviceSynchronize(), cnuasErrorIllegalAddress);
		CHECK_EQ(cnuasVectorDotF32(*bad, x, &dot, count, NULL), cnuasErrorIllegalAddress);
	}
	check_same(x, numbers, PAGE);
}

SCENARIO(arguments_that_cannot_be_right_are_refused_at_once)
{
	float *x = device_memory(0, PAGE), *odd = (float *)((char *)x + 2);
	const cnuasError_t errors[] = {
		cnuasSgemm(-1, 1, 1, 1, x, x, 0, x + 1, NULL),
		cnuasSgemm(1, 1, 1, 1, x, NULL, 0, x + 1, NULL),
		cnuasVectorAddF32(x, x, NULL, 1, NULL),
		cnuasVectorScaleF32(odd, 2, 1, NULL),
		cnuasVectorDotF32(x, x, NULL, 1, NULL),
		cnuasVectorDotF32(x, x, x, 1, NULL),
	};

	FOR_EACH(error, errors)
		CHECK_EQ(*error, cnuasErrorInvalidValue);
	MUST(cnuasDeviceSynchronize());
}
