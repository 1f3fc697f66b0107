// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * hip_calls GPUS MEMORY
 *
 * Calls our libamdhip64 through AMD's header, on a machine that has GPUS GPUs with MEMORY bytes each.
 */
#include <cnuasrt.h>
#include <hip/hip_runtime_api.h>
#include <signal.h>
#include <sys/wait.h>

#include "rocm_checks.h"

#define SIZE (MIB + 3)

/* hipcc's generated code declares these itself. */
void **__hipRegisterFatBinary(const void *data);
void __hipRegisterVar(void **modules, void *variable, char *host_name, char *device_name, int is_extern,
		      size_t size, int is_constant, int is_global);
void __hipUnregisterFatBinary(void **modules);

static int gpus;
static size_t memory_size;
static uint8_t *data, found[SIZE];

static uint8_t *on_device(size_t size)
{
	void *memory;

	OK(hipMalloc(&memory, size));
	return memory;
}

static int holds(const void *device, const void *expected, size_t size)
{
	memset(found, 0xee, size);
	OK(hipMemcpy(found, device, size, hipMemcpyDeviceToHost));
	return !memcmp(found, expected, size);
}

static size_t free_memory(void)
{
	size_t free, total;

	OK(hipMemGetInfo(&free, &total));
	CHECK(total == memory_size);
	return free;
}

static int attribute(hipDeviceAttribute_t which)
{
	int value = -1;

	OK(hipDeviceGetAttribute(&value, which, 0));
	return value;
}

static void devices(void)
{
	unsigned int flags;
	int number;

	OK(hipInit(0));
	OK(hipRuntimeGetVersion(&number));
	CHECK(number / 100000 == HIP_VERSION / 100000);
	OK(hipGetDeviceCount(&number));
	CHECK(number == gpus);
	GIVES(hipErrorInvalidDevice, hipSetDevice(gpus));
	GIVES(hipErrorInvalidDevice, hipSetDevice(-1));
	OK(hipSetDevice(gpus - 1));
	OK(hipGetDevice(&number));
	CHECK(number == gpus - 1);
	OK(hipSetDevice(0));
	OK(hipSetDeviceFlags(hipDeviceScheduleYield | hipDeviceMapHost));
	OK(hipGetDeviceFlags(&flags));
	CHECK(flags == (hipDeviceScheduleYield | hipDeviceMapHost));
	OK(hipDeviceCanAccessPeer(&number, 0, gpus - 1));
	CHECK(number == 0);
}

static void properties(void)
{
	struct {
		hipDeviceProp_t all;
		char after;
	} guarded;
	hipDeviceProp_t *all = &guarded.all;
	char text[32], address[32];
	int number;

	memset(&guarded, 1, sizeof(guarded));
	OK(hipGetDeviceProperties(all, 0));
	CHECK(guarded.after == 1 && all->pageableMemoryAccessUsesHostPageTables == 0);
	CHECK(!strcmp(all->name, "CnuasGPU") && !strcmp(all->gcnArchName, "CnuasGPU"));
	CHECK(all->totalGlobalMem == memory_size && all->memPitch == memory_size);
	CHECK(all->canMapHostMemory == 1 && !all->managedMemory && !all->isLargeBar);
	CHECK(all->multiProcessorCount > 0 && all->maxThreadsPerBlock == 0);

	CHECK(attribute(hipDeviceAttributeMultiprocessorCount) == all->multiProcessorCount);
	CHECK(attribute(hipDeviceAttributeTotalGlobalMem) == (int)memory_size);
	CHECK(attribute(hipDeviceAttributeMaxPitch) == (int)memory_size);
	CHECK(attribute(hipDeviceAttributePciBusId) == all->pciBusID);
	CHECK(attribute(hipDeviceAttributePciDeviceId) == all->pciDeviceID);
	CHECK(attribute(hipDeviceAttributeUnifiedAddressing) == 1);
	CHECK(attribute(hipDeviceAttributeCanMapHostMemory) == 1);
	CHECK(attribute(hipDeviceAttributeManagedMemory) == 0);
	CHECK(attribute(hipDeviceAttributeWallClockRate) == 0);
	GIVES(hipErrorInvalidValue,
	      hipDeviceGetAttribute(&number, hipDeviceAttributeCudaCompatibleEnd, 0));

	OK(hipDeviceGetName(text, sizeof(text), 0));
	CHECK(!strcmp(text, "CnuasGPU"));
	GIVES(hipErrorInvalidValue, hipDeviceGetName(text, strlen("CnuasGPU"), 0));
	OK(hipDeviceGetPCIBusId(text, sizeof(text), 0));
	snprintf(address, sizeof(address), "%04x:%02x:%02x.0", all->pciDomainID, all->pciBusID,
		 all->pciDeviceID);
	CHECK(!strcmp(text, address));
	OK(hipDeviceGetByPCIBusId(&number, address));
	CHECK(number == 0);
	GIVES(hipErrorInvalidValue, hipDeviceGetByPCIBusId(&number, "0:é:"));
	printf("%s is at %s\n", all->name, address);
}

