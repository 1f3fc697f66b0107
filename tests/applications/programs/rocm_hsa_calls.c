// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * rocm_hsa_calls GPUS MEMORY
 *
 * Calls our libhsa-runtime64 through AMD's headers, on a machine that has GPUS GPUs with MEMORY bytes
 * each.
 */
#include <hip/hip_runtime_api.h>
#include <hsa/hsa_ext_amd.h>
#include <stdbool.h>
#include <stddef.h>

#include "rocm_checks.h"

#define SIZE (MIB + 4)
#define AGENT_INFO(agent, which, value) OK(hsa_agent_get_info(agent, (hsa_agent_info_t)(which), value))

static hsa_agent_t agents[9], cpu, gpu;
static hsa_amd_memory_pool_t host_pool, gpu_pool;
static int agent_count;
static uint8_t *data, *device, found[SIZE];

static hsa_status_t add_agent(hsa_agent_t agent, void *count)
{
	agents[(*(int *)count)++] = agent;
	return HSA_STATUS_SUCCESS;
}

static hsa_status_t take_pool(hsa_amd_memory_pool_t pool, void *result)
{
	*(hsa_amd_memory_pool_t *)result = pool;
	return HSA_STATUS_INFO_BREAK;
}

static void find_agents(int gpus)
{
	uint32_t location, domain, units;
	hsa_device_type_t type;
	hipDeviceProp_t hip;
	char name[64];

	OK(hsa_iterate_agents(add_agent, &agent_count));
	CHECK(agent_count == 1 + gpus);
	cpu = agents[0];
	gpu = agents[gpus];
	AGENT_INFO(cpu, HSA_AGENT_INFO_DEVICE, &type);
	CHECK(type == HSA_DEVICE_TYPE_CPU);
	AGENT_INFO(gpu, HSA_AGENT_INFO_DEVICE, &type);
	CHECK(type == HSA_DEVICE_TYPE_GPU);
	AGENT_INFO(gpu, HSA_AGENT_INFO_NAME, name);
	CHECK(!strcmp(name, "CnuasGPU"));
	AGENT_INFO(gpu, HSA_AMD_AGENT_INFO_PRODUCT_NAME, name);
	CHECK(!strcmp(name, "CnuasGPU"));

	OK(hipGetDeviceProperties(&hip, gpus - 1));
	AGENT_INFO(gpu, HSA_AMD_AGENT_INFO_BDFID, &location);
	AGENT_INFO(gpu, HSA_AMD_AGENT_INFO_DOMAIN, &domain);
	AGENT_INFO(gpu, HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT, &units);
	CHECK((int)location == (hip.pciBusID << 8 | hip.pciDeviceID << 3));
	CHECK((int)domain == hip.pciDomainID && (int)units == hip.multiProcessorCount);
	GIVES(HSA_STATUS_ERROR_INVALID_AGENT,
	      hsa_agent_get_info((hsa_agent_t){ gpu.handle + 1 }, HSA_AGENT_INFO_NAME, name));
	GIVES(HSA_STATUS_ERROR_INVALID_ARGUMENT, hsa_agent_get_info(gpu, HSA_AGENT_INFO_NAME, NULL));
}

static void find_pools(size_t memory_size)
{
	hsa_amd_memory_pool_link_info_t link;
	hsa_amd_memory_pool_access_t access;
	uint32_t flags;
	size_t size;

	GIVES(HSA_STATUS_INFO_BREAK, hsa_amd_agent_iterate_memory_pools(cpu, take_pool, &host_pool));
	GIVES(HSA_STATUS_INFO_BREAK, hsa_amd_agent_iterate_memory_pools(gpu, take_pool, &gpu_pool));
	OK(hsa_amd_memory_pool_get_info(gpu_pool, HSA_AMD_MEMORY_POOL_INFO_SIZE, &size));
	OK(hsa_amd_memory_pool_get_info(gpu_pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags));
	CHECK(size == memory_size && flags == HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED);
	OK(hsa_amd_agent_memory_pool_get_info(cpu, gpu_pool, HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS,
					      &access));
	CHECK(access == HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED);
	OK(hsa_amd_agent_memory_pool_get_info(gpu, host_pool,
					      HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO, &link));
	CHECK(link.link_type == HSA_AMD_LINK_INFO_TYPE_PCIE);

	GIVES(HSA_STATUS_ERROR_INVALID_ALLOCATION,
	      hsa_amd_memory_pool_allocate(gpu_pool, memory_size + 1, 0, (void **)&device));
	GIVES(HSA_STATUS_ERROR_INVALID_MEMORY_POOL,
	      hsa_amd_memory_pool_allocate((hsa_amd_memory_pool_t){ gpu.handle }, 1, 0,
					   (void **)&device));
	OK(hsa_amd_memory_pool_allocate(gpu_pool, SIZE, 0, (void **)&device));
	GIVES(HSA_STATUS_ERROR_OUT_OF_RESOURCES,
	      hsa_amd_memory_pool_allocate(gpu_pool, memory_size, 0, (void **)&device));
	CHECK(!is_readable(device));
	OK(hsa_amd_agents_allow_access(1, &gpu, NULL, device));
	GIVES(HSA_STATUS_ERROR, hsa_amd_agents_allow_access(1, &cpu, NULL, device));
}

