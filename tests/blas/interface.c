// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Checks what Netlib's tests cannot: handles, streams, copies, pointers and special values. */
#include <limits.h>
#include <math.h>
#include <stdint.h>

#include "check.h"

#define PLAIN CNUASBLAS_OP_N
#define LOWER CNUASBLAS_FILL_MODE_LOWER
#define FLOATS(...) (float[]){ __VA_ARGS__ }, sizeof((float[]){ __VA_ARGS__ }) / sizeof(float)

#define REFUSES(name, call)                                          \
	do {                                                         \
		CHECK((call) == CNUASBLAS_STATUS_INVALID_VALUE);     \
		CHECK(!strcmp(cnuasblasGetRefusedArgument(), name)); \
	} while (0)

static cnuasblasHandle_t handle;
static const float zero = 0, one = 1, two = 2;

/* Whether device memory holds exactly these bits. */
static bool holds(const float *device, const float *values, size_t count)
{
	float got[count];

	OK(cnuasMemcpy(got, device, sizeof(got), cnuasMemcpyDeviceToHost));
	return !memcmp(got, values, sizeof(got));
}

static void statuses_have_names_and_sentences(void)
{
#define NAMED(status) CHECK(!strcmp(cnuasblasGetStatusName(status), #status))
	NAMED(CNUASBLAS_STATUS_SUCCESS);
	NAMED(CNUASBLAS_STATUS_NOT_INITIALIZED);
	NAMED(CNUASBLAS_STATUS_ALLOC_FAILED);
	NAMED(CNUASBLAS_STATUS_INVALID_VALUE);
	NAMED(CNUASBLAS_STATUS_EXECUTION_FAILED);
	CHECK(!strcmp(cnuasblasGetStatusString(CNUASBLAS_STATUS_ALLOC_FAILED), "out of memory"));
	CHECK(!strcmp(cnuasblasGetStatusString(99), "unknown status"));
	CHECK(!strcmp(cnuasblasGetRefusedArgument(), ""));
}

static void a_null_handle_is_refused(void)
{
	REFUSES("handle", cnuasblasCreate(NULL));
	CHECK(cnuasblasDestroy(NULL) == CNUASBLAS_STATUS_NOT_INITIALIZED);
	CHECK(cnuasblasSetStream(NULL, NULL) == CNUASBLAS_STATUS_NOT_INITIALIZED);
	CHECK(cnuasblasSscal(NULL, 0, &one, NULL, 1) == CNUASBLAS_STATUS_NOT_INITIALIZED);
}

static void scalars_and_results_on_the_device_keep_the_streams_order(void)
{
	float *x = upload(FLOATS(3, 4)), *scalar = upload(FLOATS(0));
	cnuasStream_t stream, got;

	OK(cnuasStreamCreateWithFlags(&stream, cnuasStreamNonBlocking));
	OK(cnuasblasSetStream(handle, stream));
	OK(cnuasblasGetStream(handle, &got));
	CHECK(got == stream);
	OK(cnuasblasSnrm2(handle, 2, x, 1, scalar));
	OK(cnuasblasSscal(handle, 1, &two, scalar, 1));
	OK(cnuasblasSscal(handle, 2, scalar, x, 1));
	OK(cnuasStreamDestroy(stream));
	CHECK(holds(x, FLOATS(30, 40)));

	REFUSES("stream", cnuasblasSscal(handle, 2, &two, x, 1));
	OK(cnuasblasSetStream(handle, NULL));
}

static void rotations_are_made_in_device_memory_too(void)
{
	float *g = upload(FLOATS(0, 2, 9, 9)), *m = upload(FLOATS(2, 2, 1, 1, 9, 9, 9, 9, 9));
	float *pair = upload(FLOATS(1, 1));

	OK(cnuasblasSrotg(handle, g, g + 1, g + 2, g + 3));
	CHECK(holds(g, FLOATS(2, 1, 0, 1)));
	OK(cnuasblasSrotmg(handle, m, m + 1, m + 2, m + 3, m + 4));
	CHECK(holds(m, FLOATS(1, 1, 2, 1, 1, 1, 9, 9, 1)));
	OK(cnuasblasSrotm(handle, 1, pair, 1, pair + 1, 1, m + 4));
	CHECK(holds(pair, FLOATS(2, 0)));
	REFUSES("param", cnuasblasSrotm(handle, 1, pair, 1, pair + 1, 1, m + 5));
}

