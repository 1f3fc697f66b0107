/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * libcnuasrt: CnuasGPU's runtime. A call behaves like its namesake in CUDA's
 * runtime, and errors have CUDA's numbers.
 *
 * Each thread has a current device, at first GPU 0. The first call that needs a
 * GPU opens it. The child of a fork() keeps its current device and opens it
 * afresh, without its parent's device pointers, streams or events.
 *
 * Pointers, streams and events are those of <cnuasdev.h>, so a program may use
 * both libraries. That header also describes the GPU that a process gets on a
 * machine with no CnuasGPU.
 */
#ifndef CNUASRT_H
#define CNUASRT_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Errors */

typedef enum cnuasError {
	cnuasSuccess = 0,
	cnuasErrorInvalidValue = 1,
	cnuasErrorMemoryAllocation = 2,
	cnuasErrorInitializationError = 3,	/* a variable CNUASGPU_* has a bad value */
	cnuasErrorInvalidConfiguration = 9,
	cnuasErrorInvalidMemcpyDirection = 21,
	cnuasErrorInsufficientDriver = 35,	/* there is a GPU, but no cnuasgpu.ko of ABI 1 */
	cnuasErrorDevicesUnavailable = 46,	/* the GPU was removed or reset */
	cnuasErrorNoDevice = 100,
	cnuasErrorInvalidDevice = 101,
	cnuasErrorInvalidKernelImage = 200,
	cnuasErrorLinkFailure = 220,		/* of CnuasLink */
	cnuasErrorFileNotFound = 301,
	cnuasErrorOperatingSystem = 304,
	cnuasErrorInvalidResourceHandle = 400,
	cnuasErrorSymbolNotFound = 500,
	cnuasErrorNotReady = 600,
	cnuasErrorIllegalAddress = 700,
	cnuasErrorLaunchTimeout = 702,
	cnuasErrorHostMemoryAlreadyRegistered = 712,
	cnuasErrorHostMemoryNotRegistered = 713,
	cnuasErrorLaunchFailure = 719,
	cnuasErrorNotPermitted = 800,
	cnuasErrorNotSupported = 801,
	cnuasErrorUnknown = 999,
} cnuasError_t;

/* The name of any error's constant, and a sentence about it. Neither is NULL, or ever freed. */
const char *cnuasGetErrorName(cnuasError_t error);
const char *cnuasGetErrorString(cnuasError_t error);

/*
 * The latest error that a call has returned to this thread, other than
 * cnuasErrorNotReady. cnuasGetLastError() also resets it to cnuasSuccess.
 */
cnuasError_t cnuasGetLastError(void);
cnuasError_t cnuasPeekAtLastError(void);

/*
 * All that is known about that error: the rule that an object breaks, say, or the
 * kernel and the thread that have failed. The text lasts until the thread's next
 * error.
 */
const char *cnuasGetLastErrorMessage(void);

/* Devices */

typedef struct cnuasDeviceProp {
	char name[256];
	unsigned char uuid[16];
	size_t totalGlobalMem;
	int multiProcessorCount;	/* how many kernels can run at once */
	int pciDomainID;		/* these three are zero if inProcess */
	int pciBusID;
	int pciDeviceID;
	unsigned int gpuId;		/* as in `cnuas gpu list` */
	int inProcess;			/* 1 if the process holds the GPU; no adapter can reach it */
	int reserved[32];
} cnuasDeviceProp;

/* Opens the current device now. No program needs to call it. */
cnuasError_t cnuasInit(void);

/*
 * Closes every GPU that the runtime has opened, as cnuasdev_close() does: that
 * waits for their work, and frees their memory and streams. A later call opens
 * its GPU again.
 */
cnuasError_t cnuasShutdown(void);

/* With no GPU, it sets *count to 0 and returns cnuasErrorNoDevice. */
cnuasError_t cnuasGetDeviceCount(int *count);
cnuasError_t cnuasGetDevice(int *device);
cnuasError_t cnuasSetDevice(int device);
cnuasError_t cnuasGetDeviceProperties(cnuasDeviceProp *properties, int device);

