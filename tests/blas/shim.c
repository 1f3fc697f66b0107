// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * A libblas.so.3 that does no arithmetic of its own, for Netlib's tests.
 *
 * Each routine copies its arrays to the GPU, calls libcnuasblas, and copies
 * them all back. Inputs and gaps make the trip too, so that the tests see any
 * stray write. At exit it prints how many kernels each routine has launched.
 *
 * With SPOIL in the environment, it adds 1 to a result of every call.
 */
#include <cnuasdev.h>
#include <ctype.h>

#include "check.h"

#define CAPACITY 4096	/* floats in one array */
#define MAX_ARRAYS 3
#define MAX_ROUTINES 40

/* Netlib's programs for levels 2 and 3 define it. */
void xerbla_(const char *routine, const int *position, size_t length) __attribute__((weak));

static cnuasblasHandle_t handle;
static bool spoils;

static struct array {
	float *caller, *pinned, *device_end;
	size_t count;
} arrays[MAX_ARRAYS];
static int array_count;
static float *output;

static struct {
	const char *routine;
	unsigned long launches;
} tallies[MAX_ROUTINES];

__attribute__((constructor)) static void start(void)
{
	spoils = getenv("SPOIL");
	OK(cnuasblasCreate(&handle));
	for (struct array *array = arrays; array < arrays + MAX_ARRAYS; array++) {
		OK(cnuasMallocHost((void **)&array->pinned, CAPACITY * sizeof(float)));
		OK(cnuasMalloc((void **)&array->device_end, CAPACITY * sizeof(float)));
		array->device_end += CAPACITY;
	}
}

__attribute__((destructor)) static void print_tallies(void)
{
	for (int i = 0; tallies[i].routine; i++)
		fprintf(stderr, "%s launched %lu\n", tallies[i].routine, tallies[i].launches);
}

static void tally(const char *routine)
{
	static uint64_t before;
	cnuasdev_usage_t usage;
	int i = 0;

	while (tallies[i].routine && tallies[i].routine != routine)
		i++;
	OK(cnuasdev_query_usage(0, &usage));
	tallies[i].routine = routine;
	tallies[i].launches += usage.launches - before;
	before = usage.launches;
}

/*
 * Copies an array to the very end of an allocation, so that an overrun fails.
 * The tests of error exits claim a few floats more than they have. Those are
 * read, but written back only if the GPU has changed them.
 */
static float *in(float *caller, int count)
{
	struct array *array = &arrays[array_count++];

	array->caller = caller;
	array->count = count > 0 ? count : 0;
	CHECK(array->count <= CAPACITY);
	memcpy(array->pinned, caller, array->count * sizeof(float));
	OK(cnuasMemcpyAsync(array->device_end - array->count, array->pinned,
			    array->count * sizeof(float), cnuasMemcpyHostToDevice, NULL));
	return array->device_end - array->count;
}

/* The same, for the array that SPOIL changes. */
static float *out(float *caller, int count)
{
	output = count > 0 ? caller : NULL;
	return in(caller, count);
}

/* The same, for a scalar, which stays in host memory. */
static float *result(float *caller)
{
	return output = caller;
}

/* The position from 1 of `name` among "float *a, int *lda", or 0. */
static int position_of(const char *name, const char *parameters)
{
	size_t length = strlen(name);
	int position = 1;

	for (const char *at = parameters; *at; position += *at++ == ',')
		if (*at == '*' && !strncmp(at + 1, name, length) && !isalnum(at[1 + length]))
			return position;
	return 0;
}

static void finish(const char *routine, const char *parameters, cnuasblasStatus_t status)
{
	for (struct array *array = arrays; array < arrays + array_count; array++)
		OK(cnuasMemcpyAsync(array->pinned, array->device_end - array->count,
				    array->count * sizeof(float), cnuasMemcpyDeviceToHost, NULL));
	OK(cnuasStreamSynchronize(NULL));
	for (struct array *array = arrays; array < arrays + array_count; array++)
		if (memcmp(array->caller, array->pinned, array->count * sizeof(float)))
			memcpy(array->caller, array->pinned, array->count * sizeof(float));
	if (spoils && output && status == CNUASBLAS_STATUS_SUCCESS)
		*output += 1;
	array_count = 0;
	output = NULL;
	tally(routine);

	if (status == CNUASBLAS_STATUS_INVALID_VALUE && xerbla_) {
		int position = position_of(cnuasblasGetRefusedArgument(), parameters);
		char name[8] = "       ";

		for (int i = 0; routine[i]; i++)
			name[i] = toupper(routine[i]);
		xerbla_(name, &position, strlen(name));
	} else {
		OK(status);
	}
}

