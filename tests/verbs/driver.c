// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * The checks and decisions of cnuas_ib, including those for requests that no provider would make.
 * Each scenario runs alone.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "scenario.h"
#include "support/uverbs.h"

#define HUGE_PAGE (2 << 20)
#define ENTRIES 8

SCENARIO(raw_cq_requests)
{
	struct {
		struct ib_uverbs_create_cq_resp core;
		struct cnuas_create_cq_response driver;
		uint64_t excess;
	} response;
	struct create_cq good = {
		.core = { .response = (uintptr_t)&response, .cqe = ENTRIES - 1, .comp_channel = -1 },
		.driver.ring = { (uintptr_t)map(PAGE, 0), ENTRIES, sizeof(struct cnuas_cqe) },
	};

	WITH(CREATE_CQ, core.cqe = 0, EINVAL);
	WITH(CREATE_CQ, core.cqe = ENTRIES + 1, EINVAL);
	WITH(CREATE_CQ, driver.ring.address += 64, EINVAL);
	WITH(CREATE_CQ, driver.ring.address = 0, EFAULT);
	WITH(CREATE_CQ, driver.ring.address = -PAGE, EINVAL);
	WITH(CREATE_CQ, driver.ring.entries = 0, EINVAL);
	WITH(CREATE_CQ, driver.ring.entries = ENTRIES + 1, EINVAL);
	WITH(CREATE_CQ, driver.ring.entries = 1u << 31, EINVAL);
	WITH(CREATE_CQ, driver.ring.entry_size -= CNUAS_ENTRY_ALIGN, EINVAL);
	WITH(CREATE_CQ, driver.ring.entry_size += 1, EINVAL);
	WITH(CREATE_CQ, driver.ring.entry_size = 2 * CNUAS_MAX_ENTRY_SIZE, EINVAL);
	WITH(CREATE_CQ, driver.reserved[1] = 1, EINVAL);
	WITH(CREATE_CQ, excess = 1, EOPNOTSUPP);

	memset(&response, 0xff, sizeof(response));
	WITH(CREATE_CQ, excess = 0, 0);
	CHECK_EQ(response.core.cqe, ENTRIES);
	CHECK_EQ(response.driver.reserved, 0);
	CHECK_EQ(response.excess, 0);

	step("a request that ends before its reserved fields");
	CHECK_EQ(command(node, IB_USER_VERBS_CMD_CREATE_CQ, &good,
			 offsetof(struct create_cq, driver.reserved), sizeof(response)), 0);
}

SCENARIO(raw_qp_requests)
{
	struct ibv_cq *cq = MADE(ibv_create_cq(node->context, 1, NULL, NULL, 0));
	struct ib_uverbs_create_qp_resp response;
	struct create_qp good = {
		.core = {
			.response = (uintptr_t)&response,
			.pd_handle = node->pd->handle,
			.send_cq_handle = cq->handle,
			.recv_cq_handle = cq->handle,
			.qp_type = IBV_QPT_RC,
		},
		.driver.send = { (uintptr_t)map(4 * PAGE, 0), ENTRIES, CNUAS_MAX_ENTRY_SIZE },
		.driver.receive = { (uintptr_t)map(PAGE, 0), ENTRIES, 48 },
	};

	WITH(CREATE_QP, core.max_send_wr = ENTRIES + 1, EINVAL);
	WITH(CREATE_QP, core.max_recv_wr = ENTRIES + 1, EINVAL);
	WITH(CREATE_QP, core.max_send_sge = node->limits.max_sge + 1, EINVAL);
	WITH(CREATE_QP, core.max_recv_sge = 3, EINVAL);
	WITH(CREATE_QP, core.max_inline_data = LONGEST_INLINE + 1, EINVAL);
	WITH(CREATE_QP, driver.send.entry_size = 48, EINVAL);
	WITH(CREATE_QP, driver.receive.entries = 0, EINVAL);
	WITH(CREATE_QP, driver.receive.address = 0, EFAULT);
	WITH(CREATE_QP, driver.reserved[0] = 1, EINVAL);
	WITH(CREATE_QP, excess = 1, EOPNOTSUPP);

	/* The response gives the largest sizes that both the rings and the device allow. */
	WITH(CREATE_QP, excess = 0, 0);
	CHECK_EQ(response.max_send_wr, ENTRIES);
	CHECK_EQ(response.max_recv_wr, ENTRIES);
	CHECK_EQ(response.max_send_sge, node->limits.max_sge);
	CHECK_EQ(response.max_recv_sge, 2);
	CHECK_EQ(response.max_inline_data, LONGEST_INLINE);

	struct {
		struct ib_uverbs_cmd_hdr header;
		struct ib_uverbs_destroy_qp core;
	} destroy = { .core = { (uintptr_t)&response, response.qp_handle } };

	MUST(command(node, IB_USER_VERBS_CMD_DESTROY_QP, &destroy, sizeof(destroy),
		     sizeof(response)));
	MUST(ibv_destroy_cq(cq));
}

