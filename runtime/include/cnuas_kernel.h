/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * What a kernel for CnuasGPU can use. cnuascc includes this in every source, and
 * the names mean what they do in CUDA. Names that start with __cnuas are private.
 *
 * int has 32 bits, and long and pointers have 64, as on the host. So a structure
 * has the same layout on both sides, unless it holds a long double.
 */
#ifndef CNUAS_KERNEL_H
#define CNUAS_KERNEL_H
#pragma clang system_header

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* cnuascc deals with __shared__ itself. */
#define __global__		__attribute__((annotate("kernel"), always_inline))
#define __device__
#define __host__
#define __constant__
#define __forceinline__		__attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(bytes)	__attribute__((aligned(bytes)))

#define __CNUAS_INLINE		static inline __attribute__((always_inline))
#define __CNUAS_OVERLOAD	__CNUAS_INLINE __attribute__((overloadable))
#define __CNUAS_IMPORT(name)	__attribute__((import_module("cnuas"), import_name(#name)))

/* Threads and blocks */

typedef struct dim3 {
	unsigned int x, y, z;
} dim3, uint3;

/* Those of the thread that is running. The threads of a block take turns. */
static dim3 __cnuas_thread, __cnuas_block, __cnuas_threads, __cnuas_blocks;

#define threadIdx	(*(const dim3 *)&__cnuas_thread)
#define blockIdx	(*(const dim3 *)&__cnuas_block)
#define blockDim	(*(const dim3 *)&__cnuas_threads)
#define gridDim		(*(const dim3 *)&__cnuas_blocks)

/* Threads do not run in step with each other, so no code may rely on warps. */
#define warpSize	1

__CNUAS_IMPORT(barrier) void __cnuas_barrier(int line);

/* The empty statements keep the compiler from holding shared variables in registers meanwhile. */
__CNUAS_INLINE void __cnuas_synchronize(int line)
{
	dim3 thread = __cnuas_thread;

	__asm__ volatile("" ::: "memory");
	__cnuas_barrier(line);
	__asm__ volatile("" ::: "memory");
	__cnuas_thread = thread;
}

#define __syncthreads()		__cnuas_synchronize(__LINE__)
#define __threadfence()		__atomic_thread_fence(__ATOMIC_SEQ_CST)
#define __threadfence_block()	__threadfence()
#define __trap()		__builtin_trap()

#ifdef NDEBUG
#define assert(condition)	((void)0)
#else
#define assert(condition)	((condition) ? (void)0 : __builtin_trap())
#endif

/* Atomic operations. Each returns the old value. */

#define __CNUAS_ATOMIC(type, name, builtin)					\
	__CNUAS_OVERLOAD type name(volatile type *place, type value)		\
	{									\
		return builtin(place, value, __ATOMIC_SEQ_CST);			\
	}

#define __CNUAS_ATOMIC_UPDATE(type, name, updated)				\
	__CNUAS_OVERLOAD type name(volatile type *place, type value)		\
	{									\
		type old = *place, result;					\
										\
		do								\
			result = updated;					\
		while (!__atomic_compare_exchange(place, &old, &result, false,	\
						  __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)); \
		return old;							\
	}

#define __CNUAS_INTEGER(type)							\
	__CNUAS_ATOMIC(type, atomicAdd, __atomic_fetch_add)			\
	__CNUAS_ATOMIC(type, atomicSub, __atomic_fetch_sub)			\
	__CNUAS_ATOMIC(type, atomicAnd, __atomic_fetch_and)			\
	__CNUAS_ATOMIC(type, atomicOr, __atomic_fetch_or)			\
	__CNUAS_ATOMIC(type, atomicXor, __atomic_fetch_xor)			\
	__CNUAS_ATOMIC(type, atomicMin, __atomic_fetch_min)			\
	__CNUAS_ATOMIC(type, atomicMax, __atomic_fetch_max)			\
	__CNUAS_ATOMIC(type, atomicExch, __atomic_exchange_n)			\
	__CNUAS_OVERLOAD type atomicCAS(volatile type *place, type expected, type value) \
	{									\
		return __sync_val_compare_and_swap(place, expected, value);	\
	}

