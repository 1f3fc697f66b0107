// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * Checks libcuda through NVIDIA's cuda.h, on the first and the last GPU. Nothing else may use the
 * first one meanwhile.
 */
#include <cuda.h>
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096
#define SIZE (64 * PAGE)

#define CHECK(condition)                                            \
	do {                                                        \
		if (!(condition))                                   \
			errx(1, "line %d: %s", __LINE__, #condition); \
	} while (0)

#define GIVES(expected, call)                                                               \
	do {                                                                                \
		CUresult result = (call);                                                   \
		if (result != (expected))                                                   \
			errx(1, "line %d: %s gave %d, not " #expected, __LINE__, #call, result); \
	} while (0)

#define MUST(call) GIVES(CUDA_SUCCESS, call)
#define FAILS(error, call) GIVES(CUDA_ERROR_##error, call)

static int last_device;
static unsigned char pattern[SIZE], readback[SIZE];

static CUcontext create_context(CUdevice device)
{
	CUcontext context;

#if CUDA_VERSION >= 13000
	MUST(cuCtxCreate(&context, NULL, CU_CTX_MAP_HOST, device));
#else
	MUST(cuCtxCreate(&context, CU_CTX_MAP_HOST, device));
#endif
	return context;
}

static CUcontext current(void)
{
	CUcontext context;

	MUST(cuCtxGetCurrent(&context));
	return context;
}

static CUdeviceptr allocate(void)
{
	CUdeviceptr address;

	MUST(cuMemAlloc(&address, SIZE));
	return address;
}

static int attribute(CUdevice_attribute which)
{
	int value;

	MUST(cuDeviceGetAttribute(&value, which, 0));
	return value;
}

static size_t free_memory(void)
{
	size_t free, total;

	MUST(cuMemGetInfo(&free, &total));
	return free;
}

static int holds(CUdeviceptr address, const void *expected, size_t size)
{
	MUST(cuMemcpyDtoH(readback, address, size));
	return memcmp(readback, expected, size) == 0;
}

static void in_another_thread(void *(*work)(void *), void *argument)
{
	pthread_t thread;

	CHECK(pthread_create(&thread, NULL, work, argument) == 0);
	CHECK(pthread_join(thread, NULL) == 0);
}

static void start(void)
{
	CUdeviceptr address;
	int version, count;

	MUST(cuDriverGetVersion(&version));
	CHECK(version >= CUDA_VERSION);
	FAILS(NOT_INITIALIZED, cuDeviceGetCount(&count));
	FAILS(INVALID_VALUE, cuInit(1));
	MUST(cuInit(0));
	MUST(cuInit(0));
	FAILS(INVALID_VALUE, cuDeviceGetCount(NULL));
	MUST(cuDeviceGetCount(&count));
	last_device = count - 1;
	FAILS(INVALID_CONTEXT, cuMemAlloc(&address, SIZE));
}

static void devices(void)
{
	char name[16];
	CUdevice device;
	int value;

	MUST(cuDeviceGet(&device, last_device));
	FAILS(INVALID_DEVICE, cuDeviceGet(&device, last_device + 1));
	FAILS(INVALID_DEVICE, cuDeviceGet(&device, -1));
	MUST(cuDeviceGetName(name, sizeof(name), device));
	CHECK(strcmp(name, "CnuasGPU") == 0);
	MUST(cuDeviceGetName(name, 4, device));
	CHECK(memcmp(name, "Cnu\0sGPU", 9) == 0);
	FAILS(INVALID_VALUE, cuDeviceGetName(name, 0, device));

	CHECK(attribute(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING));
	CHECK(attribute(CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED));
	CHECK(attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
	CHECK(!attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED));
	CHECK(!attribute(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY));
	CHECK(!attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED));
	MUST(cuDeviceGetAttribute(&value, CU_DEVICE_ATTRIBUTE_MAX - 1, 0));
	FAILS(INVALID_VALUE, cuDeviceGetAttribute(&value, 1000, 0));
}

static void pci_addresses(void)
{
	int domain = attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID);
	int bus = attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID);
	int slot = attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID);
	int is_on_a_bus = attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED);
	char id[32], spelling[3][32];
	CUdevice device = -1;

	snprintf(spelling[0], sizeof(id), "%04x:%02x:%02x.0", domain, bus, slot);
	snprintf(spelling[1], sizeof(id), "%08X:%X:%X", domain, bus, slot);
	snprintf(spelling[2], sizeof(id), "%x:%x.0", bus, slot);
	GIVES(is_on_a_bus ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED,
	      cuDeviceGetPCIBusId(id, sizeof(id), 0));
	CHECK(!is_on_a_bus || strcmp(id, spelling[0]) == 0);
	for (int i = 0; i < 3; i++) {
		GIVES(is_on_a_bus ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE,
		      cuDeviceGetByPCIBusId(&device, spelling[i]));
		CHECK(!is_on_a_bus || device == 0);
	}

	/* Any address in a domain that we lack is well formed, until one character is spoiled. */
	srand(1);
	for (int i = 0; i < 1000; i++) {
		int length = snprintf(id, sizeof(id), "%x:%x:%x.%x", 1 + rand() % 0xffff,
				      rand() % 256, rand() % 32, rand() % 8);

		FAILS(INVALID_DEVICE, cuDeviceGetByPCIBusId(&device, id));
		id[rand() % length] = "+- gx\xff"[rand() % 6];
		FAILS(INVALID_VALUE, cuDeviceGetByPCIBusId(&device, id));
	}
}