SCENARIO(raw_srq_requests)
{
	struct {
		struct ib_uverbs_create_srq_resp core;
		struct cnuas_create_srq_response driver;
	} response;
	struct create_srq good = {
		.core = { .response = (uintptr_t)&response, .pd_handle = node->pd->handle, .max_wr = 1 },
		.driver.ring = { (uintptr_t)map(PAGE, 0), ENTRIES, 48 },
	};

	WITH(CREATE_SRQ, core.max_wr = 0, EINVAL);
	WITH(CREATE_SRQ, core.max_wr = ENTRIES + 1, EINVAL);
	WITH(CREATE_SRQ, core.max_sge = 3, EINVAL);
	WITH(CREATE_SRQ, driver.ring.entries = ENTRIES + 1, EINVAL);
	WITH(CREATE_SRQ, driver.ring.address = 0, EFAULT);
	WITH(CREATE_SRQ, driver.reserved[0] = 1, EINVAL);
	WITH(CREATE_SRQ, excess = 1, EOPNOTSUPP);

	WITH(CREATE_SRQ, excess = 0, 0);
	CHECK_EQ(response.core.max_wr, ENTRIES);
	CHECK_EQ(response.core.max_sge, 2);

	struct {
		struct ib_uverbs_cmd_hdr header;
		struct ib_uverbs_destroy_srq core;
	} destroy = { .core = { (uintptr_t)&response, response.core.srq_handle } };

	MUST(command(node, IB_USER_VERBS_CMD_DESTROY_SRQ, &destroy, sizeof(destroy),
		     sizeof(response)));
}

/* Re-registration must not make memory writable that registration would refuse to. */
SCENARIO(upgrading_read_only_memory)
{
	void *code = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, open("/proc/self/exe", O_RDONLY), 0);
	struct ibv_mr *region = MADE(ibv_reg_mr(node->pd, code, PAGE, IBV_ACCESS_REMOTE_READ));
	const int rights[] = { IBV_ACCESS_LOCAL_WRITE, IBV_ACCESS_MW_BIND };

	for (int i = 0; i < 2; i++) {
		step("rights %#x", rights[i]);
		CHECK(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, rights[i]));
		CHECK_EQ(errno, EFAULT);
	}
	MUST(ibv_dereg_mr(region));
}

/* In the device's file, the first page is the doorbell page and the second is the status page. */
SCENARIO(mappings)
{
	int file = node->context->cmd_fd;
	struct cnuas_status_page *status = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, file, PAGE);

	CHECK(status != MAP_FAILED && status->alive);
	CHECK(mprotect(status, PAGE, PROT_READ | PROT_WRITE));
	CHECK(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, file, PAGE) == MAP_FAILED);
	CHECK(mmap(NULL, PAGE, PROT_WRITE, MAP_PRIVATE, file, 0) == MAP_FAILED);
	CHECK(mmap(NULL, 2 * PAGE, PROT_WRITE, MAP_SHARED, file, 0) == MAP_FAILED);
	CHECK(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, file, 2 * PAGE) == MAP_FAILED);
}

/*
 * Writes across two huge pages, through an iova whose offset in a huge page differs from the
 * virtual address's.
 */