__CNUAS_INTEGER(int)
__CNUAS_INTEGER(unsigned int)
__CNUAS_INTEGER(long)
__CNUAS_INTEGER(unsigned long)
__CNUAS_INTEGER(long long)
__CNUAS_INTEGER(unsigned long long)
__CNUAS_ATOMIC_UPDATE(unsigned int, atomicInc, old >= value ? 0 : old + 1)
__CNUAS_ATOMIC_UPDATE(unsigned int, atomicDec, old == 0 || old > value ? value : old - 1)
__CNUAS_ATOMIC_UPDATE(float, atomicAdd, old + value)
__CNUAS_ATOMIC_UPDATE(double, atomicAdd, old + value)
__CNUAS_ATOMIC_UPDATE(float, atomicExch, value)

/* Mathematics. Each function of doubles has a twin for floats, whose name ends in f. */

#define INFINITY	__builtin_inff()
#define NAN		__builtin_nanf("")
#define M_E		2.718281828459045
#define M_PI		3.141592653589793
#define isnan(x)	__builtin_isnan(x)
#define isinf(x)	__builtin_isinf(x)
#define isfinite(x)	__builtin_isfinite(x)

#define __CNUAS_IMPORTED_1(name)						\
	__CNUAS_IMPORT(name) __attribute__((const)) double name(double);	\
	__CNUAS_IMPORT(name##f) __attribute__((const)) float name##f(float);
#define __CNUAS_IMPORTED_2(name)						\
	__CNUAS_IMPORT(name) __attribute__((const)) double name(double, double); \
	__CNUAS_IMPORT(name##f) __attribute__((const)) float name##f(float, float);
#define __CNUAS_BUILT_IN(name)							\
	__CNUAS_INLINE double name(double x) { return __builtin_##name(x); }	\
	__CNUAS_INLINE float name##f(float x) { return __builtin_##name##f(x); }

__CNUAS_IMPORTED_1(exp) __CNUAS_IMPORTED_1(exp2) __CNUAS_IMPORTED_1(expm1)
__CNUAS_IMPORTED_1(log) __CNUAS_IMPORTED_1(log2) __CNUAS_IMPORTED_1(log10) __CNUAS_IMPORTED_1(log1p)
__CNUAS_IMPORTED_1(sin) __CNUAS_IMPORTED_1(cos) __CNUAS_IMPORTED_1(tan)
__CNUAS_IMPORTED_1(asin) __CNUAS_IMPORTED_1(acos) __CNUAS_IMPORTED_1(atan)
__CNUAS_IMPORTED_1(sinh) __CNUAS_IMPORTED_1(cosh) __CNUAS_IMPORTED_1(tanh)
__CNUAS_IMPORTED_1(cbrt) __CNUAS_IMPORTED_1(erf) __CNUAS_IMPORTED_1(round)
__CNUAS_IMPORTED_2(pow) __CNUAS_IMPORTED_2(atan2) __CNUAS_IMPORTED_2(fmod) __CNUAS_IMPORTED_2(hypot)
__CNUAS_BUILT_IN(sqrt) __CNUAS_BUILT_IN(fabs) __CNUAS_BUILT_IN(floor) __CNUAS_BUILT_IN(ceil)
__CNUAS_BUILT_IN(trunc) __CNUAS_BUILT_IN(rint)

#define __CNUAS_REAL(type, f)							\
	__CNUAS_INLINE type fmin##f(type x, type y) { return y < x || isnan(x) ? y : x; } \
	__CNUAS_INLINE type fmax##f(type x, type y) { return y > x || isnan(x) ? y : x; } \
	__CNUAS_INLINE type copysign##f(type x, type y) { return __builtin_copysign##f(x, y); } \
	__CNUAS_INLINE type rsqrt##f(type x) { return 1 / sqrt##f(x); }

__CNUAS_REAL(float, f)
__CNUAS_REAL(double, )

/* These take any two numbers, and compare them as C's operators would. */
#define __CNUAS_CHOOSE(x, y, is_first)						\
	({ __typeof__((x) + (y)) __cnuas_x = (x), __cnuas_y = (y);		\
	   __cnuas_x is_first __cnuas_y ? __cnuas_x : __cnuas_y; })
#define min(x, y)	__CNUAS_CHOOSE(x, y, <)
#define max(x, y)	__CNUAS_CHOOSE(x, y, >)
#define abs(x)		({ __typeof__(+(x)) __cnuas_v = (x); __cnuas_v < 0 ? -__cnuas_v : __cnuas_v; })
#define __popc(x)	__builtin_popcount(x)
#define __popcll(x)	__builtin_popcountll(x)

/* What the compiler's own code calls. A kernel may call the first three too. */

#ifdef __cplusplus
extern "C" {
#endif

void *memmove(void *to, const void *from, size_t size)
{
	for (size_t done = 0; done < size; done++) {
		size_t at = to < from ? done : size - 1 - done;

		((char *)to)[at] = ((const char *)from)[at];
	}
	return to;
}

void *memcpy(void *__restrict to, const void *__restrict from, size_t size)
{
	for (size_t at = 0; at < size; at++)
		((char *)to)[at] = ((const char *)from)[at];
	return to;
}

void *memset(void *to, int byte, size_t size)
{
	for (size_t at = 0; at < size; at++)
		((char *)to)[at] = byte;
	return to;
}

/* The product of two integers of 128 bits, from those of their halves and quarters. */
unsigned __int128 __multi3(unsigned __int128 x, unsigned __int128 y)
{
	uint64_t x0 = (uint32_t)x, x1 = (uint64_t)x >> 32, y0 = (uint32_t)y, y1 = (uint64_t)y >> 32;
	uint64_t middle = x1 * y0 + (x0 * y0 >> 32);
	uint64_t high = x1 * y1 + (middle >> 32) + ((x0 * y1 + (uint32_t)middle) >> 32);

	high += (uint64_t)(x >> 64) * (uint64_t)y + (uint64_t)x * (uint64_t)(y >> 64);
	return (unsigned __int128)high << 64 | (uint64_t)x * (uint64_t)y;
}

/* Every array that is `extern __shared__` is this one. */
__align__(64) char __cnuas_shared[48 << 10];

#ifdef __cplusplus
}
#endif

/* The parts of the entry points that cnuascc writes */

struct __cnuas_shape {
	dim3 blocks, threads;
};

/* The layout is that of struct cnuasgpu_grid, and the position follows it. */
struct __cnuas_launch {
	unsigned int module, kernel;
	struct __cnuas_shape shape;
	unsigned int time_limit_ms, reserved;
	unsigned char parameters[200];
	unsigned int block, row, x;
};

/* Threads of a block that differ only in x. Their indices are blockIdx.x * blockDim.x + x. */
struct __cnuas_row {
	unsigned int first, end;
	bool has_small_indices;
	int first_index, end_index;
};

__CNUAS_INLINE struct __cnuas_shape __cnuas_enter_grid(const struct __cnuas_launch *launch)
{
	struct __cnuas_shape shape = launch->shape;

	__cnuas_blocks = shape.blocks;
	__cnuas_threads = shape.threads;
	return shape;
}

/*
 * These three note the position in the launch, so that a fault can be blamed on a
 * thread. For all the compiler knows, a kernel's pointers lead there too, so it
 * keeps those stores ahead of the thread's own accesses.
 */

__CNUAS_INLINE void __cnuas_enter_block(struct __cnuas_launch *launch, struct __cnuas_shape shape,
					unsigned int block)
{
	launch->block = block;
	__cnuas_block.x = block % shape.blocks.x;
	__cnuas_block.y = block / shape.blocks.x % shape.blocks.y;
	__cnuas_block.z = block / shape.blocks.x / shape.blocks.y;
}

__CNUAS_INLINE struct __cnuas_row __cnuas_enter_row(struct __cnuas_launch *launch,
						    struct __cnuas_shape shape, unsigned int thread,
						    unsigned int end_thread)
{
	unsigned int number = thread / shape.threads.x, first = thread % shape.threads.x;
	unsigned int end = min(shape.threads.x, first + (end_thread - thread));
	unsigned int base = __cnuas_block.x * shape.threads.x;
	bool is_small = (uint64_t)__cnuas_block.x * shape.threads.x + end <= INT32_MAX;
	int first_index = base + first, end_index = base + end;

	launch->row = number;
	__cnuas_thread.y = number % shape.threads.y;
	__cnuas_thread.z = number / shape.threads.y;
	return (struct __cnuas_row){ first, end, is_small, first_index, end_index };
}

__CNUAS_INLINE void __cnuas_enter_thread(struct __cnuas_launch *launch, unsigned int x)
{
	launch->x = __cnuas_thread.x = x;
}

#endif