static void *destroy_context(void *context)
{
	CHECK(current() == NULL);
	MUST(cuCtxDestroy(context));
	return NULL;
}

static void stack_of_contexts(void)
{
	CUcontext first = current(), second = create_context(last_device), popped;
	unsigned int flags;
	CUdevice device;

	CHECK(current() == second);
	MUST(cuCtxGetDevice(&device));
	MUST(cuCtxGetFlags(&flags));
	CHECK(device == last_device && flags == CU_CTX_MAP_HOST);
	MUST(cuCtxPopCurrent(&popped));
	CHECK(popped == second && current() == first);
	MUST(cuCtxSetCurrent(NULL));
	FAILS(INVALID_CONTEXT, cuCtxPopCurrent(NULL));
	MUST(cuCtxSetCurrent(first));
	MUST(cuCtxPushCurrent(second));

	in_another_thread(destroy_context, second);
	FAILS(CONTEXT_IS_DESTROYED, cuCtxSynchronize());
	MUST(cuCtxPopCurrent(NULL));
	FAILS(INVALID_CONTEXT, cuCtxPushCurrent(second));
	FAILS(INVALID_CONTEXT, cuCtxDestroy(second));
	CHECK(current() == first);
}

static void destroying_frees_only_its_own(void)
{
	CUdeviceptr kept = allocate();
	size_t free = free_memory();
	CUcontext context = create_context(0);
	CUdeviceptr lost = allocate();
	unsigned int flags;
	CUstream stream;
	CUevent event;
	void *pinned;

	MUST(cuMemcpyHtoD(kept, pattern, SIZE));
	MUST(cuMemAllocHost(&pinned, SIZE));
	MUST(cuMemHostRegister(pattern, SIZE, 0));
	MUST(cuStreamCreate(&stream, 0));
	MUST(cuEventCreate(&event, 0));
	MUST(cuMemcpyDtoHAsync(pinned, lost, SIZE, stream));
	CHECK(free_memory() == free - SIZE);
	MUST(cuCtxDestroy(context));

	CHECK(free_memory() == free);
	FAILS(INVALID_VALUE, cuMemcpyHtoD(lost, pattern, 1));
	FAILS(INVALID_VALUE, cuMemHostGetFlags(&flags, pinned));
	FAILS(HOST_MEMORY_NOT_REGISTERED, cuMemHostUnregister(pattern));
	FAILS(INVALID_HANDLE, cuStreamQuery(stream));
	FAILS(INVALID_HANDLE, cuEventQuery(event));
	CHECK(holds(kept, pattern, SIZE));
}

static void primary_context(void)
{
	size_t free = free_memory();
	CUcontext primary, again;
	unsigned int flags;
	int is_active;

	FAILS(INVALID_CONTEXT, cuDevicePrimaryCtxRelease(0));
	FAILS(INVALID_VALUE, cuDevicePrimaryCtxSetFlags(0, CU_CTX_SCHED_SPIN | CU_CTX_SCHED_YIELD));
	MUST(cuDevicePrimaryCtxSetFlags(0, CU_CTX_SCHED_YIELD));
	MUST(cuDevicePrimaryCtxRetain(&primary, 0));
	MUST(cuDevicePrimaryCtxRetain(&again, 0));
	MUST(cuDevicePrimaryCtxGetState(0, &flags, &is_active));
	CHECK(again == primary && current() != primary && flags == CU_CTX_SCHED_YIELD && is_active);
	FAILS(INVALID_CONTEXT, cuCtxDestroy(primary));

	MUST(cuCtxPushCurrent(primary));
	allocate();
	MUST(cuDevicePrimaryCtxRelease(0));
	CHECK(free_memory() == free - SIZE);
	MUST(cuDevicePrimaryCtxReset(0));
	FAILS(CONTEXT_IS_DESTROYED, cuCtxSynchronize());
	MUST(cuDevicePrimaryCtxRetain(&again, 0));
	CHECK(again == primary && free_memory() == free);

	allocate();
	MUST(cuDevicePrimaryCtxRelease(0));
	MUST(cuDevicePrimaryCtxRelease(0));
	MUST(cuCtxPopCurrent(NULL));
	MUST(cuDevicePrimaryCtxGetState(0, &flags, &is_active));
	CHECK(!is_active && free_memory() == free);
}

