// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Shared receive queues. Each scenario runs alone. */
#include "scenario.h"

#define DEPTH 8

static struct ibv_srq *srq_create(struct node *node)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = DEPTH, .max_sge = MAX_PIECES } };

	return MADE(ibv_create_srq(node->pd, &init));
}

static struct ibv_srq_attr attributes_of(struct ibv_srq *srq)
{
	struct ibv_srq_attr attributes;

	MUST(ibv_query_srq(srq, &attributes));
	return attributes;
}

static struct pair pair_on(struct node *node, struct ibv_srq *srq, enum ibv_qp_type type)
{
	struct settings plain = settings_for(type), shared = plain;

	shared.srq = srq;

	struct pair pair = pair_create(node, plain, shared);

	pair_start(&pair);
	return pair;
}

/* Sends an empty message, which must take the receive with this id. */
static void consume(struct pair *pair, uint64_t id)
{
	complete(&pair->requester, empty_send(0));
	CHECK_EQ(await(pair->responder.recv_cq, id, IBV_WC_SUCCESS).qp_num,
		 pair->responder.qp->qp_num);
}

SCENARIO(queue_pairs_share_receives)
{
	struct ibv_srq *srq = srq_create(node);
	struct pair pairs[] = {
		pair_on(node, srq, IBV_QPT_RC), pair_on(node, srq, IBV_QPT_UC),
		pair_on(node, srq, IBV_QPT_RC),
	};
	struct ibv_mr *region = region_create(node, PAIR_LENGTH);

	for (unsigned int id = 0; id < 10 * DEPTH; id++) {
		struct pair *pair = &pairs[id % ARRAY_SIZE(pairs)];
		struct message room = message_place(region, PAIR_LENGTH, 1 + id % MAX_PIECES, id);

		step("message %u", id);
		post_shared_receive(srq, &room, id);
		complete(&pair->requester, pair_request(pair, IBV_WR_SEND));
		CHECK_EQ(await(pair->responder.recv_cq, id, IBV_WC_SUCCESS).byte_len, PAIR_LENGTH);
		message_check(&room, 1);
	}

	step("a send waits while the queue is empty");
	post_send(&pairs[0].requester, empty_send(1));
	settle(node);
	check_empty(pairs[0].requester.send_cq);
	post_shared_receive(srq, NULL, 2);
	await(pairs[0].responder.recv_cq, 2, IBV_WC_SUCCESS);
	await(pairs[0].requester.send_cq, 1, IBV_WC_SUCCESS);

	FOR_EACH(pair, pairs)
		pair_destroy(pair);
	region_destroy(region);
	MUST(ibv_destroy_srq(srq));
}

static int resize(struct ibv_srq *srq, uint32_t entries)
{
	return ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = entries }, IBV_SRQ_MAX_WR);
}

/* Each size is filled, and the receives that wait move on to the next in their order. */
SCENARIO(resizing_keeps_receives)
{
	struct ibv_srq *srq = srq_create(node);
	struct pair pair = pair_on(node, srq, IBV_QPT_RC);
	const uint32_t sizes[] = { DEPTH, 64, 4, 1024, 4 };
	struct ibv_recv_wr *refused, empty = {};
	uint64_t posted = 0, consumed = 0;

	FOR_EACH(size, sizes) {
		step("%u entries", *size);
		MUST(resize(srq, *size));
		CHECK_EQ(attributes_of(srq).max_wr, *size);
		while (posted - consumed < *size)
			post_shared_receive(srq, NULL, posted++);
		CHECK_EQ(ibv_post_srq_recv(srq, &empty, &refused), ENOMEM);
		CHECK_EQ(resize(srq, *size / 2), EINVAL);
		while (posted - consumed > 3)
			consume(&pair, consumed++);
	}

	step("completions that have not been polled yet keep their ids");
	post_shared_receive(srq, &pair.sink.message, posted);
	while (consumed < posted - 1)
		consume(&pair, consumed++);
	complete(&pair.requester, empty_send(0));
	MUST(resize(srq, 256));
	await(pair.responder.recv_cq, consumed, IBV_WC_SUCCESS);
	complete(&pair.requester, pair_request(&pair, IBV_WR_SEND));
	await(pair.responder.recv_cq, posted, IBV_WC_SUCCESS);
	pair_check_arrival(&pair);

	pair_destroy(&pair);
	MUST(ibv_destroy_srq(srq));
}

