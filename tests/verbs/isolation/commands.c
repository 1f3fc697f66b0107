// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The intruder sends uverbs commands and asks for mappings that no provider would. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "victim.h"

#define ENTRIES 8
/* What the kernel fills fresh memory with, when it is booted with slab_debug=P. */
#define SLAB_POISON 0x6b
#define UNWRITTEN 0xee

static uint64_t response[128];
#define RESPONSE .response = (uintptr_t)response

/* A response must hold neither uninitialised kernel memory nor a kernel address. */
static void check_response(void)
{
	const uint8_t poison[] = { SLAB_POISON, SLAB_POISON, SLAB_POISON };

	CHECK(!memmem(response, sizeof(response), poison, sizeof(poison)));
	FOR_EACH(word, response)
		CHECK(*word >> 48 != 0xffff || *word >> 32 == UINT32_MAX);
}

/* Sends a command that consists of `core` followed by `tail`, and checks its response for leaks. */
static int send_with(struct node *node, uint32_t opcode, const void *core, size_t size,
		     const void *tail, size_t tail_size)
{
	uint64_t request[64] = {};
	uint8_t *end = mempcpy(mempcpy(request + 1, core, size), tail, tail_size);

	memset(response, UNWRITTEN, sizeof(response));

	int error = command(node, opcode, request, end - (uint8_t *)request, sizeof(response));

	check_response();
	return error;
}