static void allocation(void)
{
	CUdeviceptr address = allocate(), base;
	size_t size;

	MUST(cuMemGetAddressRange(&base, &size, address + SIZE - 1));
	CHECK(base == address && size == SIZE);
	FAILS(INVALID_VALUE, cuMemFree(address + 1));
	MUST(cuMemFree(address));
	FAILS(INVALID_VALUE, cuMemFree(address));
	FAILS(NOT_FOUND, cuMemGetAddressRange(&base, &size, address));
	MUST(cuMemFree(0));

	MUST(cuDeviceTotalMem(&size, 0));
	FAILS(OUT_OF_MEMORY, cuMemAlloc(&address, size + 1));
	FAILS(INVALID_VALUE, cuMemAlloc(&address, 0));
	FAILS(INVALID_VALUE, cuMemAlloc(NULL, SIZE));
	CHECK(free_memory() == size);
}

static void host_memory(void)
{
	CUdeviceptr on_device;
	unsigned int flags;
	void *pinned;

	FAILS(INVALID_VALUE, cuMemHostAlloc(&pinned, SIZE, 0x100));
	MUST(cuMemHostAlloc(&pinned, SIZE, CU_MEMHOSTALLOC_DEVICEMAP));
	MUST(cuMemHostGetFlags(&flags, pinned));
	CHECK(flags == CU_MEMHOSTALLOC_DEVICEMAP);
	MUST(cuMemHostGetDevicePointer(&on_device, pinned, 0));
	MUST(cuMemcpyHtoD(on_device, pattern, SIZE));
	CHECK(memcmp(pinned, pattern, SIZE) == 0);
	FAILS(INVALID_VALUE, cuMemFree(on_device));
	MUST(cuMemFreeHost(pinned));

	FAILS(INVALID_VALUE, cuMemHostGetDevicePointer(&on_device, pattern, 0));
	FAILS(NOT_SUPPORTED, cuMemHostRegister(pattern, SIZE, CU_MEMHOSTREGISTER_IOMEMORY));
	MUST(cuMemHostRegister(pattern, SIZE, CU_MEMHOSTREGISTER_PORTABLE));
	FAILS(HOST_MEMORY_ALREADY_REGISTERED, cuMemHostRegister(pattern, SIZE, 0));
	MUST(cuMemHostUnregister(pattern));
}

static void copies(void)
{
	CUdeviceptr first = allocate(), second = allocate();
	CUcontext here = current(), there = create_context(last_device);
	CUdeviceptr far = allocate();

	MUST(cuCtxPopCurrent(NULL));
	MUST(cuMemcpyHtoD(first + 1, pattern, SIZE - 3));
	MUST(cuMemcpyDtoD(second + 2, first + 1, SIZE - 3));
	MUST(cuMemcpyPeer(far + 3, there, second + 2, here, SIZE - 3));
	MUST(cuMemcpy(first, far + 3, SIZE - 3));
	CHECK(holds(first, pattern, SIZE - 3));

	MUST(cuMemcpyHtoD(0, NULL, 0));
	FAILS(INVALID_VALUE, cuMemcpyHtoD(first, NULL, 1));
	FAILS(INVALID_VALUE, cuMemcpyHtoD(first + 1, pattern, SIZE));
	FAILS(INVALID_VALUE, cuMemcpyDtoD(first, (CUdeviceptr)pattern, 1));
	MUST(cuCtxDestroy(there));
	FAILS(INVALID_CONTEXT, cuMemcpyPeer(first, there, second, here, 1));
}