SCENARIO(huge_pages_and_iova)
{
	const size_t start = 5 * PAGE + 3, length = HUGE_PAGE + 1000;
	const uint64_t iova = 0x7700000000 + 9 * PAGE + 3;
	uint8_t *memory = map(2 * HUGE_PAGE, MAP_HUGETLB);
	struct ibv_mr *target = MADE(ibv_reg_mr_iova2(node->pd, memory + start, length, iova,
						      FULL_ACCESS | IBV_ACCESS_RELAXED_ORDERING));
	struct ibv_mr *source = region_create(node, length);
	struct message message = message_place(source, length, 1, 1);
	struct queues queues = queues_create(node, defaults);

	queues_start(&queues);
	message_fill(&message, 1);
	complete(&queues,
		 request(IBV_WR_RDMA_WRITE, &message, (struct target){ iova, target->rkey }));
	CHECK(!memcmp(memory + start, (void *)message.pieces[0].addr, length));
	CHECK(!memory[start - 1] && !memory[start + length]);

	CHECK(!ibv_reg_mr_iova2(node->pd, memory, 2 * PAGE, -PAGE, 0) && errno == EINVAL);
	MUST(ibv_dereg_mr(MADE(ibv_reg_mr(node->pd, NULL, 0, FULL_ACCESS))));

	queues_destroy(&queues);
	region_destroy(source);
	MUST(ibv_dereg_mr(target));
}

/* Exits with objects that refer to each other. The kernel must still manage to destroy them all. */
SCENARIO(abandoned_objects)
{
	/*
	 * The kernel destroys the newest object first. So it reaches the region while the older
	 * window is still bound to it, and has to retry.
	 */
	struct ibv_mw *window = MADE(ibv_alloc_mw(node->pd, IBV_MW_TYPE_1));
	struct ibv_mr *region = region_create(node, PAGE);
	struct pair pair = pair_connect(node, defaults);
	struct ibv_mw_bind bind = {
		.send_flags = IBV_SEND_SIGNALED,
		.bind_info = { region, (uintptr_t)region->addr, PAGE, IBV_ACCESS_REMOTE_READ },
	};
	struct ibv_qp *member = queues_create(node, settings_for(IBV_QPT_UD)).qp;
	union ibv_gid group = { .raw = { [10] = 0xff, 0xff, 239, 1, 2, 3 } };
	struct settings target = settings_for(IBV_QPT_XRC_RECV);
	struct ibv_xrcd_init_attr domain = {
		IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT
	};

	MUST(ibv_bind_mw(pair.responder.qp, window, &bind));
	await(pair.responder.send_cq, 0, IBV_WC_SUCCESS);
	MUST(ibv_attach_mcast(member, &group, 0));
	MUST(ibv_attach_mcast(member, &group, 1));
	target.xrcd = MADE(ibv_open_xrcd(node->context, &domain));
	queues_create(node, target);
	_exit(0);
}

/* Destroys each CQ while the event for its flushed receive is still on its way. */
SCENARIO(destroying_armed_queues)
{
	struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(node->context));
	struct ibv_qp_attr initial = { .qp_state = IBV_QPS_INIT, .port_num = PORT };

	for (int round = 0; round < 300; round++) {
		int vector = round % node->context->num_comp_vectors;
		struct ibv_cq *cq = MADE(ibv_create_cq(node->context, 1, NULL, channel, vector));
		struct ibv_qp_init_attr init = {
			.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .cap.max_recv_wr = 1,
		};
		struct queues queues = { .qp = MADE(ibv_create_qp(node->pd, &init)) };

		step("round %d", round);
		MUST(ibv_modify_qp(queues.qp, &initial, IBV_QP_STATE | IBV_QP_PKEY_INDEX |
				   IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
		set_state(&queues, IBV_QPS_ERR);
		MUST(ibv_req_notify_cq(cq, 0));
		post_receive(&queues, NULL, 1);
		MUST(ibv_destroy_qp(queues.qp));
		MUST(ibv_destroy_cq(cq));
	}
	MUST(ibv_destroy_comp_channel(channel));
}
