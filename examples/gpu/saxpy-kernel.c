// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The kernel of saxpy.c. Each thread updates one element. */

__global__ void saxpy(float a, const float *x, float *y, int count)
{
	int i = blockIdx.x * blockDim.x + threadIdx.x;

	if (i < count)
		y[i] += a * x[i];
}