/* The index of a Fortran option's letter is its constant. A bad letter gives a bad constant. */
static int option(const char *letters, const char *letter)
{
	return strcspn(letters, (char[]){ toupper(*letter), 0 });
}

#define OP(trans) option("NTC", trans)
#define UPLO option("LU", uplo)
#define DIAG option("NU", diag)
#define SIDE option("LR", side)

/* These give an array's arguments for libcnuasblas. `way` is in or out. */
#define VECTOR(way, x, n) way(x, (n) > 0 ? ((n) - 1) * abs(*inc##x) + 1 : 0), *inc##x
#define MATRIX(way, a, columns) way(a, *ld##a * (columns)), *ld##a
#define PACKED(way) way(ap, *n * (*n + 1) / 2)

#define IF_PLAIN(trans, plain, transposed) (OP(trans) == CNUASBLAS_OP_N ? *plain : *transposed)
#define ORDER_OF_A (SIDE == CNUASBLAS_SIDE_LEFT ? *m : *n)

/* Defines the Fortran subroutine S<name>, which calls cnuasblasS<name> with the other arguments. */
#define SUBROUTINE(name, parameters, ...)                                              \
	void s##name##_ parameters                                                     \
	{                                                                              \
		finish("s" #name, #parameters, cnuasblasS##name(handle, __VA_ARGS__)); \
	}

#define FUNCTION(name, parameters, ...)                                        \
	float s##name##_ parameters                                            \
	{                                                                      \
		float value;                                                   \
		finish("s" #name, #parameters,                                 \
		       cnuasblasS##name(handle, __VA_ARGS__, result(&value))); \
		return value;                                                  \
	}

int isamax_(int *n, float *x, int *incx)
{
	int position;

	finish("isamax", "", cnuasblasIsamax(handle, *n, VECTOR(in, x, *n), &position));
	return position + spoils;
}

double dsdot_(int *n, float *x, int *incx, float *y, int *incy)
{
	double value;

	finish("dsdot", "", cnuasblasDsdot(handle, *n, VECTOR(in, x, *n), VECTOR(in, y, *n), &value));
	return value + spoils;
}

SUBROUTINE(rotg, (float *a, float *b, float *c, float *s),
	   result(a), b, c, s)
SUBROUTINE(rotmg, (float *d1, float *d2, float *x1, float *y1, float *param),
	   result(d1), d2, x1, y1, param)
SUBROUTINE(rot, (int *n, float *x, int *incx, float *y, int *incy, float *c, float *s),
	   *n, VECTOR(in, x, *n), VECTOR(out, y, *n), c, s)
SUBROUTINE(rotm, (int *n, float *x, int *incx, float *y, int *incy, float *param),
	   *n, VECTOR(in, x, *n), VECTOR(out, y, *n), param)
SUBROUTINE(swap, (int *n, float *x, int *incx, float *y, int *incy),
	   *n, VECTOR(in, x, *n), VECTOR(out, y, *n))
SUBROUTINE(scal, (int *n, float *alpha, float *x, int *incx),
	   *n, alpha, VECTOR(out, x, *n))
SUBROUTINE(copy, (int *n, float *x, int *incx, float *y, int *incy),
	   *n, VECTOR(in, x, *n), VECTOR(out, y, *n))
SUBROUTINE(axpy, (int *n, float *alpha, float *x, int *incx, float *y, int *incy),
	   *n, alpha, VECTOR(in, x, *n), VECTOR(out, y, *n))
FUNCTION(dot, (int *n, float *x, int *incx, float *y, int *incy),
	 *n, VECTOR(in, x, *n), VECTOR(in, y, *n))
FUNCTION(dsdot, (int *n, float *sb, float *x, int *incx, float *y, int *incy),
	 *n, sb, VECTOR(in, x, *n), VECTOR(in, y, *n))
FUNCTION(nrm2, (int *n, float *x, int *incx),
	 *n, VECTOR(in, x, *n))
FUNCTION(asum, (int *n, float *x, int *incx),
	 *n, VECTOR(in, x, *n))

SUBROUTINE(gemv, (char *trans, int *m, int *n, float *alpha, float *a, int *lda, float *x,
	    int *incx, float *beta, float *y, int *incy),
	   OP(trans), *m, *n, alpha, MATRIX(in, a, *n), VECTOR(in, x, IF_PLAIN(trans, n, m)), beta,
	   VECTOR(out, y, IF_PLAIN(trans, m, n)))
SUBROUTINE(gbmv, (char *trans, int *m, int *n, int *kl, int *ku, float *alpha, float *a, int *lda,
	    float *x, int *incx, float *beta, float *y, int *incy),
	   OP(trans), *m, *n, *kl, *ku, alpha, MATRIX(in, a, *n),
	   VECTOR(in, x, IF_PLAIN(trans, n, m)), beta, VECTOR(out, y, IF_PLAIN(trans, m, n)))
SUBROUTINE(symv, (char *uplo, int *n, float *alpha, float *a, int *lda, float *x, int *incx,
	    float *beta, float *y, int *incy),
	   UPLO, *n, alpha, MATRIX(in, a, *n), VECTOR(in, x, *n), beta, VECTOR(out, y, *n))
SUBROUTINE(sbmv, (char *uplo, int *n, int *k, float *alpha, float *a, int *lda, float *x, int *incx,
	    float *beta, float *y, int *incy),
	   UPLO, *n, *k, alpha, MATRIX(in, a, *n), VECTOR(in, x, *n), beta, VECTOR(out, y, *n))
SUBROUTINE(spmv, (char *uplo, int *n, float *alpha, float *ap, float *x, int *incx, float *beta,
	    float *y, int *incy),
	   UPLO, *n, alpha, PACKED(in), VECTOR(in, x, *n), beta, VECTOR(out, y, *n))
SUBROUTINE(trmv, (char *uplo, char *trans, char *diag, int *n, float *a, int *lda, float *x,
	    int *incx),
	   UPLO, OP(trans), DIAG, *n, MATRIX(in, a, *n), VECTOR(out, x, *n))
SUBROUTINE(tbmv, (char *uplo, char *trans, char *diag, int *n, int *k, float *a, int *lda, float *x,
	    int *incx),
	   UPLO, OP(trans), DIAG, *n, *k, MATRIX(in, a, *n), VECTOR(out, x, *n))
SUBROUTINE(tpmv, (char *uplo, char *trans, char *diag, int *n, float *ap, float *x, int *incx),
	   UPLO, OP(trans), DIAG, *n, PACKED(in), VECTOR(out, x, *n))
SUBROUTINE(trsv, (char *uplo, char *trans, char *diag, int *n, float *a, int *lda, float *x,
	    int *incx),
	   UPLO, OP(trans), DIAG, *n, MATRIX(in, a, *n), VECTOR(out, x, *n))
SUBROUTINE(tbsv, (char *uplo, char *trans, char *diag, int *n, int *k, float *a, int *lda, float *x,
	    int *incx),
	   UPLO, OP(trans), DIAG, *n, *k, MATRIX(in, a, *n), VECTOR(out, x, *n))
SUBROUTINE(tpsv, (char *uplo, char *trans, char *diag, int *n, float *ap, float *x, int *incx),
	   UPLO, OP(trans), DIAG, *n, PACKED(in), VECTOR(out, x, *n))
SUBROUTINE(ger, (int *m, int *n, float *alpha, float *x, int *incx, float *y, int *incy, float *a,
	    int *lda),
	   *m, *n, alpha, VECTOR(in, x, *m), VECTOR(in, y, *n), MATRIX(out, a, *n))
SUBROUTINE(syr, (char *uplo, int *n, float *alpha, float *x, int *incx, float *a, int *lda),
	   UPLO, *n, alpha, VECTOR(in, x, *n), MATRIX(out, a, *n))
SUBROUTINE(spr, (char *uplo, int *n, float *alpha, float *x, int *incx, float *ap),
	   UPLO, *n, alpha, VECTOR(in, x, *n), PACKED(out))
SUBROUTINE(syr2, (char *uplo, int *n, float *alpha, float *x, int *incx, float *y, int *incy,
	    float *a, int *lda),
	   UPLO, *n, alpha, VECTOR(in, x, *n), VECTOR(in, y, *n), MATRIX(out, a, *n))
SUBROUTINE(spr2, (char *uplo, int *n, float *alpha, float *x, int *incx, float *y, int *incy,
	    float *ap),
	   UPLO, *n, alpha, VECTOR(in, x, *n), VECTOR(in, y, *n), PACKED(out))

SUBROUTINE(gemm, (char *transa, char *transb, int *m, int *n, int *k, float *alpha, float *a,
	    int *lda, float *b, int *ldb, float *beta, float *c, int *ldc),
	   OP(transa), OP(transb), *m, *n, *k, alpha, MATRIX(in, a, IF_PLAIN(transa, k, m)),
	   MATRIX(in, b, IF_PLAIN(transb, n, k)), beta, MATRIX(out, c, *n))
SUBROUTINE(gemmtr, (char *uplo, char *transa, char *transb, int *n, int *k, float *alpha, float *a,
	    int *lda, float *b, int *ldb, float *beta, float *c, int *ldc),
	   UPLO, OP(transa), OP(transb), *n, *k, alpha, MATRIX(in, a, IF_PLAIN(transa, k, n)),
	   MATRIX(in, b, IF_PLAIN(transb, n, k)), beta, MATRIX(out, c, *n))
SUBROUTINE(symm, (char *side, char *uplo, int *m, int *n, float *alpha, float *a, int *lda,
	    float *b, int *ldb, float *beta, float *c, int *ldc),
	   SIDE, UPLO, *m, *n, alpha, MATRIX(in, a, ORDER_OF_A), MATRIX(in, b, *n), beta,
	   MATRIX(out, c, *n))
SUBROUTINE(syrk, (char *uplo, char *trans, int *n, int *k, float *alpha, float *a, int *lda,
	    float *beta, float *c, int *ldc),
	   UPLO, OP(trans), *n, *k, alpha, MATRIX(in, a, IF_PLAIN(trans, k, n)), beta,
	   MATRIX(out, c, *n))
SUBROUTINE(syr2k, (char *uplo, char *trans, int *n, int *k, float *alpha, float *a, int *lda,
	    float *b, int *ldb, float *beta, float *c, int *ldc),
	   UPLO, OP(trans), *n, *k, alpha, MATRIX(in, a, IF_PLAIN(trans, k, n)),
	   MATRIX(in, b, IF_PLAIN(trans, k, n)), beta, MATRIX(out, c, *n))
SUBROUTINE(trsm, (char *side, char *uplo, char *trans, char *diag, int *m, int *n, float *alpha,
	    float *a, int *lda, float *b, int *ldb),
	   SIDE, UPLO, OP(trans), DIAG, *m, *n, alpha, MATRIX(in, a, ORDER_OF_A),
	   MATRIX(out, b, *n))

/* libcnuasblas is given B twice, as its input and its output. */
static cnuasblasStatus_t trmm_in_place(cnuasblasSideMode_t side, cnuasblasFillMode_t uplo,
				       cnuasblasOperation_t trans, cnuasblasDiagType_t diag, int m,
				       int n, float *alpha, float *a, int lda, float *b, int ldb)
{
	return cnuasblasStrmm(handle, side, uplo, trans, diag, m, n, alpha, a, lda, b, ldb, b, ldb);
}

#define cnuasblasStrmm(handle, ...) trmm_in_place(__VA_ARGS__)
SUBROUTINE(trmm, (char *side, char *uplo, char *trans, char *diag, int *m, int *n, float *alpha,
	    float *a, int *lda, float *b, int *ldb),
	   SIDE, UPLO, OP(trans), DIAG, *m, *n, alpha, MATRIX(in, a, ORDER_OF_A),
	   MATRIX(out, b, *n))
