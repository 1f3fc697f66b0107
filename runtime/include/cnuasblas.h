/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * libcnuasblas: real single-precision BLAS on CnuasGPU. A routine computes what
 * its namesake in Netlib's reference does, and has the arguments of cuBLAS's.
 *
 * Matrices are column-major. Vectors and matrices are in the memory of the
 * stream's GPU, and each must lie within one allocation. One that a routine
 * does not need, such as `a` when alpha is 0, may be NULL. If beta is 0, the
 * output is not read. An output may not overlap another operand.
 *
 * Each scalar that is passed by pointer, and each result, may be in host memory
 * or in device memory. There is no pointer mode to set.
 *
 * A routine puts its work on the handle's stream, and returns. It waits for the
 * stream only if it has a result, or a scalar in device memory.
 */
#ifndef CNUASBLAS_H
#define CNUASBLAS_H

#include <cnuasrt.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Statuses. They have cuBLAS's numbers. */

typedef enum {
	CNUASBLAS_STATUS_SUCCESS = 0,
	CNUASBLAS_STATUS_NOT_INITIALIZED = 1,	/* the handle is NULL, or no GPU could be opened */
	CNUASBLAS_STATUS_ALLOC_FAILED = 3,
	CNUASBLAS_STATUS_INVALID_VALUE = 7,	/* see cnuasblasGetRefusedArgument() */
	CNUASBLAS_STATUS_EXECUTION_FAILED = 13,	/* work on the stream failed, or the GPU was lost */
} cnuasblasStatus_t;

/* The name of any status's constant, and a sentence about it. Neither is NULL, or ever freed. */
const char *cnuasblasGetStatusName(cnuasblasStatus_t status);
const char *cnuasblasGetStatusString(cnuasblasStatus_t status);

/*
 * The argument for which this thread last got CNUASBLAS_STATUS_INVALID_VALUE,
 * by its name in this header, such as "lda". It is "" before the first refusal,
 * and is never freed. "stream" means that the handle's stream was destroyed.
 */
const char *cnuasblasGetRefusedArgument(void);

/* Handles. Threads may share one. */

typedef struct cnuasblasContext *cnuasblasHandle_t;

/* Opens the current device. If that fails, cnuasGetLastError() says why. */
cnuasblasStatus_t cnuasblasCreate(cnuasblasHandle_t *handle);
/* The handle may not be used afterwards. Work that is on its stream goes on. */
cnuasblasStatus_t cnuasblasDestroy(cnuasblasHandle_t handle);

/* A new handle has NULL: the default stream of the device that is current at each call. */
cnuasblasStatus_t cnuasblasSetStream(cnuasblasHandle_t handle, cnuasStream_t stream);
cnuasblasStatus_t cnuasblasGetStream(cnuasblasHandle_t handle, cnuasStream_t *stream);

/*
 * Copies from x to y, or from a to b. Set copies to device memory, and Get from
 * it. They use the default stream, and return when they are done. Increments
 * are positive. Gaps on either side cost one copy for each element of a vector,
 * or each column of a matrix.
 */

cnuasblasStatus_t cnuasblasSetVector(int n, int elemSize, const void *x, int incx, void *y,
				     int incy);
cnuasblasStatus_t cnuasblasGetVector(int n, int elemSize, const void *x, int incx, void *y,
				     int incy);
cnuasblasStatus_t cnuasblasSetMatrix(int rows, int cols, int elemSize, const void *a, int lda,
				     void *b, int ldb);
cnuasblasStatus_t cnuasblasGetMatrix(int rows, int cols, int elemSize, const void *a, int lda,
				     void *b, int ldb);

/* Options */

typedef enum {
	CNUASBLAS_OP_N = 0,		/* op(A) is A */
	CNUASBLAS_OP_T = 1,		/* op(A) is A', the transpose */
	CNUASBLAS_OP_C = 2,		/* the same, since A is real */
} cnuasblasOperation_t;

/* Which triangle is stored. The other one is neither read nor written. */
typedef enum {
	CNUASBLAS_FILL_MODE_LOWER = 0,
	CNUASBLAS_FILL_MODE_UPPER = 1,
} cnuasblasFillMode_t;

typedef enum {
	CNUASBLAS_DIAG_NON_UNIT = 0,
	CNUASBLAS_DIAG_UNIT = 1,	/* the diagonal counts as ones, and is not read */
} cnuasblasDiagType_t;

typedef enum {
	CNUASBLAS_SIDE_LEFT = 0,
	CNUASBLAS_SIDE_RIGHT = 1,
} cnuasblasSideMode_t;

/*
 * Level 1. An n below 1 is an empty vector. With a negative increment, the
 * pointer is to the last element, and the others follow it in reverse order.
 * Sums are made in double precision, so Snrm2 overflows only if its result does.
 */

/* These two make a rotation for Srot and Srotm. They compute on the CPU. `param` has 5 floats. */
cnuasblasStatus_t cnuasblasSrotg(cnuasblasHandle_t handle, float *a, float *b, float *c, float *s);
cnuasblasStatus_t cnuasblasSrotmg(cnuasblasHandle_t handle, float *d1, float *d2, float *x1,
				  const float *y1, float *param);

