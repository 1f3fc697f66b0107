// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Finding, opening and closing GPUs, and how errors are reported. */
#include <stdio.h>
#include <sys/prctl.h>

#include "scenario.h"

SCENARIO(both_libraries_describe_the_same_gpus)
{
	cnuasDeviceProp properties[2];
	int count;

	MUST(cnuasGetDeviceCount(&count));
	CHECK_EQ(count, 2);
	for (int gpu = 0; gpu < count; gpu++) {
		cnuasDeviceProp *it = &properties[gpu];
		cnuasdev_info_t info;
		char address[32];

		memset(it, 0xff, sizeof(*it));
		MUST(cnuasGetDeviceProperties(it, gpu));
		MUST(cnuasdev_query_info(gpu, &info));
		CHECK(!strcmp(it->name, "CnuasGPU") && !strcmp(info.name, it->name));
		CHECK(!memcmp(it->uuid, info.uuid, sizeof(info.uuid)));
		CHECK_EQ(it->totalGlobalMem, 256 * MIB);
		CHECK_EQ(info.memory_size, 256 * MIB);
		CHECK(info.sm_count > 0);
		CHECK_EQ(it->multiProcessorCount, info.sm_count);
		CHECK_EQ(it->gpuId, info.gpu_id);
		CHECK_EQ(it->inProcess, info.in_process);
		CHECK_EQ(it->inProcess, access("/dev/cnuasgpu0", F_OK) != 0);
		CHECK_EQ(it->reserved[ARRAY_SIZE(it->reserved) - 1], 0);
		sprintf(address, "%04x:%02x:%02x.0", it->pciDomainID, it->pciBusID, it->pciDeviceID);
		CHECK(!strcmp(address, info.in_process ? "0000:00:00.0" : info.pci_bus_id));
	}
	CHECK(memcmp(properties[0].uuid, properties[1].uuid, sizeof(properties[0].uuid)));
}

SCENARIO(a_gpu_that_is_not_there_is_refused)
{
	const int numbers[] = { -1, 2, 63, 64, 1 << 30 };
	cnuasDeviceProp properties;
	cnuasdev_usage_t usage;
	cnuasdev_t device;
	int current;

	MUST(cnuasSetDevice(1));
	FOR_EACH(number, numbers) {
		CHECK_EQ(cnuasSetDevice(*number), cnuasErrorInvalidDevice);
		CHECK_EQ(cnuasGetDeviceProperties(&properties, *number), cnuasErrorInvalidDevice);
		CHECK_EQ(cnuasdev_open(*number, &device), CNUASDEV_ERROR_INVALID_DEVICE);
		CHECK_EQ(cnuasdev_query_usage(*number, &usage), CNUASDEV_ERROR_INVALID_DEVICE);
	}
	MUST(cnuasGetDevice(&current));
	CHECK_EQ(current, 1);
}

SCENARIO(a_result_needs_somewhere_to_go)
{
	size_t size;
	const cnuasError_t errors[] = {
		cnuasGetDeviceCount(NULL), cnuasGetDevice(NULL), cnuasGetDeviceProperties(NULL, 0),
		cnuasMalloc(NULL, 1), cnuasMallocHost(NULL, 1), cnuasMemGetInfo(&size, NULL),
		cnuasPointerGetAttributes(NULL, &size), cnuasGetDefaultStream(NULL),
		cnuasStreamCreate(NULL), cnuasEventCreate(NULL),
	};
	const cnuasdev_status_t statuses[] = {
		cnuasdev_get_device_count(NULL), cnuasdev_query_info(0, NULL),
		cnuasdev_query_usage(0, NULL), cnuasdev_open(0, NULL),
		cnuasdev_query_pointer(&size, NULL), cnuasdev_event_create(NULL),
	};

	FOR_EACH(error, errors)
		CHECK_EQ(*error, cnuasErrorInvalidValue);
	FOR_EACH(status, statuses)
		CHECK_EQ(*status, CNUASDEV_ERROR_INVALID_VALUE);
}

#define CHECK_NAMED(error) (CHECK(!strcmp(cnuasGetErrorName(error), #error)), named++)