/* Waits for the process's work on the current device, and returns its first unreported failure. */
cnuasError_t cnuasDeviceSynchronize(void);

/* Memory. Allocating 0 bytes gives NULL, and freeing NULL does nothing. */

/* The memory is on the current device, is zeroed, and faults if the CPU touches it. */
cnuasError_t cnuasMalloc(void **pointer, size_t size);
cnuasError_t cnuasFree(void *pointer);

/* Pinned host memory, which every GPU can copy asynchronously. */
cnuasError_t cnuasMallocHost(void **pointer, size_t size);
cnuasError_t cnuasFreeHost(void *pointer);

#define cnuasHostRegisterDefault	0
#define cnuasHostRegisterPortable	1	/* the same; other flags give cnuasErrorNotSupported */

cnuasError_t cnuasHostRegister(void *pointer, size_t size, unsigned int flags);
cnuasError_t cnuasHostUnregister(void *pointer);

/* Of the current device, which all processes share. */
cnuasError_t cnuasMemGetInfo(size_t *available, size_t *total);

typedef enum cnuasMemoryType {
	cnuasMemoryTypeUnregistered = 0,
	cnuasMemoryTypeHost = 1,	/* pinned */
	cnuasMemoryTypeDevice = 2,
} cnuasMemoryType;

#define cnuasInvalidDeviceId		(-2)

typedef struct cnuasPointerAttributes {
	cnuasMemoryType type;
	int device;			/* cnuasInvalidDeviceId if unregistered */
	void *devicePointer;		/* the pointer itself if a kernel can use it, else NULL */
	void *hostPointer;		/* the pointer itself if the CPU can use it, else NULL */
} cnuasPointerAttributes;

/* Succeeds for any address. */
cnuasError_t cnuasPointerGetAttributes(cnuasPointerAttributes *attributes, const void *pointer);

/*
 * Streams and events. A NULL stream is the default stream of the current
 * device. It waits for earlier work on the other streams, and they for its.
 *
 * Work that fails on the device does not stop later work. The next call that
 * waits for that stream, or queries it, returns the failure, once.
 */

typedef struct cnuasdev_stream *cnuasStream_t;
typedef struct cnuasdev_event *cnuasEvent_t;

#define cnuasStreamDefault		0
#define cnuasStreamNonBlocking		1	/* keeps no order with the default stream */

/*
 * Gives the stream that NULL now stands for in this thread, for a library that
 * calls libcnuasdev. Ask for each call: it changes with the current device.
 */
cnuasError_t cnuasGetDefaultStream(cnuasStream_t *stream);

cnuasError_t cnuasStreamCreate(cnuasStream_t *stream);
cnuasError_t cnuasStreamCreateWithFlags(cnuasStream_t *stream, unsigned int flags);
cnuasError_t cnuasStreamDestroy(cnuasStream_t stream);
cnuasError_t cnuasStreamQuery(cnuasStream_t stream);
cnuasError_t cnuasStreamSynchronize(cnuasStream_t stream);
/* `flags` is 0. */
cnuasError_t cnuasStreamWaitEvent(cnuasStream_t stream, cnuasEvent_t event, unsigned int flags);

cnuasError_t cnuasEventCreate(cnuasEvent_t *event);
cnuasError_t cnuasEventDestroy(cnuasEvent_t event);
cnuasError_t cnuasEventRecord(cnuasEvent_t event, cnuasStream_t stream);
cnuasError_t cnuasEventQuery(cnuasEvent_t event);
cnuasError_t cnuasEventSynchronize(cnuasEvent_t event);
cnuasError_t cnuasEventElapsedTime(float *milliseconds, cnuasEvent_t start, cnuasEvent_t end);

/*
 * Copies and fills. Those without a stream use the default stream, and return
 * when they are done. The others return at once if each side is pinned or is on
 * the stream's own GPU. A size of 0 does nothing, whatever the pointers are.
 */