static void memsets(void)
{
	CUdeviceptr address = allocate();

	MUST(cuMemsetD32(address, 0x64636261, 3));
	MUST(cuMemsetD16(address + 2, 0x7978, 3));
	MUST(cuMemsetD8(address + 9, '-', 1));
	CHECK(holds(address, "abxyxyxya-cd\0", 13));
	MUST(cuMemsetD32Async(address + 4, 0x34333231, 2, NULL));
	MUST(cuMemsetD16Async(address + 6, 0x5958, 1, NULL));
	MUST(cuMemsetD8Async(address + 1, '+', 2, NULL));
	CHECK(holds(address, "a++y12XY1234\0", 13));

	FAILS(INVALID_VALUE, cuMemsetD32(address + 2, 0, 1));
	FAILS(INVALID_VALUE, cuMemsetD32(address, 0, SIZE / 4 + 1));
	FAILS(INVALID_VALUE, cuMemsetD32(address, 0, SIZE_MAX / 4 + 2));
	FAILS(INVALID_VALUE, cuMemsetD8((CUdeviceptr)readback, 0, 1));
}

static void pointer_attributes(void)
{
	CUpointer_attribute wanted[] = {
		CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
		CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,   CU_POINTER_ATTRIBUTE_CONTEXT,
		CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
		CU_POINTER_ATTRIBUTE_HOST_POINTER,     CU_POINTER_ATTRIBUTE_BUFFER_ID,
	};
	unsigned int type, is_managed, yes = 1;
	unsigned long long id, first_id;
	CUcontext owner, context = create_context(last_device);
	CUdeviceptr base, address = allocate();
	void *host, *pinned;
	size_t size;
	int device;
	void *places[] = { &type, &is_managed, &device, &owner, &base, &size, &host, &id };

	MUST(cuPointerGetAttributes(8, wanted, places, address + 5));
	CHECK(type == CU_MEMORYTYPE_DEVICE && !is_managed && device == last_device);
	CHECK(owner == context && base == address && size == SIZE && !host);
	first_id = id;
	FAILS(INVALID_VALUE,
	      cuPointerGetAttribute(&host, CU_POINTER_ATTRIBUTE_HOST_POINTER, address));
	FAILS(NOT_SUPPORTED,
	      cuPointerGetAttribute(readback, CU_POINTER_ATTRIBUTE_P2P_TOKENS, address));
	MUST(cuPointerSetAttribute(&yes, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address));

	MUST(cuMemAllocHost(&pinned, SIZE));
	MUST(cuPointerGetAttributes(8, wanted, places, (CUdeviceptr)pinned));
	CHECK(type == CU_MEMORYTYPE_HOST && host == pinned && id != first_id);

	MUST(cuPointerGetAttributes(8, wanted, places, (CUdeviceptr)pattern));
	CHECK(!type && !owner && !base && !size && !host);
	FAILS(INVALID_VALUE, cuPointerGetAttribute(&type, wanted[0], (CUdeviceptr)pattern));
	MUST(cuCtxDestroy(context));
}

static void streams_and_events(void)
{
	CUdeviceptr first = allocate(), second = allocate();
	CUevent begin, copied, untimed;
	CUstream producer, consumer;
	unsigned char *pinned;
	unsigned int flags;
	float time = -1;

	MUST(cuMemAllocHost((void **)&pinned, 2 * SIZE));
	memcpy(pinned, pattern, SIZE);
	MUST(cuStreamCreate(&producer, CU_STREAM_NON_BLOCKING));
	MUST(cuStreamCreateWithPriority(&consumer, CU_STREAM_NON_BLOCKING, -1));
	MUST(cuStreamGetFlags(consumer, &flags));
	CHECK(flags == CU_STREAM_NON_BLOCKING);
	MUST(cuEventCreate(&begin, 0));
	MUST(cuEventCreate(&copied, CU_EVENT_BLOCKING_SYNC));
	MUST(cuEventCreate(&untimed, CU_EVENT_DISABLE_TIMING));
	MUST(cuEventQuery(begin));
	FAILS(INVALID_HANDLE, cuEventElapsedTime(&time, begin, copied));

	MUST(cuEventRecord(begin, producer));
	MUST(cuMemcpyHtoDAsync(first, pinned, SIZE, producer));
	MUST(cuMemcpyDtoDAsync(second, first, SIZE, producer));
	MUST(cuEventRecord(copied, producer));
	MUST(cuStreamWaitEvent(consumer, copied, 0));
	MUST(cuMemcpyAsync((CUdeviceptr)pinned + SIZE, second, SIZE, consumer));
	MUST(cuEventRecord(untimed, consumer));
	MUST(cuEventSynchronize(untimed));
	CHECK(memcmp(pinned + SIZE, pattern, SIZE) == 0);
	MUST(cuStreamQuery(consumer));
	MUST(cuEventElapsedTime(&time, begin, copied));
	CHECK(time >= 0);
	FAILS(INVALID_HANDLE, cuEventElapsedTime(&time, begin, untimed));

	MUST(cuEventDestroy(begin));
	MUST(cuStreamDestroy(producer));
	FAILS(INVALID_HANDLE, cuEventRecord(begin, consumer));
	FAILS(INVALID_HANDLE, cuEventRecord(copied, producer));
	FAILS(INVALID_HANDLE, cuStreamDestroy(NULL));
	FAILS(INVALID_HANDLE, cuStreamDestroy(CU_STREAM_PER_THREAD));
}