static void extreme_values_neither_overflow_nor_hang(void)
{
	float a = 0x3p125, b = 0x4p125, c, s, d1 = INFINITY, d2 = 1, x1 = 1, param[5], norm;
	double dot;

	OK(cnuasblasSnrm2(handle, 2, upload(FLOATS(a, b)), 1, &norm));
	CHECK(norm == 0x5p125);
	OK(cnuasblasSnrm2(handle, 2, upload(FLOATS(0x3p-140, 0x4p-140)), 1, &norm));
	CHECK(norm == 0x5p-140);
	OK(cnuasblasDsdot(handle, 2, upload(FLOATS(0x1p40, 1)), 1, upload(FLOATS(1)), 0, &dot));
	CHECK(dot == 0x1p40 + 1);
	OK(cnuasblasSrotg(handle, &a, &b, &c, &s));
	CHECK(a == 0x5p125 && c == 0.6f && s == 0.8f);
	OK(cnuasblasSrotmg(handle, &d1, &d2, &x1, &one, param));
	CHECK(d1 == INFINITY);
}

static void infinities_reach_only_the_elements_that_depend_on_them(void)
{
	float *x = upload(FLOATS(INFINITY, -0.0f, __builtin_nansf("")));
	float *y = upload(FLOATS(1, 2, 3));
	float *a = upload(FLOATS(1, 1, NAN, 1)), *z = upload(FLOATS(1, INFINITY));

	OK(cnuasblasSswap(handle, 3, x, 1, y, 1));
	CHECK(holds(x, FLOATS(1, 2, 3)));
	OK(cnuasblasScopy(handle, 3, y, 1, x, 1));
	CHECK(holds(x, FLOATS(INFINITY, -0.0f, __builtin_nansf(""))));
	OK(cnuasblasStrmv(handle, LOWER, PLAIN, CNUASBLAS_DIAG_NON_UNIT, 2, a, 2, z, 1));
	CHECK(holds(z, FLOATS(1, INFINITY)));
}

static void an_increment_of_zero_repeats_one_element(void)
{
	float *x = upload(FLOATS(1, 2, 3)), *y = upload(FLOATS(10));

	OK(cnuasblasSaxpy(handle, 3, &two, x, 1, y, 0));
	CHECK(holds(y, FLOATS(22)));
	OK(cnuasblasSswap(handle, 3, x, 1, y, 0));
	CHECK(holds(x, FLOATS(22, 1, 2)) && holds(y, FLOATS(3)));
	OK(cnuasblasScopy(handle, 3, y, 0, x, 1));
	CHECK(holds(x, FLOATS(3, 3, 3)));
}

static void an_operand_must_lie_within_device_memory(void)
{
	float *a = upload(FLOATS(1, 2, 3, 4)), *c = upload(FLOATS(5, 6, 7, 8)), host[4] = { 0 };
	float *freed = upload(host, 4), *askew = (float *)((uintptr_t)a + 1);

	OK(cnuasFree(freed));
	REFUSES("a",
		cnuasblasSgemm(handle, PLAIN, PLAIN, 2, 2, 2, &one, host, 2, a, 2, &one, c, 2));
	REFUSES("b",
		cnuasblasSgemm(handle, PLAIN, PLAIN, 2, 2, 2, &one, a, 2, freed, 2, &one, c, 2));
	REFUSES("c", cnuasblasSgemm(handle, PLAIN, PLAIN, 2, 2, 2, &one, a, 2, a, 2, &one, c, 3));
	REFUSES("beta",
		cnuasblasSgemm(handle, PLAIN, PLAIN, 2, 2, 2, &one, a, 2, a, 2, NULL, c, 2));
	REFUSES("ap", cnuasblasSspr(handle, LOWER, 3, &one, a, 1, c));
	REFUSES("x", cnuasblasScopy(handle, 1, askew, 1, c, 1));
	REFUSES("y", cnuasblasScopy(handle, 2, a, 1, c, -4));
	REFUSES("result", cnuasblasSasum(handle, 2, a, 1, NULL));
	REFUSES("result", cnuasblasDsdot(handle, 2, a, 1, a, 1, (double *)(c + 3)));

	REFUSES("x", cnuasblasScopy(handle, INT_MAX, a, INT_MIN, c, INT_MAX));
	REFUSES("a",
		cnuasblasSsyrk(handle, LOWER, PLAIN, INT_MAX, INT_MAX, &one, a, INT_MAX,
			       &one, c, INT_MAX));
	REFUSES("lda",
		cnuasblasSgbmv(handle, PLAIN, 1, 1, INT_MAX, INT_MAX, &one, a, INT_MAX,
			       a, 1, &one, c, 1));
	CHECK(holds(c, FLOATS(5, 6, 7, 8)));

	OK(cnuasblasSgemm(handle, PLAIN, PLAIN, 2, 2, 2, &zero, NULL, 2, NULL, 2, &two, c, 2));
	CHECK(holds(c, FLOATS(10, 12, 14, 16)));
}