SCENARIO(each_error_has_its_name_and_a_sentence)
{
	const char *unknown = cnuasGetErrorString(-1);
	int named = 0, known = 0;

	CHECK_NAMED(cnuasSuccess);
	CHECK_NAMED(cnuasErrorInvalidValue);
	CHECK_NAMED(cnuasErrorMemoryAllocation);
	CHECK_NAMED(cnuasErrorInitializationError);
	CHECK_NAMED(cnuasErrorInvalidMemcpyDirection);
	CHECK_NAMED(cnuasErrorInsufficientDriver);
	CHECK_NAMED(cnuasErrorDevicesUnavailable);
	CHECK_NAMED(cnuasErrorNoDevice);
	CHECK_NAMED(cnuasErrorInvalidDevice);
	CHECK_NAMED(cnuasErrorOperatingSystem);
	CHECK_NAMED(cnuasErrorInvalidResourceHandle);
	CHECK_NAMED(cnuasErrorNotReady);
	CHECK_NAMED(cnuasErrorIllegalAddress);
	CHECK_NAMED(cnuasErrorHostMemoryAlreadyRegistered);
	CHECK_NAMED(cnuasErrorHostMemoryNotRegistered);
	CHECK_NAMED(cnuasErrorNotPermitted);
	CHECK_NAMED(cnuasErrorNotSupported);
	CHECK_NAMED(cnuasErrorInvalidConfiguration);
	CHECK_NAMED(cnuasErrorInvalidKernelImage);
	CHECK_NAMED(cnuasErrorLinkFailure);
	CHECK_NAMED(cnuasErrorFileNotFound);
	CHECK_NAMED(cnuasErrorSymbolNotFound);
	CHECK_NAMED(cnuasErrorLaunchTimeout);
	CHECK_NAMED(cnuasErrorLaunchFailure);
	CHECK_NAMED(cnuasErrorUnknown);
	for (int number = -1; number < 2000; number++) {
		CHECK(*cnuasGetErrorName(number) && *cnuasdev_status_str(number));
		known += strcmp(cnuasGetErrorString(number), unknown) != 0;
	}
	CHECK_EQ(known, named);
}

SCENARIO(the_last_error_stays_until_it_is_taken)
{
	CHECK_EQ(cnuasGetLastError(), cnuasSuccess);
	CHECK_EQ(cnuasGetDevice(NULL), cnuasErrorInvalidValue);
	CHECK_EQ(cnuasSetDevice(7), cnuasErrorInvalidDevice);
	MUST(cnuasInit());
	CHECK_EQ(cnuasPeekAtLastError(), cnuasErrorInvalidDevice);
	CHECK_EQ(cnuasGetLastError(), cnuasErrorInvalidDevice);
	CHECK_EQ(cnuasGetLastError(), cnuasSuccess);
}

SCENARIO(the_last_close_frees_everything)
{
	uint64_t before = usage_of(0).memory_used;
	cnuasdev_t device, again;
	cnuasdev_stream_t stream;
	void *memory;

	MUST(cnuasdev_open(0, &device));
	MUST(cnuasdev_open(0, &again));
	CHECK(device == again);
	MUST(cnuasdev_alloc(device, MIB, &memory));
	MUST(cnuasdev_stream_create(device, 0, &stream));
	MUST(cnuasdev_close(again));
	MUST(cnuasdev_fill_async(stream, memory, 1, MIB));
	CHECK_EQ(usage_of(0).memory_used, before + MIB);

	MUST(cnuasdev_close(device));
	CHECK_EQ(usage_of(0).memory_used, before);
	CHECK_EQ(cnuasdev_free(memory), CNUASDEV_ERROR_INVALID_VALUE);
	CHECK_EQ(cnuasdev_stream_query(stream), CNUASDEV_ERROR_INVALID_HANDLE);
	CHECK_EQ(cnuasdev_alloc(device, 1, &memory), CNUASDEV_ERROR_INVALID_HANDLE);
	CHECK_EQ(cnuasdev_close(device), CNUASDEV_ERROR_INVALID_HANDLE);
	CHECK_EQ(cnuasdev_synchronize(NULL), CNUASDEV_ERROR_INVALID_HANDLE);
}

SCENARIO(the_runtime_starts_again_after_a_shutdown)
{
	uint64_t before = usage_of(0).memory_used + usage_of(1).memory_used;

	MUST(cnuasShutdown());
	for (int round = 0; round < 3; round++) {
		MUST(cnuasInit());
		MUST(cnuasInit());
		for (int gpu = 0; gpu < 2; gpu++)
			check_all(device_memory(gpu, PAGE), 0, PAGE);
		keep_busy(NULL);
		MUST(cnuasShutdown());
		CHECK_EQ(usage_of(0).memory_used + usage_of(1).memory_used, before);
	}
}

SCENARIO(a_process_is_listed_once_it_has_opened_a_gpu)
{
	cnuasdev_process_t process;
	size_t count;

	MUST(prctl(PR_SET_NAME, "a long, odd name"));
	MUST(cnuasdev_query_processes(1, NULL, 0, &count));
	CHECK_EQ(count, 0);
	device_memory(1, 3 * MIB);
	MUST(cnuasdev_query_processes(1, NULL, 0, &count));
	CHECK_EQ(count, 1);
	MUST(cnuasdev_query_processes(1, &process, 1, &count));
	CHECK_EQ(process.pid, getpid());
	CHECK_EQ(process.memory_used, 3 * MIB);
	CHECK(!strcmp(process.name, "a long, odd nam"));
}