SCENARIO(shared_queue_misuse)
{
	struct ibv_srq *srq = srq_create(node);
	struct pair pair = pair_on(node, srq, IBV_QPT_RC);
	struct ibv_srq_attr has = attributes_of(srq);
	struct ibv_sge pieces[2 * MAX_PIECES] = {};
	struct ibv_recv_wr *refused, empty = {};
	struct ibv_recv_wr wide = { .sg_list = pieces, .num_sge = has.max_sge + 1 };

	CHECK(has.max_wr >= DEPTH && has.max_sge >= MAX_PIECES);
	CHECK_EQ(ibv_destroy_srq(srq), EBUSY);
	CHECK_EQ(ibv_post_recv(pair.responder.qp, &empty, &refused), EINVAL);
	CHECK_EQ(ibv_post_srq_recv(srq, &wide, &refused), EINVAL);
	CHECK_EQ(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = has.max_wr + 1 },
				IBV_SRQ_LIMIT), EINVAL);
	CHECK_EQ(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = node->limits.max_srq_wr + 1 },
				IBV_SRQ_MAX_WR), EINVAL);

	step("a full queue");
	for (uint32_t id = 0; id < has.max_wr; id++)
		post_shared_receive(srq, NULL, id);
	CHECK_EQ(ibv_post_srq_recv(srq, &empty, &refused), ENOMEM);
	CHECK(refused == &empty);
	for (uint32_t id = 0; id < has.max_wr; id++)
		consume(&pair, id);

	step("completions that die with their queue pair leave room");
	for (uint32_t id = 0; id < has.max_wr; id++) {
		post_shared_receive(srq, NULL, id);
		complete(&pair.requester, empty_send(0));
	}
	pair_restart(&pair);
	for (uint32_t id = 0; id < has.max_wr; id++)
		post_shared_receive(srq, NULL, id);
	consume(&pair, 0);

	pair_destroy(&pair);
	MUST(ibv_destroy_srq(srq));
}

/* The event comes once, when fewer receives than the limit are left, and disarms the queue. */
SCENARIO(limit_event)
{
	struct ibv_srq *srq = srq_create(node);
	struct pair pair = pair_on(node, srq, IBV_QPT_RC);

	for (uint32_t limit = 1; limit <= DEPTH; limit++) {
		step("a limit of %u", limit);
		for (uint32_t left = DEPTH; left--;)
			post_shared_receive(srq, NULL, left);
		MUST(ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = limit },
				    IBV_SRQ_LIMIT));
		for (uint32_t left = DEPTH; left--;) {
			consume(&pair, left);
			if (left == limit - 1)
				await_async(node, IBV_EVENT_SRQ_LIMIT_REACHED, srq);
			CHECK_EQ(attributes_of(srq).srq_limit, left < limit ? 0 : limit);
			check_no_async(node);
		}
	}
	pair_destroy(&pair);
	MUST(ibv_destroy_srq(srq));
}

/*
 * However a queue pair on an SRQ fails, it raises LAST_WQE_REACHED, and leaves the remaining
 * receives to the other queue pairs.
 */
SCENARIO(last_wqe_reached)
{
	struct ibv_srq *srq = srq_create(node);
	struct pair told = pair_on(node, srq, IBV_QPT_RC), broken = pair_on(node, srq, IBV_QPT_RC);
	struct pair survivor = pair_on(node, srq, IBV_QPT_RC);

	for (uint64_t id = 0; id < 2; id++)
		post_shared_receive(srq, NULL, id);

	step("told to fail");
	set_state(&told.responder, IBV_QPS_ERR);
	await_async(node, IBV_EVENT_QP_LAST_WQE_REACHED, told.responder.qp);

	step("failed by a message that is too long; its completion comes before the event");
	post_send(&broken.requester, pair_request(&broken, IBV_WR_SEND));
	await_async(node, IBV_EVENT_QP_LAST_WQE_REACHED, broken.responder.qp);

	struct ibv_wc last;

	CHECK_EQ(ibv_poll_cq(broken.responder.recv_cq, 1, &last), 1);
	CHECK_EQ(last.status, IBV_WC_LOC_LEN_ERR);
	await(broken.requester.send_cq, 0, IBV_WC_REM_INV_REQ_ERR);

	consume(&survivor, 1);
	check_no_async(node);
	pair_destroy(&told);
	pair_destroy(&broken);
	pair_destroy(&survivor);
	MUST(ibv_destroy_srq(srq));
}
