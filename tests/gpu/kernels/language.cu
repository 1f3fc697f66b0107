// SPDX-License-Identifier: GPL-2.0-only OR MIT
// What a kernel can do beyond the classics, in C++.
#include <math.h>

#include "language.h"

__device__ int launches = 40;

template <typename T> __device__ T square(T value)
{
	return value * value;
}

extern "C" __global__ void count_launches(int *count)
{
	*count = ++launches;
}

namespace nested {
__global__ void no_parameters() {}
}

__global__ void copy_parameters(char letter, record value, bool flag, short small, record *copy)
{
	*copy = value;
	*value.pointer = square(letter + flag + small);
}

// Each thread writes its six indices, in the place that they and the dimensions give.
__global__ void coordinates(uint3 *out)
{
	unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
	unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
	uint3 *own = out + 2 * (block * blockDim.x * blockDim.y * blockDim.z + thread);

	own[0] = blockIdx;
	own[1] = threadIdx;
}

// The array cannot stay in registers, so each thread needs a stack of its own.
__global__ void private_arrays(int *out, int pick)
{
	volatile int own[64];

	for (int i = 0; i < 64; i++)
		own[i] = threadIdx.x * 64 + i;
	__syncthreads();
	out[threadIdx.x] = own[pick];
}

__global__ void mathematics(double *out, float x, unsigned long factor)
{
	out[0] = expf(x) + logf(x) + tanhf(x) + powf(x, 3) + sqrtf(x) + fmaxf(x, NAN);
	out[1] = sin(x) + erf(x) + floor(-x) + min(x, 2);
	out[2] = (unsigned long)((unsigned __int128)factor * factor >> 96);
}

__global__ void atomics(int *integers, float *sum)
{
	int number = blockIdx.x * blockDim.x + threadIdx.x;

	atomicMax(&integers[0], number);
	atomicMin(&integers[1], -number);
	atomicOr(&integers[2], 1 << number % 8);
	atomicCAS(&integers[3], number, number + 1);
	atomicAdd(sum, 0.5f);
}
