// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* What an unprivileged user cannot do with raw packets, device memory and paged regions. */
#include <sys/mman.h>

#include "users.h"

USER_SCENARIO(raw_packets_need_a_capability)
{
	struct queues datagrams = queues_create(node, settings_for(IBV_QPT_UD));
	struct ibv_qp_init_attr raw = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.send_cq = datagrams.send_cq,
		.recv_cq = datagrams.recv_cq,
		.cap = { 1, 1, 1, 1, 0 },
	};
	struct ibv_flow_attr sniffer = {
		.type = IBV_FLOW_ATTR_SNIFFER, .size = sizeof(sniffer), .port = PORT,
	};

	CHECK_REFUSED(ibv_create_qp(node->pd, &raw), EPERM);
	/* The changed type gets the call past the provider. */
	datagrams.qp->qp_type = IBV_QPT_RAW_PACKET;
	CHECK_REFUSED(ibv_create_flow(datagrams.qp, &sniffer), EPERM);
}

USER_SCENARIO(device_memory_belongs_to_its_context)
{
	struct node other = node_reopen(node);
	struct ibv_alloc_dm_attr size = { .length = 64 };
	struct ibv_dm *secret = MADE(ibv_alloc_dm(node->context, &size));
	struct ibv_dm *own = MADE(ibv_alloc_dm(other.context, &size));
	uint32_t handle = own->handle, word = 0x6b6b6b6b;

	MUST(ibv_memcpy_to_dm(secret, 0, &word, sizeof(word)));
	for (own->handle = 0; own->handle < 64; own->handle++) {
		word = 0;
		CHECK_EQ(!ibv_memcpy_from_dm(&word, own, 0, sizeof(word)), own->handle == handle);
		CHECK_EQ(word, 0);
	}
}

/* An implicit region is its creator's address space, with that process's rights to each page. */
USER_SCENARIO(implicit_region_keeps_to_its_process)
{
	struct pair pair = pair_connect(node, defaults);
	struct ibv_mr *all = MADE(ibv_reg_mr(node->pd, NULL, SIZE_MAX,
					     FULL_ACCESS | IBV_ACCESS_ON_DEMAND));
	uint8_t *guarded = map(4 * PAGE, MAP_POPULATE);
	const struct { enum ibv_wr_opcode opcode; uint64_t address; } denied[] = {
		{ IBV_WR_RDMA_READ, 0xffffffff81000000 }, /* the kernel's code */
		{ IBV_WR_RDMA_READ, 0xffff888000100000 }, /* its map of all memory */
		{ IBV_WR_RDMA_READ, 0 },
		{ IBV_WR_RDMA_READ, (uintptr_t)guarded + 2 * PAGE },
		{ IBV_WR_RDMA_READ, (uintptr_t)doorbell_map(node) },
		{ IBV_WR_RDMA_WRITE, (uintptr_t)guarded },
	};

	complete(&pair.requester, request(IBV_WR_RDMA_WRITE, &pair.source.message,
					  (struct target){ (uintptr_t)guarded, all->rkey }));
	MUST(mprotect(guarded, 2 * PAGE, PROT_READ));
	MUST(mprotect(guarded + 2 * PAGE, 2 * PAGE, PROT_NONE));
	FOR_EACH(it, denied) {
		step("address %#lx", it->address);
		pair_fail(&pair, request(it->opcode, &pair.sink.message,
					 (struct target){ it->address, all->rkey }),
			  IBV_WC_REM_ACCESS_ERR);
	}
}