/* A kind that contradicts the pointers gives cnuasErrorInvalidMemcpyDirection. */
typedef enum cnuasMemcpyKind {
	cnuasMemcpyHostToHost = 0,
	cnuasMemcpyHostToDevice = 1,
	cnuasMemcpyDeviceToHost = 2,
	cnuasMemcpyDeviceToDevice = 3,	/* also from one GPU to another */
	cnuasMemcpyDefault = 4,		/* whichever the pointers are */
} cnuasMemcpyKind;

cnuasError_t cnuasMemcpy(void *destination, const void *source, size_t size, cnuasMemcpyKind kind);
cnuasError_t cnuasMemcpyAsync(void *destination, const void *source, size_t size,
			      cnuasMemcpyKind kind, cnuasStream_t stream);

/* Sets each byte of device or pinned memory to the lowest 8 bits of `value`. */
cnuasError_t cnuasMemset(void *pointer, int value, size_t size);
cnuasError_t cnuasMemsetAsync(void *pointer, int value, size_t size, cnuasStream_t stream);

/*
 * Kernels. Their operands are in the memory of the stream's GPU. An operand
 * that is not, or that leaves its allocation, makes the kernel fail with
 * cnuasErrorIllegalAddress. <cnuasblas.h> has strides, transposes and more.
 */

/*
 * C = alpha A B + beta C, on matrices laid out as C's arrays are, row after row:
 * a[m][k], b[k][n] and c[m][n]. C is not read if beta is 0.
 */
cnuasError_t cnuasSgemm(int m, int n, int k, float alpha, const float *a, const float *b,
			float beta, float *c, cnuasStream_t stream);

/* sum = x + y. `sum` may be x or y. */
cnuasError_t cnuasVectorAddF32(const float *x, const float *y, float *sum, size_t count,
			       cnuasStream_t stream);

/* x = alpha x */
cnuasError_t cnuasVectorScaleF32(float *x, float alpha, size_t count, cnuasStream_t stream);

/* Waits for the stream, and stores the dot product in host memory at `result`. */
cnuasError_t cnuasVectorDotF32(const float *x, const float *y, float *result, size_t count,
			       cnuasStream_t stream);

/*
 * Loadable kernels. cnuascc compiles their source into an object, and a module is
 * an object that has been loaded onto the current device.
 */

typedef struct cnuasdev_module *cnuasModule_t;
typedef struct cnuasdev_function *cnuasFunction_t;

/* A y or a z of 0 counts as 1, so (cnuasDim3){ 256 } is one row. */
typedef struct cnuasDim3 {
	unsigned int x, y, z;
} cnuasDim3;

cnuasError_t cnuasModuleLoad(cnuasModule_t *module, const char *path);
cnuasError_t cnuasModuleLoadData(cnuasModule_t *module, const void *object, size_t size);
/* Waits for the process's work on that GPU first. */
cnuasError_t cnuasModuleUnload(cnuasModule_t module);
cnuasError_t cnuasModuleGetFunction(cnuasFunction_t *function, cnuasModule_t module,
				    const char *name);

/*
 * Queues a kernel. `arguments` has a pointer to the value of each parameter, and
 * the values are copied at once. `shared_size` is the size of the array that is
 * `extern __shared__`, up to 48 KiB. A block has up to 1,024 threads.
 *
 * A thread that fails ends the launch. The next call that waits for the stream
 * then prints the kernel and the thread on standard error, and returns:
 *
 *   cnuasErrorIllegalAddress  for an address outside the GPU's allocations;
 *   cnuasErrorLaunchTimeout   after 10 s, or CNUASGPU_KERNEL_TIMEOUT;
 *   cnuasErrorLaunchFailure   for a divergent barrier, an assertion or a trap.
 */
cnuasError_t cnuasLaunchKernel(cnuasFunction_t function, cnuasDim3 blocks, cnuasDim3 threads,
			       void **arguments, size_t shared_size, cnuasStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