static void allocation(void)
{
	size_t before = free_memory();
	uint8_t *device = on_device(MIB);
	void *other = &other;

	CHECK(free_memory() <= before - MIB);
	GIVES(hipErrorOutOfMemory, hipMalloc(&other, memory_size));
	CHECK(!other);
	GIVES(hipErrorOutOfMemory, hipMalloc(&other, SIZE_MAX));
	GIVES(hipErrorInvalidValue, hipMalloc(NULL, 1));
	CHECK(!on_device(0));
	OK(hipFree(NULL));
	GIVES(hipErrorInvalidValue, hipFree(device + 1));
	GIVES(hipErrorInvalidValue, hipFree(data));
	GIVES(hipErrorInvalidValue, hipHostFree(device));
	OK(hipFree(device));
	GIVES(hipErrorInvalidValue, hipFree(device));
	GIVES(hipErrorInvalidValue, hipMemcpy(device, data, 1, hipMemcpyHostToDevice));
	CHECK(free_memory() == before);
}

static void leave(int signal)
{
	_exit(signal);
}

/* The child allocates for itself, because it does not inherit its parent's device memory. */
static void touching_device_memory_faults(void)
{
	pid_t child = fork();
	int status;

	if (child == 0) {
		volatile uint8_t *device = on_device(1);

		signal(SIGSEGV, leave);
		_exit(*device);
	}
	CHECK(waitpid(child, &status, 0) == child);
	CHECK(WIFEXITED(status) && WEXITSTATUS(status) == SIGSEGV);
}

static void copies(void)
{
	uint8_t *first = on_device(SIZE), *second = on_device(SIZE), *far;

	OK(hipMemcpy(first, data, SIZE, hipMemcpyHostToDevice));
	OK(hipMemcpy(second, first + 1, SIZE - 1, hipMemcpyDefault));
	CHECK(holds(second, data + 1, SIZE - 1));
	OK(hipMemcpyHtoD(first, data + 2, 100));
	OK(hipMemcpyDtoD(second, first, 100));
	OK(hipMemcpyDtoH(found, second, 100));
	CHECK(!memcmp(found, data + 2, 100));
	OK(hipMemcpy(found, data + 3, 100, hipMemcpyHostToHost));
	CHECK(!memcmp(found, data + 3, 100));
	OK(hipMemcpy(NULL, NULL, 0, hipMemcpyHostToDevice));
	GIVES(hipErrorInvalidValue, hipMemcpy(first + 1, data, SIZE, hipMemcpyHostToDevice));
	GIVES(hipErrorInvalidValue, hipMemcpy(first, NULL, 1, hipMemcpyHostToDevice));
	GIVES(hipErrorInvalidMemcpyDirection, hipMemcpy(first, data, 1, hipMemcpyDefault + 1));

	OK(hipSetDevice(gpus - 1));
	far = on_device(SIZE);
	OK(hipSetDevice(0));
	OK(hipMemcpyWithStream(first, data, SIZE, hipMemcpyHostToDevice, NULL));
	OK(hipMemcpyPeer(far, gpus - 1, first, 0, SIZE));
	CHECK(holds(far, data, SIZE));
	GIVES(hipErrorInvalidDevice, hipMemcpyPeer(far, gpus, first, 0, SIZE));
	OK(hipMemset(far, 'x', 2));
	CHECK(holds(far, "xx", 2));
	OK(hipFree(far));
}

static void fills(void)
{
	uint8_t *device = on_device(16);

	OK(hipMemset(device, 0x100 + '.', 16));
	OK(hipMemsetD8(device + 1, 'a', 1));
	OK(hipMemsetD16(device + 2, 'b' | 'c' << 8, 3));
	OK(hipMemsetD32Async(device + 8, 'd' | 'e' << 8 | 'f' << 16 | 'g' << 24, 1, NULL));
	CHECK(holds(device, ".abcbcbcdefg....", 16));
	GIVES(hipErrorInvalidValue, hipMemset(device, 0, 17));
	GIVES(hipErrorInvalidValue, hipMemsetD32(device, 0, SIZE_MAX / 4 + 2));
	GIVES(hipErrorInvalidValue, hipMemset(found, 0, 1));
}

