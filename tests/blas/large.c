// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * large [SEED]
 *
 * Compares each routine with a plain reference, at sizes that cross the
 * library's blocks and the kernels' tiles and steps. Netlib's sizes end at 9.
 *
 * Elements are small integers, so every sum is exact in any order, and results
 * must be equal. Whatever a routine may not read holds a NaN.
 */
#include <limits.h>
#include <math.h>
#include <sys/param.h>

#include "check.h"

#define TRIALS 200
#define ALL (INT_MAX / 2)	/* more diagonals than any matrix has */
#define PICK(...) ((int[]){ __VA_ARGS__ })[below(sizeof((int[]){ __VA_ARGS__ }) / sizeof(int))]

enum storage { FULL, BAND, PACKED, VECTOR };
enum kind { GENERAL, SYMMETRIC, TRIANGULAR };

struct operand {
	enum storage storage;
	int rows, columns, kl, ku;
	int ld;			/* or a vector's increment */
	bool symmetric, unit;
	size_t count;
	float *host, *device;	/* the host's copy is changed by the reference */
};

static cnuasblasHandle_t handle;
static long seed;
static struct operand operands[3];
static int operand_count;

/* The options of this trial. The scalars are passed by `alpha_at` and `beta_at`. */
static int transa, transb, uplo, diag, side, m, n, k;
static float alpha, beta, *alpha_at, *beta_at;

static int below(int limit)
{
	return lrand48() % limit;
}

/* Where an element is stored, or NULL if it is not. */
static float *element(const struct operand *a, int i, int j)
{
	if (i - j > a->kl || j - i > a->ku || (a->unit && i == j))
		return NULL;
	switch (a->storage) {
	case FULL:
		return a->host + i + j * a->ld;
	case BAND:
		return a->host + a->ku + i - j + j * a->ld;
	case PACKED:
		return a->host + i + (a->ku ? j * (j + 1) : j * (2 * a->rows - j - 1)) / 2;
	default:
		return a->host + (a->ld < 0 ? i + 1 - a->rows : i) * a->ld;
	}
}

static float value(const struct operand *a, bool transposed, int i, int j)
{
	float *stored = transposed ? element(a, j, i) : element(a, i, j);

	if (!stored && a->symmetric)
		stored = transposed ? element(a, i, j) : element(a, j, i);
	return stored ? *stored : a->unit && i == j;
}

#define FOR_EACH_STORED(a, at)                                                            \
	for (int j = 0; j < (a)->columns; j++)                                            \
		for (int i = MAX(j - (a)->ku, 0); i < (a)->rows && i - j <= (a)->kl; i++) \
			for (float *at = element(a, i, j); at; at = NULL)

/* `is_read` says whether the routine may read the operand at all. */
static struct operand *add(struct operand a, bool is_read)
{
	if (a.storage != VECTOR)
		a.ld = (a.storage == BAND ? a.kl + a.ku + 1 : a.rows) + below(3);
	if (a.storage == VECTOR)
		a.count = (a.rows - 1) * abs(a.ld) + 1;
	else if (a.storage == PACKED)
		a.count = a.rows * (a.rows + 1) / 2;
	else
		a.count = a.columns * a.ld;
	a.host = malloc(a.count * sizeof(float));
	for (size_t i = 0; i < a.count; i++)
		a.host[i] = NAN;
	if (is_read)
		FOR_EACH_STORED(&a, at)
			*at = i == j ? PICK(-2, -1, 1, 2) : below(7) - 3;
	a.device = upload(a.host, a.count);
	operands[operand_count] = a;
	return &operands[operand_count++];
}

static struct operand *vector(int length, bool is_read)
{
	struct operand x = { VECTOR, length, 1, ALL, ALL, .ld = PICK(1, 1, -1, 2, -3) };

	return add(x, is_read);
}

/* A matrix whose op() has these rows and columns. */
static struct operand *general(bool transposed, int rows, int columns, bool is_read)
{
	return add((struct operand){ FULL, transposed ? columns : rows, transposed ? rows : columns,
				     .kl = ALL, .ku = ALL }, is_read);
}

/* The triangle `uplo`. In band storage it has k diagonals beside the main one. */
static struct operand *triangle(enum storage storage, enum kind kind, int order, bool is_read)
{
	int width = storage == BAND ? k : ALL;

	return add((struct operand){ storage, order, order, uplo ? 0 : width, uplo ? width : 0,
				     .symmetric = kind == SYMMETRIC,
				     .unit = kind == TRIANGULAR && diag }, is_read);
}

