// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* What cnuas_ib decides for itself, also where no provider would ask. Each of these runs alone. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../../uapi/cnuas-abi.h"
#include "scenario.h"

#define PAGE CNUAS_PAGE_SIZE
#define HUGE_PAGE (2 << 20)
#define ENTRIES 8

static uint8_t *map(size_t length, int flags)
{
	void *memory = mmap(NULL, length, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

/* Sends a uverbs command, which starts with its header. Returns the error number. */
static int command(struct node *node, uint32_t opcode, void *request, size_t size, size_t room)
{
	*(struct ib_uverbs_cmd_hdr *)request =
		(struct ib_uverbs_cmd_hdr){ opcode, size / 4, room / 4 };
	return write(node->context->cmd_fd, request, size) < 0 ? errno : 0;
}

struct create_cq {
	struct ib_uverbs_cmd_hdr header;
	struct ib_uverbs_create_cq core;
	struct cnuas_create_cq_request driver;
	uint64_t excess;
};

struct create_qp {
	struct ib_uverbs_cmd_hdr header;
	struct ib_uverbs_create_qp core;
	struct cnuas_create_qp_request driver;
	uint64_t excess;
};

/* Sends a copy of `good` with one change. What it makes goes when the context is closed. */
#define WITH(opcode, change, error) ({						\
	__typeof__(good) request = good;					\
										\
	request.change;								\
	step("%s", #change);							\
	CHECK_EQ(command(node, IB_USER_VERBS_CMD_##opcode, &request, sizeof(request),	\
			 sizeof(response)), error);				\
})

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
	WITH(CREATE_QP, core.max_send_sge = MAX_PIECES + 1, EINVAL);
	WITH(CREATE_QP, core.max_recv_sge = 3, EINVAL);
	WITH(CREATE_QP, core.max_inline_data = MAX_INLINE + 1, EINVAL);
	WITH(CREATE_QP, driver.send.entry_size = 48, EINVAL);
	WITH(CREATE_QP, driver.receive.entries = 0, EINVAL);
	WITH(CREATE_QP, driver.receive.address = 0, EFAULT);
	WITH(CREATE_QP, driver.reserved[0] = 1, EINVAL);
	WITH(CREATE_QP, excess = 1, EOPNOTSUPP);

	/* The answer is what both the rings and the device can do. */
	WITH(CREATE_QP, excess = 0, 0);
	CHECK_EQ(response.max_send_wr, ENTRIES);
	CHECK_EQ(response.max_recv_wr, ENTRIES);
	CHECK_EQ(response.max_send_sge, MAX_PIECES);
	CHECK_EQ(response.max_recv_sge, 2);
	CHECK_EQ(response.max_inline_data, MAX_INLINE);

	struct {
		struct ib_uverbs_cmd_hdr header;
		struct ib_uverbs_destroy_qp core;
	} destroy = { .core = { (uintptr_t)&response, response.qp_handle } };

	MUST(command(node, IB_USER_VERBS_CMD_DESTROY_QP, &destroy, sizeof(destroy), sizeof(response)));
	MUST(ibv_destroy_cq(cq));
}

/* The doorbell page is the first of the device's file, and the status page the second. */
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

/* Makes `count` objects, is refused one more, and destroys them. */
#define EXHAUST(count, create, destroy) ({					\
	__typeof__(create) *objects = MADE(calloc(count, sizeof(*objects)));	\
										\
	for (int i = 0; i < (count); i++) {					\
		step("%s: %d", #create, i);					\
		objects[i] = MADE(create);					\
	}									\
	CHECK(!(create));							\
	CHECK_EQ(errno, ENOMEM);						\
	for (int i = 0; i < (count); i++) {					\
		step("%s: %d", #destroy, i);					\
		MUST(destroy(objects[i]));					\
	}									\
	free(objects);								\
})

/* All tables count alike. These two fill quickly, because their objects take no command. */
SCENARIO(object_limits)
{
	struct ibv_context *context = node->context;
	struct ibv_ah_attr path = path_to_peer(node);
	struct ibv_device_attr device;

	/* For a group, ib_core computes the MAC address. Looking up a host's takes milliseconds. */
	memcpy(&path.grh.dgid.raw[12], (uint8_t[]){ 239, 1, 2, 3 }, 4);
	MUST(ibv_query_device(context, &device));
	/* The node has one. */
	EXHAUST(device.max_pd - 1, ibv_alloc_pd(context), ibv_dealloc_pd);
	EXHAUST(device.max_ah, ibv_create_ah(node->pd, &path), ibv_destroy_ah);
}

/* Writes across two huge pages, through an iova that has another offset in them than the address. */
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
	complete(&queues, request(IBV_WR_RDMA_WRITE, &message, (struct target){ iova, target->rkey }));
	CHECK(!memcmp(memory + start, (void *)message.pieces[0].addr, length));
	CHECK(!memory[start - 1] && !memory[start + length]);

	CHECK(!ibv_reg_mr_iova2(node->pd, memory, 2 * PAGE, -PAGE, 0) && errno == EINVAL);
	CHECK(!ibv_reg_mr(node->pd, memory, PAGE, IBV_ACCESS_MW_BIND) && errno == EOPNOTSUPP);
	MUST(ibv_dereg_mr(MADE(ibv_reg_mr(node->pd, NULL, 0, FULL_ACCESS))));

	queues_destroy(&queues);
	region_destroy(source);
	MUST(ibv_dereg_mr(target));
}

/* Each CQ goes while the event for its flushed receive is on its way. */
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