static void copies_skip_the_gaps_on_both_sides(void)
{
	float *device = upload(FLOATS(0, 0, 0, 0, 0, 0)), source[] = { 1, 2, 3, 4, 5, 6 };
	float host[6] = { 0 };

	OK(cnuasblasSetMatrix(2, 2, sizeof(float), source, 3, device, 4));
	CHECK(holds(device, FLOATS(1, 2, 0, 0, 4, 5)));
	OK(cnuasblasGetMatrix(2, 2, sizeof(float), device, 4, host, 2));
	CHECK(!memcmp(host, (float[]){ 1, 2, 4, 5, 0, 0 }, sizeof(host)));
	OK(cnuasblasSetVector(3, 2 * sizeof(float), source, 1, device, 1));
	CHECK(holds(device, source, 6));
	OK(cnuasblasGetVector(2, sizeof(float), device + 2, 3, host, 4));
	CHECK(!memcmp(host, (float[]){ 3, 2, 4, 5, 6, 0 }, sizeof(host)));

	OK(cnuasblasSetVector(0, 1, NULL, 1, NULL, 1));
	REFUSES("incx", cnuasblasSetVector(1, 4, source, 0, device, 1));
	REFUSES("elemSize", cnuasblasSetVector(1, 0, source, 1, device, 1));
	REFUSES("y", cnuasblasSetVector(4, 4, source, 1, device, 2));
	REFUSES("x", cnuasblasGetVector(1, 4, source, 1, host, 1));
	REFUSES("b", cnuasblasGetMatrix(1, 1, 4, device, 1, device + 1, 1));
	REFUSES("ldb", cnuasblasGetMatrix(2, 1, 4, device, 2, host, 1));
	REFUSES("a",
		cnuasblasSetMatrix(INT_MAX, INT_MAX, INT_MAX, source, INT_MAX, device, INT_MAX));
}

static void an_operand_on_another_gpu_fails_on_the_stream(void)
{
	float *x = upload(FLOATS(-1)), sum;

	OK(cnuasSetDevice(1));
	CHECK(cnuasblasSasum(handle, 1, x, 1, &sum) == CNUASBLAS_STATUS_EXECUTION_FAILED);
	OK(cnuasSetDevice(0));
	OK(cnuasblasSasum(handle, 1, x, 1, &sum));
	CHECK(sum == 1);
}

int main(void)
{
	setenv("CNUASGPU_IN_PROCESS_COUNT", "2", true);
	OK(cnuasblasCreate(&handle));
	statuses_have_names_and_sentences();
	a_null_handle_is_refused();
	scalars_and_results_on_the_device_keep_the_streams_order();
	rotations_are_made_in_device_memory_too();
	extreme_values_neither_overflow_nor_hang();
	infinities_reach_only_the_elements_that_depend_on_them();
	an_increment_of_zero_repeats_one_element();
	an_operand_must_lie_within_device_memory();
	copies_skip_the_gaps_on_both_sides();
	an_operand_on_another_gpu_fails_on_the_stream();
	OK(cnuasblasDestroy(handle));
	puts("The interface behaves as its header says.");
	return 0;
}
