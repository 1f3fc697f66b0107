// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * The loops of the benchmark. gpu_timing also includes this file, and runs the same bodies in plain
 * loops that the host's compiler vectorises.
 */

static inline void saxpy_element(float a, const float *x, float *y, int i)
{
	y[i] = a * x[i] + y[i];
}

/* How many steps a point on a line through the Mandelbrot set takes to escape. */
static inline void escape_element(float a, const float *x, float *y, int i)
{
	float real = 0, imaginary = 0;
	int steps = 0;

	for (; steps < 32 && real * real + imaginary * imaginary < 4; steps++) {
		float next = real * real - imaginary * imaginary + x[i];

		imaginary = 2 * real * imaginary + a;
		real = next;
	}
	y[i] = steps;
}

#ifdef __wasm__
#define KERNEL(name)								\
	__global__ void name(float a, const float *x, float *y, int count)	\
	{									\
		int i = blockIdx.x * blockDim.x + threadIdx.x;			\
										\
		if (i < count)							\
			name##_element(a, x, y, i);				\
	}

KERNEL(saxpy)
KERNEL(escape)
#endif
