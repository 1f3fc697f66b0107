// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Registering GPU memory, and RDMA within one guest. */
#include <dirent.h>
#include <stddef.h>

#include "mirror.h"

/* libcnuaspeermem finds the program's libibverbs through this field. */
_Static_assert(offsetof(struct verbs_context, context) -
	       offsetof(struct verbs_context, create_cq_ex) == 15 * sizeof(void *));

static struct ibv_send_wr between(enum ibv_wr_opcode opcode, struct mirrored *local,
				  struct mirrored *remote)
{
	return request(opcode, &local->on_gpu, target_of(&remote->on_gpu, remote->region->rkey));
}

/* A write from GPU 0 to GPU 1, and a read from there back into GPU 0. */
SCENARIO(loopback_between_two_gpus)
{
	struct pair pair = pair_connect(node, defaults);
	struct mirrored source = mirrored_create(node, 0, MIB + 3, 3, 1);
	struct mirrored middle = mirrored_create(node, 1, MIB + 3, 1, 2);
	struct mirrored sink = mirrored_create(node, 0, MIB + 3, 2, 3);
	uint64_t before;

	mirrored_fill(&source, 9);
	before = bytes_through_ram();
	complete(&pair.requester, between(IBV_WR_RDMA_WRITE, &source, &middle));
	complete(&pair.requester, between(IBV_WR_RDMA_READ, &sink, &middle));
	CHECK_EQ(bytes_through_ram(), before);
	mirrored_check(&middle, 9);
	mirrored_check(&sink, 9);
	mirrored_destroy(&source);
	mirrored_destroy(&middle);
	mirrored_destroy(&sink);
	pair_destroy(&pair);
}

static void ram_and_a_gpu_exchange_messages(struct node *node, struct pair *pair)
{
	struct mirrored message = mirrored_create(node, 0, PAIR_LENGTH, 1, 4);
	struct target on_gpu = target_of(&message.on_gpu, message.region->rkey);

	complete(&pair->requester, request(IBV_WR_RDMA_WRITE, &pair->source.message, on_gpu));
	mirrored_check(&message, 1);
	complete(&pair->requester, request(IBV_WR_RDMA_READ, &pair->sink.message, on_gpu));
	pair_check_arrival(pair);
	mirrored_destroy(&message);
}

/* The dma-buf has whole pages, but the key must reach only the bytes that were asked for. */
static void a_region_ends_where_it_was_told(struct node *node, struct pair *pair)
{
	struct mirrored message = mirrored_create(node, 0, PAIR_LENGTH, 1, 5);
	uintptr_t start = (uintptr_t)message.on_gpu.start, end = (uintptr_t)message.on_gpu.end;
	uintptr_t addresses[] = { start - 1, end - PAIR_LENGTH + 1, start % PAGE };

	FOR_EACH(address, addresses) {
		struct target target = { *address, message.region->rkey };

		pair_fail(pair, request(IBV_WR_RDMA_WRITE, &pair->source.message, target),
			  IBV_WC_REM_ACCESS_ERR);
	}
	mirrored_check_blank(&message);
	mirrored_destroy(&message);
}

SCENARIO(between_ram_and_a_gpu)
{
	struct pair pair = pair_connect(node, defaults);

	ram_and_a_gpu_exchange_messages(node, &pair);
	step("writes that leave the region");
	a_region_ends_where_it_was_told(node, &pair);
	pair_destroy(&pair);
}

static int open_files(void)
{
	DIR *folder = MADE(opendir("/proc/self/fd"));
	int count = 0;

	while (readdir(folder))
		count++;
	MUST(closedir(folder));
	return count;
}

SCENARIO(only_a_dmabuf_registers_device_memory)
{
	uint64_t used = usage_of(0).memory_used;
	char *memory = device_memory(0, 2 * PAGE + 10);
	int files = open_files();
	struct ibv_mr *region;

	CHECK_REFUSED(ibv_reg_mr(node->pd, memory, PAGE, FULL_ACCESS), EFAULT);
	CHECK_REFUSED(ibv_reg_mr(node->pd, memory, PAGE, 0), EFAULT);
	CHECK_REFUSED(cnuaspeermem_reg_mr(node->pd, memory + 11, 2 * PAGE, 0), EFAULT);
	CHECK_REFUSED(cnuaspeermem_reg_mr(node->pd, &files, 1, 0), EFAULT);
	CHECK_REFUSED(cnuaspeermem_reg_mr(node->pd, memory, 0, 0), EINVAL);
	step("the verbs refuse remote writes without local ones");
	CHECK_REFUSED(cnuaspeermem_reg_mr(node->pd, memory, 1, IBV_ACCESS_REMOTE_WRITE), EINVAL);

	step("a region holds its memory, and no descriptor");
	MUST(cnuaspeermem_probe(node->pd, 0));
	region = MADE(cnuaspeermem_reg_mr(node->pd, memory + 10, 2 * PAGE, FULL_ACCESS));
	CHECK(region->addr == memory + 10 && region->length == 2 * PAGE);
	CHECK_EQ(open_files(), files);
	MUST(cnuasFree(memory));
	CHECK_EQ(usage_of(0).memory_used, used + 3 * PAGE);
	MUST(ibv_dereg_mr(region));
	while (usage_of(0).memory_used != used)
		;
}