static void pointers(void)
{
	hsa_amd_pointer_info_t info = { .size = sizeof(info) };
	hsa_agent_t *accessible;
	uint32_t count;
	void *host;

	OK(hsa_amd_pointer_info(device + 5, &info, malloc, &count, &accessible));
	CHECK(info.size == sizeof(info) && info.type == HSA_EXT_POINTER_TYPE_HSA);
	CHECK(info.agentBaseAddress == device && !info.hostBaseAddress && info.sizeInBytes == SIZE);
	CHECK(info.agentOwner.handle == gpu.handle);
	CHECK(info.global_flags == HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED);
	CHECK(count == 1 && accessible[0].handle == gpu.handle);

	OK(hsa_amd_memory_pool_allocate(host_pool, 1, 0, &host));
	OK(hsa_amd_pointer_info(host, &info, NULL, NULL, NULL));
	CHECK(info.hostBaseAddress == host && info.agentOwner.handle == cpu.handle);
	OK(hsa_amd_memory_pool_free(host));

	OK(hsa_amd_pointer_info(NULL, &info, NULL, NULL, NULL));
	CHECK(info.type == HSA_EXT_POINTER_TYPE_UNKNOWN);

	/* An older header has a shorter structure. */
	info.size = offsetof(hsa_amd_pointer_info_t, global_flags);
	info.global_flags = 77;
	OK(hsa_amd_pointer_info(data, &info, NULL, NULL, NULL));
	CHECK(info.type == HSA_EXT_POINTER_TYPE_UNKNOWN && info.global_flags == 77);

	OK(hsa_amd_memory_lock(data, SIZE, NULL, 0, &host));
	OK(hsa_memory_copy(device, host, SIZE));
	OK(hsa_amd_memory_unlock(data));
	OK(hipMemcpy(found, device, SIZE, hipMemcpyDeviceToHost));
	CHECK(!memcmp(found, data, SIZE));
	GIVES(HSA_STATUS_ERROR_INVALID_ARGUMENT, hsa_amd_memory_lock(device, 1, NULL, 0, &host));
}

static hsa_signal_value_t wait_below(hsa_signal_t signal, int value, uint64_t ticks)
{
	return hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_LT, value, ticks,
					 HSA_WAIT_STATE_BLOCKED);
}

static void signals_and_copies(void)
{
	hsa_signal_t gate, done;

	OK(hsa_signal_create(1, 0, NULL, &gate));
	OK(hsa_signal_create(0, 1, &cpu, &done));
	hsa_signal_add_relaxed(done, 7);
	hsa_signal_and_relaxed(done, 6);
	CHECK(hsa_signal_cas_relaxed(done, 5, 0) == 6 && hsa_signal_exchange_relaxed(done, 2) == 6);

	/* The second copy reads what the fill wrote, although it was asked for first. */
	OK(hsa_amd_memory_async_copy(device, gpu, data + 1, cpu, SIZE - 1, 0, NULL, done));
	CHECK(wait_below(done, 2, UINT64_MAX) == 1);
	OK(hsa_amd_memory_async_copy(found, cpu, device, gpu, SIZE - 1, 1, &gate, done));
	CHECK(wait_below(done, 1, 1000) == 1);
	OK(hsa_amd_memory_fill(device, 0x64636261, 2));
	hsa_signal_store_screlease(gate, 0);
	CHECK(wait_below(done, 1, UINT64_MAX) == 0);
	CHECK(!memcmp(found, "abcdabcd", 8) && !memcmp(found + 8, data + 9, SIZE - 9));

	GIVES(HSA_STATUS_ERROR_INVALID_ARGUMENT,
	      hsa_amd_memory_async_copy(device + 1, gpu, data, cpu, SIZE, 0, NULL, done));
	OK(hsa_signal_destroy(done));
	GIVES(HSA_STATUS_ERROR_INVALID_SIGNAL, hsa_signal_destroy(done));
	GIVES(HSA_STATUS_ERROR_INVALID_SIGNAL,
	      hsa_amd_memory_async_copy(device, gpu, data, cpu, 1, 0, NULL, done));
}

static void export_dmabuf(void)
{
	bool is_supported;
	uint64_t offset;
	int fd;

	OK(hsa_system_get_info(HSA_AMD_SYSTEM_INFO_DMABUF_SUPPORTED, &is_supported));
	GIVES(is_supported ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR_INVALID_AGENT,
	      hsa_amd_portable_export_dmabuf(device + 4099, 100, &fd, &offset));
	if (is_supported) {
		CHECK(offset % 4096 == 3 && lseek(fd, 0, SEEK_END) >= (off_t)offset + 100);
		OK(hsa_amd_portable_close_dmabuf(fd));
	}
	GIVES(HSA_STATUS_ERROR_INVALID_ALLOCATION,
	      hsa_amd_portable_export_dmabuf(data, 100, &fd, &offset));
	printf("dma-buf: %s\n", is_supported ? "exported" : "refused");
}

int main(int argc, char **argv)
{
	hsa_queue_t *queue;
	const char *text;

	if (argc != 3)
		errx(2, "usage: rocm_hsa_calls GPUS MEMORY");
	data = pattern(SIZE, 1);

	GIVES(HSA_STATUS_ERROR_NOT_INITIALIZED, hsa_iterate_agents(add_agent, &agent_count));
	OK(hsa_init());
	find_agents(atoi(argv[1]));
	find_pools(strtoul(argv[2], NULL, 0));
	pointers();
	signals_and_copies();
	export_dmabuf();
	GIVES(HSA_STATUS_ERROR, hsa_queue_create(gpu, 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue));
	OK(hsa_status_string(HSA_STATUS_ERROR, &text));
	CHECK(strstr(text, "not supported"));
	OK(hsa_amd_memory_pool_free(device));
	GIVES(HSA_STATUS_ERROR_INVALID_ARGUMENT, hsa_amd_memory_pool_free(device));
	OK(hsa_shut_down());
	GIVES(HSA_STATUS_ERROR_NOT_INITIALIZED, hsa_shut_down());
	puts("HSA's calls are right");
	return 0;
}
