// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The ibv_wr_* calls, and parent and thread domains. Each scenario runs alone. */
#include "scenario.h"

static struct pair extended_pair(struct node *node)
{
	struct settings settings = defaults;

	settings.send_ops = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
			    IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
			    IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP;
	return pair_connect(node, settings);
}

/* Sets the next request's id, and makes the request signalled. */
static struct ibv_qp_ex *numbered(struct ibv_qp_ex *qp, uint64_t id)
{
	qp->wr_id = id;
	qp->wr_flags = IBV_SEND_SIGNALED;
	return qp;
}

static void add_empty_write(struct ibv_qp_ex *qp, uint64_t id)
{
	ibv_wr_rdma_write(numbered(qp, id), 0, 0);
	ibv_wr_set_sge_list(qp, 0, NULL);
}

SCENARIO(one_batch_of_every_kind)
{
	struct pair pair = extended_pair(node);
	struct ibv_qp_ex *qp = MADE(ibv_qp_to_qp_ex(pair.requester.qp));
	struct ibv_mr *region = region_create(node, PAIR_LENGTH);
	struct message scattered = message_place(region, PAIR_LENGTH, MAX_PIECES, 1);
	struct ibv_sge *source = pair.source.message.pieces;
	struct target sink = target_of(&pair.sink.message, pair.sink.region->rkey);
	struct buffer note = buffer_create(node, MAX_INLINE);
	struct words words = words_create(node, 3);
	struct target word = word_at(&words, 0);
	struct ibv_data_buf halves[] = { { (void *)source->addr, 99 },
					 { (void *)(source->addr + 99), MAX_INLINE - 99 } };

	post_receive(&pair.responder, &note.message, 0);
	ibv_wr_start(qp);
	ibv_wr_rdma_write(numbered(qp, 0), sink.rkey, sink.address);
	ibv_wr_set_sge(qp, source->lkey, source->addr, source->length);
	ibv_wr_rdma_read(numbered(qp, 1), sink.rkey, sink.address);
	ibv_wr_set_sge_list(qp, scattered.count, scattered.pieces);
	ibv_wr_atomic_fetch_add(numbered(qp, 2), word.rkey, word.address, 7);
	ibv_wr_set_sge(qp, words.region->lkey, word_at(&words, 1).address, 8);
	ibv_wr_atomic_cmp_swp(numbered(qp, 3), word.rkey, word.address, 7, 9);
	ibv_wr_set_sge(qp, words.region->lkey, word_at(&words, 2).address, 8);
	ibv_wr_send_imm(numbered(qp, 4), 0x01020304);
	ibv_wr_set_inline_data_list(qp, ARRAY_SIZE(halves), halves);

	step("nothing leaves before the batch is complete");
	settle(node);
	message_check_blank(&pair.sink.message);
	MUST(ibv_wr_complete(qp));

	for (uint64_t id = 0; id <= 4; id++)
		await(pair.requester.send_cq, id, IBV_WC_SUCCESS);
	CHECK_EQ(await(pair.responder.recv_cq, 0, IBV_WC_SUCCESS).imm_data, 0x01020304);
	pair_check_arrival(&pair);
	message_check(&scattered, 1);
	message_check(&note.message, 1);
	CHECK_EQ(words.values[0], 9);
	CHECK_EQ(words.values[2], 7);

	step("ibv_post_send() works on the same queue pair");
	pair_send(&pair);
	words_destroy(&words);
	region_destroy(note.region);
	region_destroy(region);
	pair_destroy(&pair);
}

/* A batch is posted whole or not at all. */
SCENARIO(failed_batches_post_nothing)
{
	struct pair pair = extended_pair(node);
	struct ibv_qp_ex *qp = MADE(ibv_qp_to_qp_ex(pair.requester.qp));
	struct ibv_sge pieces[4 * MAX_PIECES] = {};

	step("aborted");
	ibv_wr_start(qp);
	add_empty_write(qp, 100);
	ibv_wr_abort(qp);

	step("too many pieces");
	ibv_wr_start(qp);
	add_empty_write(qp, 101);
	ibv_wr_send(qp);
	ibv_wr_set_sge_list(qp, ARRAY_SIZE(pieces), pieces);
	add_empty_write(qp, 102);
	CHECK_EQ(ibv_wr_complete(qp), EINVAL);

	step("too much inline data");
	ibv_wr_start(qp);
	ibv_wr_send(qp);
	ibv_wr_set_inline_data(qp, pieces, sizeof(pieces));
	CHECK_EQ(ibv_wr_complete(qp), EINVAL);

	step("one more than the queue holds, and then all that it holds");
	for (uint64_t count = defaults.depth + 1; count >= defaults.depth; count--) {
		ibv_wr_start(qp);
		for (uint64_t id = 0; id < count; id++)
			add_empty_write(qp, id);
		CHECK_EQ(ibv_wr_complete(qp), count > defaults.depth ? ENOMEM : 0);
	}
	for (uint64_t id = 0; id < defaults.depth; id++)
		await(pair.requester.send_cq, id, IBV_WC_SUCCESS);
	pair_destroy(&pair);
}

/* How many rings the parent domain's allocator has handed out and not yet got back. */
static int rings;

static void *ring_alloc(struct ibv_pd *, void *context, size_t size, size_t alignment, uint64_t)
{
	void *ring;

	CHECK(context == &rings);
	MUST(posix_memalign(&ring, alignment, size));
	rings++;
	return memset(ring, 0, size);
}

static void ring_free(struct ibv_pd *, void *, void *ring, uint64_t)
{
	rings--;
	free(ring);
}

SCENARIO(parent_and_thread_domains)
{
	struct ibv_parent_domain_init_attr init = {
		.pd = node->pd,
		.td = MADE(ibv_alloc_td(node->context, &(struct ibv_td_init_attr){})),
		.comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
			     IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
		.alloc = ring_alloc,
		.free = ring_free,
		.pd_context = &rings,
	};
	struct node child = *node;

	child.pd = MADE(ibv_alloc_parent_domain(node->context, &init));

	struct pair pair = extended_pair(&child), plain = pair_connect(node, defaults);

	CHECK(rings > 0);
	pair_send(&pair);

	step("it protects as the domain under it does");
	complete(&pair.requester, pair_request(&plain, IBV_WR_RDMA_WRITE));
	pair_check_arrival(&plain);

	step("each goes only after its users");
	CHECK_EQ(ibv_dealloc_td(init.td), EBUSY);
	CHECK_EQ(ibv_dealloc_pd(child.pd), EBUSY);
	pair_destroy(&pair);
	pair_destroy(&plain);
	CHECK_EQ(rings, 0);
	CHECK_EQ(ibv_dealloc_pd(node->pd), EBUSY);
	MUST(ibv_dealloc_pd(child.pd));
	MUST(ibv_dealloc_td(init.td));
}
