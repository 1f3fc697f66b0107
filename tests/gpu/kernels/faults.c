// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Kernels that go wrong in one thread. runtime/faults.c checks what is said about each. */

static bool is_culprit(void)
{
	return blockIdx.x == 2 && blockIdx.y == 1 && threadIdx.x == 5 && threadIdx.y == 3;
}

__global__ void store(int *place)
{
	if (is_culprit())
		*place = 1;
}

__global__ void store_after_barrier(int *place)
{
	__syncthreads();
	if (is_culprit())
		*place = 1;
}

/* It spins until the word is not zero. */
__global__ void spin(volatile int *word)
{
	while (is_culprit() && !*word)
		;
}

__global__ void spin_at_barrier(volatile int *word)
{
	while (!*word)
		__syncthreads();
}

__global__ void leave_early(int *unused)
{
	if (is_culprit())
		return;
#line 100
	__syncthreads();
}

__global__ void other_barrier(int *unused)
{
	if (!is_culprit())
#line 200
		__syncthreads();
	else
		__syncthreads();
}

__global__ void divide(int *zero)
{
	if (is_culprit())
		zero[1] = 7 / zero[0];
}

__global__ void assertion(int *unused)
{
	assert(!is_culprit());
}

__global__ void misaligned(char *bytes)
{
	if (is_culprit())
		atomicAdd((int *)(bytes + 1), 1);
}

__attribute__((noinline)) static int descend(volatile int *place)
{
	return *place ? 0 : descend(place) + *place;
}

__global__ void recurse(int *zero)
{
	if (is_culprit())
		zero[1] = descend(zero);
}

__global__ void huge_array(int *zero)
{
	volatile int own[1 << 20];

	if (is_culprit())
		own[*zero] = 1;
}