/* The reference: C = scale op(A) op(B) + keep C, in the host's copy. C may be A or B. */
static void product(float scale, struct operand *a, bool ta, struct operand *b, bool tb, float keep,
		    struct operand *c)
{
	float *result = memcpy(malloc(c->count * sizeof(float)), c->host, c->count * sizeof(float));
	int depth = scale == 0 ? 0 : ta ? a->rows : a->columns;

	FOR_EACH_STORED(c, at) {
		float sum = 0;

		for (int l = 0; l < depth; l++)
			sum += value(a, ta, i, l) * value(b, tb, l, j);
		result[at - c->host] = scale * sum + (keep == 0 ? 0 : keep * *at);
		CHECK(!isnan(result[at - c->host]));
	}
	free(c->host);
	c->host = result;
}

/* The same, with A on the trial's side of B. */
static void sided_product(float scale, struct operand *a, bool ta, struct operand *b, float keep,
			  struct operand *c)
{
	if (side == CNUASBLAS_SIDE_RIGHT)
		product(scale, b, false, a, ta, keep, c);
	else
		product(scale, a, ta, b, false, keep, c);
}

/* Makes the device's B the product of op(A) and the host's B, which is then the solution. */
static void pose(struct operand *a, struct operand *b)
{
	struct operand posed = *b;

	posed.host = memcpy(malloc(b->count * sizeof(float)), b->host, b->count * sizeof(float));
	sided_product(1, a, transa, b, 0, &posed);
	OK(cnuasMemcpy(b->device, posed.host, b->count * sizeof(float), cnuasMemcpyHostToDevice));
	free(posed.host);
}

/* Compares every operand with the host's copy, gaps and inputs included, and frees it. */
static void compare(const char *routine)
{
	while (operand_count) {
		struct operand *a = &operands[--operand_count];
		float *got = malloc(a->count * sizeof(float));

		OK(cnuasMemcpy(got, a->device, a->count * sizeof(float), cnuasMemcpyDeviceToHost));
		for (size_t i = 0; i < a->count; i++)
			if (got[i] != a->host[i] && !(isnan(got[i]) && isnan(a->host[i])))
				FAIL("seed %ld, %s: float %zu of operand %d is %g, not %g", seed,
				     routine, i, operand_count, got[i], a->host[i]);
		OK(cnuasFree(a->device));
		free(a->host);
		free(got);
	}
}

