// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The kernels of every course on CUDA. modules.c compares each with plain C. */

#define TILE 16

__global__ void vector_add(const float *x, const float *y, float *sum, int count)
{
	int i = blockIdx.x * blockDim.x + threadIdx.x;

	if (i < count)
		sum[i] = x[i] + y[i];
}

/* Leaves the sum of each block's part in `sums`. */
__global__ void reduce(const int *values, long *sums, size_t count)
{
	extern __shared__ long partial[];
	size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;

	partial[threadIdx.x] = i < count ? values[i] : 0;
	__syncthreads();
	for (unsigned int stride = blockDim.x / 2; stride > 0; stride /= 2) {
		if (threadIdx.x < stride)
			partial[threadIdx.x] += partial[threadIdx.x + stride];
		__syncthreads();
	}
	if (threadIdx.x == 0)
		sums[blockIdx.x] = partial[0];
}

/* c[m][n] = a[m][k] b[k][n] */
__global__ void tiled_product(const float *a, const float *b, float *c, int m, int n, int k)
{
	__shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
	int x = threadIdx.x, y = threadIdx.y;
	int row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
	float sum = 0;

	for (int start = 0; start < k; start += TILE) {
		a_tile[y][x] = row < m && start + x < k ? a[row * k + start + x] : 0;
		b_tile[y][x] = column < n && start + y < k ? b[(start + y) * n + column] : 0;
		__syncthreads();
		for (int i = 0; i < TILE; i++)
			sum += a_tile[y][i] * b_tile[i][x];
		__syncthreads();
	}
	if (row < m && column < n)
		c[row * n + column] = sum;
}

/* A block has 256 threads. */
__global__ void histogram(const unsigned char *bytes, size_t count, unsigned int *bins)
{
	__shared__ unsigned int own[256];

	own[threadIdx.x] = 0;
	__syncthreads();
	for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
		atomicAdd(&own[bytes[i]], 1);
	__syncthreads();
	atomicAdd(&bins[threadIdx.x], own[threadIdx.x]);
}