static void rectangles(void)
{
	char rows[] = "............";
	size_t pitch;
	void *device;

	OK(hipMallocPitch(&device, &pitch, 3, 3));
	CHECK(pitch >= 3);
	OK(hipMemcpy2D(device, pitch, "abcdefghi", 3, 3, 3, hipMemcpyHostToDevice));
	OK(hipMemset2D(device, pitch, '-', 1, 2));
	OK(hipMemcpy2D(rows, 4, device, pitch, 3, 3, hipMemcpyDeviceToHost));
	CHECK(!strcmp(rows, "-bc.-ef.ghi."));
	GIVES(hipErrorInvalidPitchValue, hipMemcpy2D(rows, 2, device, pitch, 3, 3, hipMemcpyDefault));
	GIVES(hipErrorInvalidValue, hipMemcpy2D(found, 4, device, pitch, 3, 99, hipMemcpyDefault));
	GIVES(hipErrorInvalidValue, hipMemset2D(device, SIZE_MAX, 0, 1, 3));
}

static void pointers(void)
{
	uint8_t *device = on_device(SIZE), *pinned;
	hipPointerAttribute_t all;
	unsigned int number;
	void *address;
	size_t size;

	OK(hipPointerGetAttributes(&all, device + 5));
	CHECK(all.type == hipMemoryTypeDevice && all.device == 0 && !all.isManaged);
	CHECK(all.devicePointer == device + 5 && !all.hostPointer);
	OK(hipMemGetAddressRange(&address, &size, device + 5));
	CHECK(address == device && size == SIZE);
	OK(hipPointerGetAttribute(&number, HIP_POINTER_ATTRIBUTE_MEMORY_TYPE, device));
	CHECK(number == hipMemoryTypeDevice);
	OK(hipPointerGetAttribute(&address, HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR, device + 9));
	OK(hipPointerGetAttribute(&size, HIP_POINTER_ATTRIBUTE_RANGE_SIZE, device + 9));
	OK(hipPointerGetAttribute(&number, HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL, device + 9));
	CHECK(address == device && size == SIZE && number == 0);
	GIVES(hipErrorInvalidValue, hipPointerGetAttributes(&all, data));

	OK(hipHostMalloc((void **)&pinned, SIZE, hipHostMallocMapped | hipHostMallocCoherent));
	OK(hipPointerGetAttributes(&all, pinned + 5));
	CHECK(all.type == hipMemoryTypeHost && all.hostPointer == pinned + 5);
	CHECK(all.allocationFlags == (hipHostMallocMapped | hipHostMallocCoherent));
	OK(hipHostGetDevicePointer(&address, pinned, 0));
	CHECK(address == pinned);
	GIVES(hipErrorInvalidValue, hipFree(pinned));
	OK(hipHostFree(pinned));
	GIVES(hipErrorInvalidValue,
	      hipHostMalloc(&address, 1, hipHostMallocCoherent | hipHostMallocNonCoherent));

	OK(hipHostRegister(data, SIZE, hipHostRegisterPortable));
	GIVES(hipErrorHostMemoryAlreadyRegistered, hipHostRegister(data + 1, 1, 0));
	OK(hipHostGetFlags(&number, data + 1));
	CHECK(number == hipHostRegisterPortable);
	OK(hipMemcpyAsync(device, data, SIZE, hipMemcpyHostToDevice, hipStreamPerThread));
	OK(hipHostUnregister(data));
	CHECK(holds(device, data, SIZE));
	GIVES(hipErrorHostMemoryNotRegistered, hipHostUnregister(data));
}