#define ARRAY(a) (a)->device, (a)->ld
#define RUN(routine, ...)                                    \
	do {                                                 \
		OK(cnuasblas##routine(handle, __VA_ARGS__)); \
		compare(#routine);                           \
	} while (0)

static void general_times_vector(bool banded)
{
	struct operand band = { BAND, m, n, k, .ku = PICK(0, 1, 70, 300) };
	struct operand *a = banded ? add(band, alpha) : general(false, m, n, alpha);
	struct operand *x = vector(transa ? m : n, alpha), *y = vector(transa ? n : m, beta);

	product(alpha, a, transa, x, false, beta, y);
	if (banded)
		RUN(Sgbmv, transa, m, n, a->kl, a->ku, alpha_at, ARRAY(a), ARRAY(x), beta_at,
		    ARRAY(y));
	else
		RUN(Sgemv, transa, m, n, alpha_at, ARRAY(a), ARRAY(x), beta_at, ARRAY(y));
}

static void symmetric_times_vector(enum storage storage)
{
	struct operand *a = triangle(storage, SYMMETRIC, n, alpha);
	struct operand *x = vector(n, alpha), *y = vector(n, beta);

	product(alpha, a, false, x, false, beta, y);
	if (storage == FULL)
		RUN(Ssymv, uplo, n, alpha_at, ARRAY(a), ARRAY(x), beta_at, ARRAY(y));
	else if (storage == BAND)
		RUN(Ssbmv, uplo, n, k, alpha_at, ARRAY(a), ARRAY(x), beta_at, ARRAY(y));
	else
		RUN(Sspmv, uplo, n, alpha_at, a->device, ARRAY(x), beta_at, ARRAY(y));
}

static void triangular_times_vector(enum storage storage)
{
	struct operand *a = triangle(storage, TRIANGULAR, n, true), *x = vector(n, true);

	product(1, a, transa, x, false, 0, x);
	if (storage == FULL)
		RUN(Strmv, uplo, transa, diag, n, ARRAY(a), ARRAY(x));
	else if (storage == BAND)
		RUN(Stbmv, uplo, transa, diag, n, k, ARRAY(a), ARRAY(x));
	else
		RUN(Stpmv, uplo, transa, diag, n, a->device, ARRAY(x));
}

static void solve_for_vector(enum storage storage)
{
	struct operand *a = triangle(storage, TRIANGULAR, n, true), *x = vector(n, true);

	side = CNUASBLAS_SIDE_LEFT;
	pose(a, x);
	if (storage == FULL)
		RUN(Strsv, uplo, transa, diag, n, ARRAY(a), ARRAY(x));
	else if (storage == BAND)
		RUN(Stbsv, uplo, transa, diag, n, k, ARRAY(a), ARRAY(x));
	else
		RUN(Stpsv, uplo, transa, diag, n, a->device, ARRAY(x));
}

static void update_general(void)
{
	struct operand *x = vector(m, alpha), *y = vector(n, alpha);
	struct operand *a = general(false, m, n, true);

	product(alpha, x, false, y, true, 1, a);
	RUN(Sger, m, n, alpha_at, ARRAY(x), ARRAY(y), ARRAY(a));
}

static void update_symmetric(bool packed, bool twice)
{
	struct operand *a = triangle(packed ? PACKED : FULL, SYMMETRIC, n, true);
	struct operand *x = vector(n, alpha), *y = twice ? vector(n, alpha) : x;

	product(alpha, x, false, y, true, 1, a);
	product(twice ? alpha : 0, y, false, x, true, 1, a);
	if (packed && twice)
		RUN(Sspr2, uplo, n, alpha_at, ARRAY(x), ARRAY(y), a->device);
	else if (packed)
		RUN(Sspr, uplo, n, alpha_at, ARRAY(x), a->device);
	else if (twice)
		RUN(Ssyr2, uplo, n, alpha_at, ARRAY(x), ARRAY(y), ARRAY(a));
	else
		RUN(Ssyr, uplo, n, alpha_at, ARRAY(x), ARRAY(a));
}

static void level_2(void)
{
	general_times_vector(below(2));
	symmetric_times_vector(below(3));
	triangular_times_vector(below(3));
	update_general();
	update_symmetric(below(2), below(2));
	solve_for_vector(below(3));
}

static void general_product(bool one_triangle)
{
	struct operand *a = general(transa, one_triangle ? n : m, k, alpha);
	struct operand *b = general(transb, k, n, alpha);
	struct operand *c = one_triangle ? triangle(FULL, GENERAL, n, beta) : general(false, m,
										      n, beta);

	product(alpha, a, transa, b, transb, beta, c);
	if (one_triangle)
		RUN(Sgemmtr, uplo, transa, transb, n, k, alpha_at, ARRAY(a), ARRAY(b), beta_at,
		    ARRAY(c));
	else
		RUN(Sgemm, transa, transb, m, n, k, alpha_at, ARRAY(a), ARRAY(b), beta_at,
		    ARRAY(c));
}

static void symmetric_product(void)
{
	struct operand *a = triangle(FULL, SYMMETRIC, side ? n : m, alpha);
	struct operand *b = general(false, m, n, alpha), *c = general(false, m, n, beta);

	sided_product(alpha, a, false, b, beta, c);
	RUN(Ssymm, side, uplo, m, n, alpha_at, ARRAY(a), ARRAY(b), beta_at, ARRAY(c));
}

static void update_of_rank_k(bool twice)
{
	struct operand *a = general(transa, n, k, alpha);
	struct operand *b = twice ? general(transa, n, k, alpha) : a;
	struct operand *c = triangle(FULL, SYMMETRIC, n, beta);

	product(alpha, a, transa, b, !transa, beta, c);
	product(twice ? alpha : 0, b, transa, a, !transa, 1, c);
	if (twice)
		RUN(Ssyr2k, uplo, transa, n, k, alpha_at, ARRAY(a), ARRAY(b), beta_at, ARRAY(c));
	else
		RUN(Ssyrk, uplo, transa, n, k, alpha_at, ARRAY(a), beta_at, ARRAY(c));
}

static void triangular_product(bool in_place)
{
	struct operand *a = triangle(FULL, TRIANGULAR, side ? n : m, alpha);
	struct operand *b = general(false, m, n, alpha);
	struct operand *c = in_place ? b : general(false, m, n, false);

	sided_product(alpha, a, transa, b, 0, c);
	RUN(Strmm, side, uplo, transa, diag, m, n, alpha_at, ARRAY(a), ARRAY(b), ARRAY(c));
}

static void solve_for_matrix(void)
{
	struct operand *a = triangle(FULL, TRIANGULAR, side ? n : m, alpha);
	struct operand *b = general(false, m, n, alpha);

	if (alpha != 0)
		pose(a, b);
	product(0, a, false, b, false, alpha, b);
	RUN(Strsm, side, uplo, transa, diag, m, n, alpha_at, ARRAY(a), ARRAY(b));
}

static void level_3(void)
{
	general_product(below(2));
	symmetric_product();
	update_of_rank_k(below(2));
	triangular_product(below(2));
	solve_for_matrix();
}

static void reductions(void)
{
	struct operand *x = vector(n, true), *y = vector(n, true);
	int largest = below(n), again = largest + below(n - largest), position;
	double dot = 0, squares = 0, magnitudes = 0, wide;
	float result;

	*element(x, again, 0) = 5;
	*element(x, largest, 0) = -5;
	OK(cnuasMemcpy(x->device, x->host, x->count * sizeof(float), cnuasMemcpyHostToDevice));
	FOR_EACH_STORED(x, at) {
		dot += *at * *element(y, i, 0);
		squares += *at * *at;
		magnitudes += fabsf(*at);
	}
	OK(cnuasblasSdot(handle, n, ARRAY(x), ARRAY(y), &result));
	CHECK(result == dot);
	OK(cnuasblasSdsdot(handle, n, alpha_at, ARRAY(x), ARRAY(y), &result));
	CHECK(result == dot + alpha);
	OK(cnuasblasDsdot(handle, n, ARRAY(x), ARRAY(y), &wide));
	CHECK(wide == dot);
	OK(cnuasblasSnrm2(handle, n, ARRAY(x), &result));
	CHECK(result == (float)sqrt(squares));
	OK(cnuasblasSasum(handle, n, ARRAY(x), &result));
	CHECK(result == (x->ld > 0 ? magnitudes : 0));
	RUN(Isamax, n, ARRAY(x), &position);
	CHECK(position == (x->ld > 0 ? largest + 1 : 0));
}

/* Runs a routine on two vectors. Its reference gives the new elements from the old, `u` and `v`. */
#define RUN_ON_PAIR(new_u, new_v, routine, ...)                            \
	do {                                                               \
		struct operand *x = vector(n, true), *y = vector(n, true); \
		FOR_EACH_STORED(x, at) {                                   \
			float u = *at, v = *element(y, i, 0);              \
			*at = new_u;                                       \
			*element(y, i, 0) = new_v;                         \
			(void)v;                                           \
		}                                                          \
		RUN(routine, n, __VA_ARGS__);                              \
	} while (0)

static void level_1(void)
{
	const float param[] = { -1, 2, 3, 4, 5 };

	reductions();
	RUN_ON_PAIR(v, u, Sswap, ARRAY(x), ARRAY(y));
	RUN_ON_PAIR(u, u, Scopy, ARRAY(x), ARRAY(y));
	RUN_ON_PAIR(x->ld > 0 ? alpha * u : u, v, Sscal, alpha_at, ARRAY(x));
	RUN_ON_PAIR(u, alpha * u + v, Saxpy, alpha_at, ARRAY(x), ARRAY(y));
	RUN_ON_PAIR(alpha * u + beta * v, alpha * v - beta * u, Srot, ARRAY(x), ARRAY(y),
		    alpha_at, beta_at);
	RUN_ON_PAIR(2 * u + 4 * v, 3 * u + 5 * v, Srotm, ARRAY(x), ARRAY(y), param);
}

static int size(void)
{
	return below(2) ? PICK(1, 31, 32, 33, 63, 64, 65, 129) : 1 + below(140);
}

static void trial(void)
{
	srand48(seed);
	transa = below(3), transb = below(3), uplo = below(2), diag = below(2), side = below(2);
	m = size(), n = size(), k = size();
	alpha = PICK(0, 2, 2, 1, 1, -4, -4) / 2.0f;
	beta = PICK(0, 2, 1, -4) / 2.0f;

	float *scalars = upload((float[]){ alpha, beta }, 2);

	alpha_at = below(4) ? &alpha : scalars;
	beta_at = below(4) ? &beta : scalars + 1;
	/* One trial in ten is long or wide enough for several steps of a kernel. */
	bool is_huge = seed / 4 % 10 == 0;

	if (seed % 4 == 0) {
		n = is_huge ? 600000 + n : below(5000) + 1;
		level_1();
	} else if (seed % 4 == 1) {
		if (is_huge)
			m += 1152, n += 1152, k = PICK(2, 600);
		level_2();
	} else if (seed % 4 == 2) {
		k = PICK(0, 1, 5, 64, 200);
		level_2();
	} else {
		if (is_huge)
			m += 1152, k += 384, n = 1 + n % 8;
		level_3();
	}
	OK(cnuasFree(scalars));
}

int main(int argc, char **argv)
{
	long first = argc > 1 ? atol(argv[1]) : 0, count = argc > 1 ? 1 : TRIALS;

	OK(cnuasblasCreate(&handle));
	for (seed = first; seed < first + count; seed++)
		trial();
	printf("%ld trials agree with the reference.\n", count);
	return 0;
}
