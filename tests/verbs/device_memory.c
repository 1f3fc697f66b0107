// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Device memory. Each scenario runs alone. */
#include "scenario.h"

#define DM_ACCESS (FULL_ACCESS | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_ZERO_BASED)
/* The region starts this far into its block. */
#define MARGIN 64

static struct ibv_dm *allocate(struct node *node, size_t length)
{
	return ibv_alloc_dm(node->context, &(struct ibv_alloc_dm_attr){ .length = length });
}

static size_t pool_size(struct node *node)
{
	struct ibv_device_attr_ex device;

	MUST(ibv_query_device_ex(node->context, NULL, &device));
	return device.max_dm_size;
}

SCENARIO(copies_and_the_pool)
{
	size_t size = pool_size(node);
	uint32_t *written = MADE(malloc(size)), *read = MADE(malloc(size));
	struct ibv_dm *dm = MADE(allocate(node, size));

	for (size_t i = 0; i < size / sizeof(*written); i++)
		written[i] = ~i;
	MUST(ibv_memcpy_to_dm(dm, 0, written, size));
	MUST(ibv_memcpy_to_dm(dm, 764, written + 1000, 8));
	memcpy(written + 191, written + 1000, 8);
	MUST(ibv_memcpy_from_dm(read, dm, 0, size));
	CHECK(!memcmp(read, written, size));

	step("refusals");
	CHECK_EQ(ibv_memcpy_to_dm(dm, size - 4, written, 8), EINVAL);
	CHECK_EQ(ibv_memcpy_from_dm(read, dm, UINT64_MAX - 3, 8), EINVAL);
	CHECK_EQ(ibv_memcpy_to_dm(dm, 2, written, 4), EINVAL);
	CHECK_EQ(ibv_memcpy_from_dm(NULL, dm, 0, 4), EFAULT);
	CHECK_REFUSED(allocate(node, 4), ENOMEM);
	CHECK_REFUSED(allocate(node, size + 1), EINVAL);
	CHECK_REFUSED(ibv_reg_dm_mr(node->pd, dm, 8, size, DM_ACCESS), EINVAL);
	CHECK_REFUSED(ibv_reg_dm_mr(node->pd, dm, 0, size, FULL_ACCESS), EINVAL);

	step("a new block is all zeroes");
	MUST(ibv_free_dm(dm));
	dm = MADE(allocate(node, size));
	MUST(ibv_memcpy_from_dm(read, dm, 0, size));
	CHECK(!memcmp(read, memset(written, 0, size), size));
	MUST(ibv_free_dm(dm));
	free(written);
	free(read);
}

SCENARIO(requests_reach_device_memory)
{
	struct pair pair = pair_connect(node, defaults);
	struct ibv_dm *dm = MADE(allocate(node, 2 * PAIR_LENGTH));
	struct ibv_mr *region = MADE(ibv_reg_dm_mr(node->pd, dm, MARGIN, PAIR_LENGTH, DM_ACCESS));
	struct message inside = { { { 0, PAIR_LENGTH, region->lkey } }, .count = 1 };
	struct target start = { 0, region->rkey }, second_word = { 8, region->rkey };
	struct words results = words_create(node, 2);
	uint64_t word = 40;
	uint8_t copy[PAIR_LENGTH & ~3];

	step("a write and a read");
	complete(&pair.requester, request(IBV_WR_RDMA_WRITE, &pair.source.message, start));
	MUST(ibv_memcpy_from_dm(copy, dm, MARGIN, sizeof(copy)));
	CHECK(!memcmp(copy, (void *)pair.source.message.pieces[0].addr, sizeof(copy)));
	complete(&pair.requester, request(IBV_WR_RDMA_READ, &pair.sink.message, start));
	pair_check_arrival(&pair);

	step("a receive into it, and a send from it");
	MUST(ibv_memcpy_to_dm(dm, MARGIN, memset(copy, 0, sizeof(copy)), sizeof(copy)));
	post_receive(&pair.responder, &inside, 1);
	post_receive(&pair.responder, &pair.sink.message, 2);
	complete(&pair.requester, pair_request(&pair, IBV_WR_SEND));
	await(pair.responder.recv_cq, 1, IBV_WC_SUCCESS);
	complete(&pair.requester, request(IBV_WR_SEND, &inside, start));
	await(pair.responder.recv_cq, 2, IBV_WC_SUCCESS);
	pair_check_arrival(&pair);

	step("atomics");
	MUST(ibv_memcpy_to_dm(dm, MARGIN + 8, &word, sizeof(word)));
	complete(&pair.requester, fetch_and_add(&results, 0, second_word, 2));
	complete(&pair.requester, compare_and_swap(&results, 1, second_word, 42, 7));
	MUST(ibv_memcpy_from_dm(&word, dm, MARGIN + 8, sizeof(word)));
	CHECK(results.values[0] == 40 && results.values[1] == 42 && word == 7);

	step("the region ends before its block, and holds it");
	pair_fail(&pair, request(IBV_WR_RDMA_WRITE, &pair.source.message, second_word),
		  IBV_WC_REM_ACCESS_ERR);
	await_async(node, IBV_EVENT_QP_ACCESS_ERR, pair.responder.qp);
	CHECK_EQ(ibv_free_dm(dm), EBUSY);

	MUST(ibv_dereg_mr(region));
	MUST(ibv_free_dm(dm));
	words_destroy(&results);
	pair_destroy(&pair);
}