#define SEND_WITH(OPCODE, core, tail) (step("line %d: %s", __LINE__, #OPCODE),	\
	send_with(node, IB_USER_VERBS_CMD_##OPCODE, &(core), sizeof(core), &(tail), sizeof(tail)))
#define SEND(OPCODE, name, ...) \
	SEND_WITH(OPCODE, ((struct ib_uverbs_##name){ __VA_ARGS__ }), (uint64_t){ 0 })
#define ANSWER(name) \
	((struct ib_uverbs_##name##_resp *)memcpy(&(struct ib_uverbs_##name##_resp){}, response, \
						  sizeof(struct ib_uverbs_##name##_resp)))

/*
 * A handle is valid only in its own context. This context has no objects, so every handle must be
 * refused.
 */
static void try_handle(struct node *node, uint32_t handle)
{
	CHECK_EQ(SEND(DEALLOC_PD, dealloc_pd, handle), ENOENT);
	CHECK_EQ(SEND(DEREG_MR, dereg_mr, handle), ENOENT);
	CHECK_EQ(SEND(DEALLOC_MW, dealloc_mw, handle), ENOENT);
	CHECK_EQ(SEND(DESTROY_AH, destroy_ah, handle), ENOENT);
	CHECK_EQ(SEND(CLOSE_XRCD, close_xrcd, handle), ENOENT);
	CHECK_EQ(SEND(DESTROY_CQ, destroy_cq, RESPONSE, handle), ENOENT);
	CHECK_EQ(SEND(DESTROY_QP, destroy_qp, RESPONSE, handle), ENOENT);
	CHECK_EQ(SEND(DESTROY_SRQ, destroy_srq, RESPONSE, handle), ENOENT);
	CHECK_EQ(SEND(QUERY_QP, query_qp, RESPONSE, handle), ENOENT);
	CHECK_EQ(SEND(RESIZE_CQ, resize_cq, RESPONSE, handle, 1), ENOENT);
	CHECK_EQ(SEND(MODIFY_SRQ, modify_srq, .srq_handle = handle), ENOENT);
	CHECK_EQ(SEND(MODIFY_QP, modify_qp, .qp_handle = handle, .attr_mask = IBV_QP_STATE), ENOENT);
	CHECK_EQ(SEND(REG_MR, reg_mr, RESPONSE, .pd_handle = handle), ENOENT);
	CHECK_EQ(SEND(REREG_MR, rereg_mr, RESPONSE, handle, IBV_REREG_MR_CHANGE_ACCESS), ENOENT);
	CHECK_EQ(SEND(CREATE_QP, create_qp, RESPONSE, .pd_handle = handle, .send_cq_handle = handle,
		      .recv_cq_handle = handle, .qp_type = IBV_QPT_RC), ENOENT);
}

/*
 * Users must not be able to post or poll through the kernel, whose posting code reads inline data
 * from kernel addresses.
 */
static void try_the_kernels_data_path(struct node *node)
{
	struct queues queues = queues_create(node, defaults);
	struct ibv_srq_init_attr init = { .attr.max_wr = 1 };
	struct ibv_srq *srq = MADE(ibv_create_srq(node->pd, &init));
	uint32_t qp = queues.qp->handle;
	struct ib_uverbs_post_send post = { RESPONSE, qp, 1, 1, sizeof(struct ib_uverbs_send_wr) };
	struct {
		struct ib_uverbs_send_wr send;
		struct ib_uverbs_sge data;
	} work = {
		{ .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE },
		{ .addr = 0xffffffff81000000, .length = 64 },
	};
	struct ib_uverbs_recv_wr receive = {};
	struct ib_uverbs_post_recv own = { RESPONSE, qp, 1, 0, sizeof(receive) };
	struct ib_uverbs_post_srq_recv shared = { RESPONSE, srq->handle, 1, 0, sizeof(receive) };

	queues_start(&queues);
	CHECK_EQ(SEND_WITH(POST_SEND, post, work), EOPNOTSUPP);
	CHECK_EQ(SEND_WITH(POST_RECV, own, receive), EOPNOTSUPP);
	CHECK_EQ(SEND_WITH(POST_SRQ_RECV, shared, receive), EOPNOTSUPP);
	CHECK_EQ(SEND(POLL_CQ, poll_cq, RESPONSE, queues.send_cq->handle, 1), EOPNOTSUPP);
	/* The types below RC are those of QP0 and QP1, which users may not make. */
	for (uint8_t type = 0; type < IBV_QPT_RC; type++)
		CHECK_EQ(SEND(CREATE_QP, create_qp, RESPONSE, .pd_handle = node->pd->handle,
			      .send_cq_handle = queues.send_cq->handle,
			      .recv_cq_handle = queues.send_cq->handle, .qp_type = type), EINVAL);
}

INTRUSION(forged_handles)
{
	struct node empty = node_reopen(node);

	MUST(ibv_dealloc_pd(empty.pd));
	for (uint32_t handle = 0; handle <= victim->last_handle; handle++)
		try_handle(&empty, handle);
	try_handle(&empty, INT32_MAX);
	try_the_kernels_data_path(node);
}

/*
 * Sends a command with the driver part `driver` in several forms. A non-zero word after its end
 * must give EOPNOTSUPP. Setting any of its last `reserved` words must give EINVAL. The unchanged
 * command must succeed.
 */
#define TRY_FIELDS(OPCODE, core, driver, reserved) ({				\
	uint64_t tail[sizeof(driver) / 8 + 1] = {};				\
										\
	memcpy(tail, &(driver), sizeof(driver));				\
	for (size_t back = 0; back <= (reserved); back++) {			\
		uint64_t *word = &tail[ARRAY_SIZE(tail) - 1 - back];		\
										\
		for (*word = 1; *word; *word <<= 63)				\
			CHECK_EQ(SEND_WITH(OPCODE, core, tail), back ? EINVAL : EOPNOTSUPP); \
	}									\
	CHECK_EQ(SEND_WITH(OPCODE, core, tail), 0);				\
})

#define TRY_EXCESS(OPCODE, name, ...) \
	TRY_FIELDS(OPCODE, ((struct ib_uverbs_##name){ __VA_ARGS__ }), (struct {}){}, 0)

/* Checks that the kernel has zeroed the response buffer from `start` to its end. */
static void check_cleared(size_t start)
{
	for (size_t i = start; i < sizeof(response); i++)
		CHECK_EQ(((uint8_t *)response)[i], 0);
}

#define CHECK_CLEARED(name, driver) \
	check_cleared(sizeof(*ANSWER(name)) + offsetof(struct cnuas_##driver##_response, reserved))

static struct cnuas_user_ring new_ring(void)
{
	return (struct cnuas_user_ring){ (uintptr_t)map(PAGE, 0), ENTRIES, 128 };
}

static void try_queues(struct node *node)
{
	struct ib_uverbs_create_cq create_cq = { RESPONSE, .cqe = 1, .comp_channel = -1 };
	struct cnuas_create_cq_request cq_rings[] = {
		{ .ring = new_ring() }, { .ring = new_ring() },
	};
	struct ib_uverbs_create_srq create_srq = {
		RESPONSE, .pd_handle = node->pd->handle, .max_wr = 1,
	};
	struct cnuas_create_srq_request srq_ring = { .ring = new_ring() };

	TRY_FIELDS(CREATE_CQ, create_cq, cq_rings[0], ARRAY_SIZE(cq_rings[0].reserved));
	CHECK_CLEARED(create_cq, create_cq);

	uint32_t cq = ANSWER(create_cq)->cq_handle;
	struct ib_uverbs_resize_cq resize = { RESPONSE, cq, 1 };

	TRY_FIELDS(RESIZE_CQ, resize, cq_rings[1], ARRAY_SIZE(cq_rings[1].reserved));
	TRY_FIELDS(CREATE_SRQ, create_srq, srq_ring, ARRAY_SIZE(srq_ring.reserved));
	CHECK_CLEARED(create_srq, create_srq);

	uint32_t srq = ANSWER(create_srq)->srq_handle;

	TRY_EXCESS(MODIFY_SRQ, modify_srq, .srq_handle = srq);
	MUST(SEND(QUERY_SRQ, query_srq, RESPONSE, srq));
	FOR_VALUES(type, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD) {
		struct cnuas_create_qp_request rings = { .send = new_ring(), .receive = new_ring() };
		struct ib_uverbs_create_qp create_qp = {
			RESPONSE, .pd_handle = node->pd->handle, .send_cq_handle = cq,
			.recv_cq_handle = cq, .qp_type = *type,
		};

		TRY_FIELDS(CREATE_QP, create_qp, rings, ARRAY_SIZE(rings.reserved));

		uint32_t qp = ANSWER(create_qp)->qp_handle;

		TRY_EXCESS(MODIFY_QP, modify_qp, .qp_handle = qp, .attr_mask = IBV_QP_STATE);
		MUST(SEND(QUERY_QP, query_qp, RESPONSE, qp, UINT32_MAX));
	}

	struct pair pair = pair_connect(node, defaults);

	MUST(SEND(QUERY_QP, query_qp, RESPONSE, pair.requester.qp->handle, UINT32_MAX));
}

/* Reserved fields must be refused. Each response is also checked for leaked kernel memory. */
INTRUSION(reserved_command_fields)
{
	struct ibv_context bare = { .cmd_fd = open("/dev/infiniband/uverbs0", O_RDWR) };
	struct ib_uverbs_ah_attr path = {
		.grh.sgid_index = node->gid_index,
		.dlid = node->lid,
		.is_global = node->is_global,
		.port_num = PORT,
	};
	uint32_t pd = node->pd->handle;

	memcpy(path.grh.dgid, &node->gid, sizeof(node->gid));
	MUST(SEND(QUERY_DEVICE, query_device, RESPONSE));
	MUST(SEND(QUERY_PORT, query_port, RESPONSE, PORT));
	TRY_EXCESS(ALLOC_PD, alloc_pd, RESPONSE);
	TRY_EXCESS(OPEN_XRCD, open_xrcd, RESPONSE, -1, O_CREAT);
	TRY_EXCESS(ALLOC_MW, alloc_mw, RESPONSE, pd, IBV_MW_TYPE_1);
	TRY_EXCESS(REG_MR, reg_mr, RESPONSE, .pd_handle = pd);

	uint32_t region = ANSWER(reg_mr)->mr_handle;

	TRY_EXCESS(REREG_MR, rereg_mr, RESPONSE, region, IBV_REREG_MR_CHANGE_ACCESS);
	TRY_EXCESS(CREATE_AH, create_ah, RESPONSE, .pd_handle = pd, .attr = path);
	CHECK_CLEARED(create_ah, create_ah);
	try_queues(node);

	node = &(struct node){ .context = &bare };
	TRY_EXCESS(GET_CONTEXT, get_context, RESPONSE);
	CHECK_CLEARED(get_context, alloc_context);
}

static void *map_device(struct node *node, int protection, off_t offset)
{
	return mmap(NULL, PAGE, protection, MAP_SHARED, node->context->cmd_fd, offset);
}

/*
 * The doorbell pages of all contexts are neighbours in one BAR, so a mapping must not reach beyond
 * the intruder's own page.
 */
INTRUSION(forged_mappings)
{
	struct cnuas_status_page *status = map_device(node, PROT_READ, STATUS_OFFSET);
	void *pages[] = { status, doorbell_map(node) };
	struct ib_uverbs_create_cq create_cq = { RESPONSE, .cqe = 1, .comp_channel = -1 };

	step("other offsets");
	for (off_t page = 2; page < 2048; page++)
		CHECK(map_device(node, PROT_READ, page * PAGE) == MAP_FAILED && errno == EINVAL);
	for (int bit = 23; bit < 63; bit++)
		CHECK(map_device(node, PROT_READ, (off_t)1 << bit) == MAP_FAILED);

	FOR_EACH(page, pages) {
		struct cnuas_create_cq_request on_page = {
			.ring = { (uintptr_t)*page, ENTRIES, 64 },
		};

		step("stretching page %td, running it, and giving it to the device", page - pages);
		CHECK(mremap(*page, PAGE, 2 * PAGE, MREMAP_MAYMOVE) == MAP_FAILED);
		CHECK(mprotect(*page, PAGE, PROT_READ | PROT_EXEC));
		CHECK_REFUSED(ibv_reg_mr(node->pd, *page, PAGE, FULL_ACCESS), EFAULT);
		CHECK_REFUSED(ibv_reg_mr(node->pd, *page, PAGE, 0), EFAULT);
		CHECK_EQ(SEND_WITH(CREATE_CQ, create_cq, on_page), EFAULT);
	}

	step("writing to the status page");
	CHECK(map_device(node, PROT_READ | PROT_WRITE, STATUS_OFFSET) == MAP_FAILED);
	CHECK(mprotect(status, PAGE, PROT_READ | PROT_WRITE) && errno == EACCES);
	CHECK(read(open("/dev/zero", O_RDONLY), status, PAGE) < 0 && errno == EFAULT);
	CHECK(pwrite(open("/proc/self/mem", O_RDWR), "", 1, (uintptr_t)status) < 0 && errno == EIO);
	CHECK_EQ(SEND(QUERY_PORT, query_port, .response = (uintptr_t)status, PORT), EFAULT);
	CHECK_EQ(status->alive, 1);
}
