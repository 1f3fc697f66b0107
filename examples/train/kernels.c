// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * The network's own kernels. The matrix products are left to libcnuasblas. Each matrix has a column
 * for each sample.
 */
#include "network.h"

/* A number from 0 to 1 that depends on the seed alone. */
__device__ static float uniform(unsigned int seed)
{
	for (int round = 0; round < 3; round++)
		seed = (seed ^ seed >> 15) * 0x2c1b3c6du + 1;
	return (seed >> 8) / 16777216.0f;
}

__global__ void initialize(float *weights, int count)
{
	int i = blockIdx.x * blockDim.x + threadIdx.x;

	if (i < count)
		weights[i] = (i < HIDDEN * INPUTS ? 4 : 0.2f) * (2 * uniform(~i) - 1);
}

/*
 * Makes points on three spiral arms. A sample depends only on its number, so it does not matter
 * which rank makes it. The third input is always 1, and stands in for a bias.
 */
__global__ void make_samples(float *inputs, int *labels, unsigned int first, int count)
{
	int i = blockIdx.x * blockDim.x + threadIdx.x;

	if (i >= count)
		return;

	unsigned int number = first + i;
	int arm = number % CLASSES;
	float radius = 0.05f + uniform(2 * number);
	float angle = 2 * M_PI * arm / CLASSES + 4 * radius + 0.6f * uniform(2 * number + 1);

	inputs[i * INPUTS] = radius * cosf(angle);
	inputs[i * INPUTS + 1] = radius * sinf(angle);
	inputs[i * INPUTS + 2] = 1;
	labels[i] = arm;
}

__global__ void activate(float *hidden, int count)
{
	int i = blockIdx.x * blockDim.x + threadIdx.x;

	if (i < count)
		hidden[i] = tanhf(hidden[i]);
}

__global__ void activate_backward(float *errors, const float *hidden, int count)
{
	int i = blockIdx.x * blockDim.x + threadIdx.x;

	if (i < count)
		errors[i] *= 1 - hidden[i] * hidden[i];
}

/* Replaces the scores with the gradient of the cross-entropy, and adds that loss up. */
__global__ void softmax_loss(float *scores, const int *labels, float *loss, int count)
{
	__shared__ float losses[THREADS];
	int i = blockIdx.x * blockDim.x + threadIdx.x;

	losses[threadIdx.x] = 0;
	if (i < count) {
		float *own = scores + i * CLASSES, sum = 0;

		for (int c = 0; c < CLASSES; c++)
			sum += own[c] = expf(own[c]);
		losses[threadIdx.x] = -logf(own[labels[i]] / sum) / BATCH;
		for (int c = 0; c < CLASSES; c++)
			own[c] = (own[c] / sum - (c == labels[i])) / BATCH;
	}
	for (unsigned int stride = THREADS / 2; stride > 0; stride /= 2) {
		__syncthreads();
		if (threadIdx.x < stride)
			losses[threadIdx.x] += losses[threadIdx.x + stride];
	}
	if (threadIdx.x == 0)
		atomicAdd(loss, losses[0]);
}

/* Gradient descent with momentum. */
__global__ void update(float *weights, float *velocity, const float *gradient, int count)
{
	int i = blockIdx.x * blockDim.x + threadIdx.x;

	if (i < count) {
		velocity[i] = 0.9f * velocity[i] - 0.2f * gradient[i];
		weights[i] += velocity[i];
	}
}