static void streams_and_events(void)
{
	uint8_t *device = on_device(SIZE), *pinned;
	hipEvent_t start, uploaded, untimed;
	hipStream_t upload, download;
	unsigned int flags;
	float time = -1;

	OK(hipHostMalloc((void **)&pinned, 2 * SIZE, hipHostMallocDefault));
	memcpy(pinned, data, SIZE);
	OK(hipStreamCreate(&upload));
	OK(hipStreamCreateWithFlags(&download, hipStreamNonBlocking));
	OK(hipStreamGetFlags(download, &flags));
	CHECK(flags == hipStreamNonBlocking);
	OK(hipEventCreate(&start));
	OK(hipEventCreateWithFlags(&uploaded, hipEventBlockingSync));
	OK(hipEventCreateWithFlags(&untimed, hipEventDisableTiming));

	OK(hipEventRecord(start, upload));
	OK(hipMemcpyHtoDAsync(device, pinned, SIZE, upload));
	OK(hipEventRecord(uploaded, upload));
	OK(hipStreamWaitEvent(download, uploaded, 0));
	OK(hipMemcpyDtoHAsync(pinned + SIZE, device, SIZE, download));
	OK(hipEventRecord(untimed, download));
	OK(hipEventSynchronize(untimed));
	CHECK(!memcmp(pinned + SIZE, data, SIZE));
	OK(hipStreamSynchronize(upload));
	OK(hipStreamQuery(upload));
	OK(hipEventQuery(uploaded));
	OK(hipEventElapsedTime(&time, start, uploaded));
	CHECK(time >= 0);
	GIVES(hipErrorInvalidHandle, hipEventElapsedTime(&time, start, untimed));

	OK(hipEventDestroy(start));
	OK(hipStreamDestroy(upload));
	GIVES(hipErrorInvalidHandle, hipEventQuery(start));
	GIVES(hipErrorInvalidHandle, hipStreamSynchronize(upload));
	GIVES(hipErrorInvalidHandle, hipStreamDestroy(NULL));
	OK(hipDeviceSynchronize());
}

/* The earlier steps have left memory, streams and events behind. */
static void reset_spares_libcnuasrt(void)
{
	hipStream_t stream;
	void *ours = on_device(SIZE), *theirs;

	OK(cnuasMalloc(&theirs, MIB));
	OK(cnuasMemcpy(ours, data, SIZE, cnuasMemcpyHostToDevice));
	OK(hipMemcpy(theirs, ours, MIB, hipMemcpyDeviceToDevice));
	OK(hipStreamCreate(&stream));
	OK(hipDeviceReset());
	GIVES(hipErrorInvalidValue, hipFree(ours));
	GIVES(hipErrorInvalidHandle, hipStreamQuery(stream));
	CHECK(holds(theirs, data, MIB));
	OK(hipFree(theirs));
	CHECK(free_memory() == memory_size);
}

#define IS_NAMED(error) CHECK(!strcmp(hipGetErrorName(error), #error))

static void errors(void)
{
	IS_NAMED(hipSuccess);
	IS_NAMED(hipErrorNotInitialized);
	IS_NAMED(hipErrorInsufficientDriver);
	IS_NAMED(hipErrorNoDevice);
	IS_NAMED(hipErrorOperatingSystem);
	IS_NAMED(hipErrorNotReady);
	IS_NAMED(hipErrorIllegalAddress);
	IS_NAMED(hipErrorContextIsDestroyed);
	IS_NAMED(hipErrorUnknown);
	CHECK(!strcmp(hipGetErrorString(hipErrorOutOfMemory), "out of memory"));

	GIVES(hipErrorInvalidDevice, hipSetDevice(gpus));
	OK(hipSetDevice(0));
	GIVES(hipErrorInvalidDevice, hipPeekAtLastError());
	GIVES(hipErrorInvalidDevice, hipGetLastError());
	OK(hipGetLastError());
}

static void the_rest_is_not_supported(void)
{
	void **binary = __hipRegisterFatBinary(data), *managed;
	dim3 one = { 1, 1, 1 };
	hipModule_t module;
	hipGraph_t graph;

	CHECK(binary);
	__hipRegisterVar(binary, &gpus, "gpus", "gpus", 0, sizeof(gpus), 0, 0);
	OK(hipGetLastError());
	GIVES(hipErrorNotSupported, __hipPushCallConfiguration(one, one, 0, NULL));
	GIVES(hipErrorNotSupported, hipGetLastError());
	GIVES(hipErrorNotSupported, hipLaunchKernel(data, one, one, NULL, 0, NULL));
	GIVES(hipErrorNotSupported, hipModuleLoadData(&module, data));
	GIVES(hipErrorNotSupported, hipGraphCreate(&graph, 0));
	GIVES(hipErrorNotSupported, hipMallocManaged(&managed, 1, hipMemAttachGlobal));
	CHECK(hipCreateChannelDesc(8, 0, 0, 0, hipChannelFormatKindFloat).f ==
	      hipChannelFormatKindFloat);
	__hipUnregisterFatBinary(binary);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: hip_calls GPUS MEMORY");
	gpus = atoi(argv[1]);
	memory_size = strtoul(argv[2], NULL, 0);
	data = pattern(SIZE, 1);

	devices();
	properties();
	allocation();
	touching_device_memory_faults();
	copies();
	fills();
	rectangles();
	pointers();
	streams_and_events();
	reset_spares_libcnuasrt();
	errors();
	the_rest_is_not_supported();
	puts("HIP's calls are right");
	return 0;
}