static void *count_on_own_stream(void *counter)
{
	CUdeviceptr address = (CUdeviceptr)counter;
	CUcontext context;
	unsigned int count;

	MUST(cuPointerGetAttribute(&context, CU_POINTER_ATTRIBUTE_CONTEXT, address));
	MUST(cuCtxSetCurrent(context));
	MUST(cuMemcpyDtoH(&count, address, sizeof(count)));
	MUST(cuMemsetD32Async(address, count + 1, 1, CU_STREAM_PER_THREAD));
	return NULL;
}

/* The driver gives a process 1,024 streams, so each thread's own must end with the thread. */
static void streams_of_threads(void)
{
	CUdeviceptr counter = allocate();
	unsigned int threads = 1100;

	for (unsigned int i = 0; i < threads; i++)
		in_another_thread(count_on_own_stream, (void *)counter);
	CHECK(holds(counter, &threads, sizeof(threads)));
}

static void exports(void)
{
	CUmemRangeHandleType type = CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
	CUdeviceptr address = allocate();
	void *pinned;
	int fd;

	MUST(cuMemAllocHost(&pinned, SIZE));
	FAILS(INVALID_VALUE,
	      cuMemGetHandleForAddressRange(&fd, (CUdeviceptr)pinned, PAGE, type, 0));
	FAILS(INVALID_VALUE, cuMemGetHandleForAddressRange(&fd, address + 1, PAGE, type, 0));
	FAILS(INVALID_VALUE, cuMemGetHandleForAddressRange(&fd, address, PAGE - 1, type, 0));
	FAILS(INVALID_VALUE, cuMemGetHandleForAddressRange(&fd, address, PAGE, type, 2));
	if (!attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)) {
		FAILS(NOT_SUPPORTED, cuMemGetHandleForAddressRange(&fd, address, PAGE, type, 0));
		puts("dma-buf is not supported");
		return;
	}
	FAILS(INVALID_VALUE, cuMemGetHandleForAddressRange(&fd, address + PAGE, SIZE, type, 0));
	MUST(cuMemGetHandleForAddressRange(&fd, address + PAGE, 2 * PAGE, type, 0));
	CHECK(lseek(fd, 0, SEEK_END) == 2 * PAGE);
	CHECK(close(fd) == 0);
	puts("dma-buf is supported");
}

static void refusals(void)
{
	CUdeviceptr address;
	CUmodule module;
	CUevent event;

	FAILS(NOT_SUPPORTED, cuModuleLoadData(&module, ""));
	FAILS(NOT_SUPPORTED, cuLaunchKernel(NULL, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL));
	FAILS(NOT_SUPPORTED, cuMemAllocManaged(&address, SIZE, CU_MEM_ATTACH_GLOBAL));
	FAILS(NOT_SUPPORTED,
	      cuEventCreate(&event, CU_EVENT_INTERPROCESS | CU_EVENT_DISABLE_TIMING));
}

static void child_of_fork(void)
{
	CUdeviceptr address = allocate();
	int status;

	MUST(cuMemcpyHtoD(address, pattern, SIZE));
	fflush(stdout);
	if (fork() == 0) {
		FAILS(NOT_INITIALIZED, cuInit(0));
		FAILS(NOT_INITIALIZED, cuMemFree(address));
		exit(0);
	}
	CHECK(wait(&status) > 0 && status == 0);
	CHECK(holds(address, pattern, SIZE));
}

int main(void)
{
	void (*const checks[])(void) = {
		devices, pci_addresses, allocation, stack_of_contexts,
		destroying_frees_only_its_own, primary_context, host_memory, copies, memsets,
		pointer_attributes, streams_and_events, streams_of_threads, exports, refusals,
		child_of_fork,
	};

	for (int i = 0; i < SIZE; i++)
		pattern[i] = i * 2654435761u >> 24;
	start();
	for (size_t i = 0; i < sizeof(checks) / sizeof(*checks); i++) {
		CUcontext context = create_context(0);

		checks[i]();
		MUST(cuCtxDestroy(context));
		CHECK(current() == NULL);
	}
	return 0;
}