/* (x, y) = (c x + s y, c y - s x), or the rotation that `param` describes */
cnuasblasStatus_t cnuasblasSrot(cnuasblasHandle_t handle, int n, float *x, int incx, float *y,
				int incy, const float *c, const float *s);
cnuasblasStatus_t cnuasblasSrotm(cnuasblasHandle_t handle, int n, float *x, int incx, float *y,
				 int incy, const float *param);

/* (x, y) = (y, x) */
cnuasblasStatus_t cnuasblasSswap(cnuasblasHandle_t handle, int n, float *x, int incx, float *y,
				 int incy);
/* x = alpha x. It does nothing if incx is below 1. */
cnuasblasStatus_t cnuasblasSscal(cnuasblasHandle_t handle, int n, const float *alpha, float *x,
				 int incx);
/* y = x */
cnuasblasStatus_t cnuasblasScopy(cnuasblasHandle_t handle, int n, const float *x, int incx,
				 float *y, int incy);
/* y = alpha x + y */
cnuasblasStatus_t cnuasblasSaxpy(cnuasblasHandle_t handle, int n, const float *alpha,
				 const float *x, int incx, float *y, int incy);

/* The dot product. Sdsdot adds sb before it rounds, and Dsdot does not round. */
cnuasblasStatus_t cnuasblasSdot(cnuasblasHandle_t handle, int n, const float *x, int incx,
				const float *y, int incy, float *result);
cnuasblasStatus_t cnuasblasSdsdot(cnuasblasHandle_t handle, int n, const float *sb, const float *x,
				  int incx, const float *y, int incy, float *result);
cnuasblasStatus_t cnuasblasDsdot(cnuasblasHandle_t handle, int n, const float *x, int incx,
				 const float *y, int incy, double *result);

/* The Euclidean norm */
cnuasblasStatus_t cnuasblasSnrm2(cnuasblasHandle_t handle, int n, const float *x, int incx,
				 float *result);
/* The sum of the magnitudes, or 0 if incx is below 1 */
cnuasblasStatus_t cnuasblasSasum(cnuasblasHandle_t handle, int n, const float *x, int incx,
				 float *result);
/* The position, from 1, of the first largest magnitude, or 0 if n or incx is below 1 */
cnuasblasStatus_t cnuasblasIsamax(cnuasblasHandle_t handle, int n, const float *x, int incx,
				  int *result);

/*
 * Level 2. An increment may be negative, but not 0. In a name, ge is a general
 * matrix, sy a symmetric one and tr a triangular one. gb, sb and tb are the same
 * in band storage, and sp and tp in packed storage.
 */

/* y = alpha op(A) x + beta y, where A is m by n */
cnuasblasStatus_t cnuasblasSgemv(cnuasblasHandle_t handle, cnuasblasOperation_t trans, int m, int n,
				 const float *alpha, const float *a, int lda, const float *x,
				 int incx, const float *beta, float *y, int incy);
cnuasblasStatus_t cnuasblasSgbmv(cnuasblasHandle_t handle, cnuasblasOperation_t trans, int m, int n,
				 int kl, int ku, const float *alpha, const float *a, int lda,
				 const float *x, int incx, const float *beta, float *y, int incy);

/* y = alpha A x + beta y */
cnuasblasStatus_t cnuasblasSsymv(cnuasblasHandle_t handle, cnuasblasFillMode_t uplo, int n,
				 const float *alpha, const float *a, int lda, const float *x,
				 int incx, const float *beta, float *y, int incy);
cnuasblasStatus_t cnuasblasSsbmv(cnuasblasHandle_t handle, cnuasblasFillMode_t uplo, int n, int k,
				 const float *alpha, const float *a, int lda, const float *x,
				 int incx, const float *beta, float *y, int incy);
cnuasblasStatus_t cnuasblasSspmv(cnuasblasHandle_t handle, cnuasblasFillMode_t uplo, int n,
				 const float *alpha, const float *ap, const float *x, int incx,
				 const float *beta, float *y, int incy);

/* x = op(A) x */
cnuasblasStatus_t cnuasblasStrmv(cnuasblasHandle_t handle, cnuasblasFillMode_t uplo,
				 cnuasblasOperation_t trans, cnuasblasDiagType_t diag, int n,
				 const float *a, int lda, float *x, int incx);
cnuasblasStatus_t cnuasblasStbmv(cnuasblasHandle_t handle, cnuasblasFillMode_t uplo,
				 cnuasblasOperation_t trans, cnuasblasDiagType_t diag, int n, int k,
				 const float *a, int lda, float *x, int incx);
cnuasblasStatus_t cnuasblasStpmv(cnuasblasHandle_t handle, cnuasblasFillMode_t uplo,
				 cnuasblasOperation_t trans, cnuasblasDiagType_t diag, int n,
				 const float *ap, float *x, int incx);

/* Solves op(A) x = b, where x holds b at first. A singular A gives infinities or NaNs. */
cnuasblasStatus_t cnuasblasStrsv(cnuasblasHandle_t handle, cnuasblasFillMode_t uplo,
				 cnuasblasOperation_t trans, cnuasblasDiagType_t diag, int n,
				 const float *a, int lda, float *x, int incx);
cnuasblasStatus_t cnuasblasStbsv(cnuasblasHandle_t handle, cnuasblasFillMode_t uplo,
				 cnuasblasOperation_t trans, cnuasblasDiagType_t diag, int n, int k,
				 const float *a, int lda, float *x, int incx);
cnuasblasStatus_t cnuasblasStpsv(cnuasblasHandle_t handle, cnuasblasFillMode_t uplo,
				 cnuasblasOperation_t trans, cnuasblasDiagType_t diag, int n,
				 const float *ap, float *x, int incx);

/* A = alpha x y' + A */
cnuasblasStatus_t cnuasblasSger(cnuasblasHandle_t handle, int m, int n, const float *alpha,
				const float *x, int incx, const float *y, int incy, float *a,
				int lda);

/* A = alpha x x' + A */
cnuasblasStatus_t cnuasblasSsyr(cnuasblasHandle_t handle, cnuasblasFillMode_t uplo, int n,
				const float *alpha, const float *x, int incx, float *a, int lda);
cnuasblasStatus_t cnuasblasSspr(cnuasblasHandle_t handle, cnuasblasFillMode_t uplo, int n,
				const float *alpha, const float *x, int incx, float *ap);

/* A = alpha x y' + alpha y x' + A */
cnuasblasStatus_t cnuasblasSsyr2(cnuasblasHandle_t handle, cnuasblasFillMode_t uplo, int n,
				 const float *alpha, const float *x, int incx, const float *y,
				 int incy, float *a, int lda);
cnuasblasStatus_t cnuasblasSspr2(cnuasblasHandle_t handle, cnuasblasFillMode_t uplo, int n,
				 const float *alpha, const float *x, int incx, const float *y,
				 int incy, float *ap);

/* Level 3. The output is m by n, or n by n. */

/* C = alpha op(A) op(B) + beta C. Sgemmtr computes only one triangle of C. */
cnuasblasStatus_t cnuasblasSgemm(cnuasblasHandle_t handle, cnuasblasOperation_t transa,
				 cnuasblasOperation_t transb, int m, int n, int k,
				 const float *alpha, const float *a, int lda, const float *b,
				 int ldb, const float *beta, float *c, int ldc);
cnuasblasStatus_t cnuasblasSgemmtr(cnuasblasHandle_t handle, cnuasblasFillMode_t uplo,
				   cnuasblasOperation_t transa, cnuasblasOperation_t transb, int n,
				   int k, const float *alpha, const float *a, int lda,
				   const float *b, int ldb, const float *beta, float *c, int ldc);

/* C = alpha A B + beta C, or alpha B A + beta C if A is on the right. A is symmetric. */
cnuasblasStatus_t cnuasblasSsymm(cnuasblasHandle_t handle, cnuasblasSideMode_t side,
				 cnuasblasFillMode_t uplo, int m, int n, const float *alpha,
				 const float *a, int lda, const float *b, int ldb,
				 const float *beta, float *c, int ldc);

/* C = alpha op(A) op(A)' + beta C, where C is symmetric */
cnuasblasStatus_t cnuasblasSsyrk(cnuasblasHandle_t handle, cnuasblasFillMode_t uplo,
				 cnuasblasOperation_t trans, int n, int k, const float *alpha,
				 const float *a, int lda, const float *beta, float *c, int ldc);

/* C = alpha op(A) op(B)' + alpha op(B) op(A)' + beta C, where C is symmetric */
cnuasblasStatus_t cnuasblasSsyr2k(cnuasblasHandle_t handle, cnuasblasFillMode_t uplo,
				  cnuasblasOperation_t trans, int n, int k, const float *alpha,
				  const float *a, int lda, const float *b, int ldb,
				  const float *beta, float *c, int ldc);

/*
 * C = alpha op(A) B, or alpha B op(A) if A is on the right. A is triangular. To
 * work in place, as the reference does, pass b and ldb as c and ldc too.
 */
cnuasblasStatus_t cnuasblasStrmm(cnuasblasHandle_t handle, cnuasblasSideMode_t side,
				 cnuasblasFillMode_t uplo, cnuasblasOperation_t trans,
				 cnuasblasDiagType_t diag, int m, int n, const float *alpha,
				 const float *a, int lda, const float *b, int ldb, float *c,
				 int ldc);

/* Solves op(A) X = alpha B, or X op(A) = alpha B if A is on the right. X replaces B. */
cnuasblasStatus_t cnuasblasStrsm(cnuasblasHandle_t handle, cnuasblasSideMode_t side,
				 cnuasblasFillMode_t uplo, cnuasblasOperation_t trans,
				 cnuasblasDiagType_t diag, int m, int n, const float *alpha,
				 const float *a, int lda, float *b, int ldb);

#ifdef __cplusplus
}
#endif

#endif
