// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Atomic write and flush. */
#include "scenario.h"

/*
 * Commits a record as a replicated log does: writes the record, optionally flushes it, and
 * publishes it with an atomic write of one word.
 */
static void commit(struct node *node, bool flushes)
{
	const uint64_t mark = 0x0123456789abcdef;
	struct settings settings = defaults;
	struct buffer record = buffer_create(node, PAIR_LENGTH);
	struct words words = words_create(node, 3);
	struct ibv_sge *piece = record.message.pieces;
	struct ibv_mr *flushable = MADE(ibv_reg_mr(node->pd, (void *)piece->addr, piece->length,
						   FULL_ACCESS | IBV_ACCESS_FLUSH_GLOBAL));

	settings.send_ops = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_FLUSH |
			    IBV_QP_EX_WITH_ATOMIC_WRITE;
	settings.access |= IBV_ACCESS_FLUSH_GLOBAL;

	struct queues queues = queues_connect(node, settings);
	struct ibv_qp_ex *qp = MADE(ibv_qp_to_qp_ex(queues.qp));
	struct target place = exchange_targets(node, &record.message, flushable->rkey);
	struct target mine = word_at(&words, 1), word;

	exchange(node, &mine, &word, sizeof(mine));
	if (node->requester) {
		message_fill(&record.message, 1);
		ibv_wr_start(qp);
		qp->wr_flags = 0;
		ibv_wr_rdma_write(qp, place.rkey, place.address);
		ibv_wr_set_sge_list(qp, 1, piece);
		qp->wr_flags = IBV_SEND_SIGNALED;
		qp->wr_id = 1;
		if (flushes)
			ibv_wr_flush(qp, place.rkey, place.address, PAIR_LENGTH, IBV_FLUSH_GLOBAL,
				     IBV_FLUSH_RANGE);
		qp->wr_id = 2;
		ibv_wr_atomic_write(qp, word.rkey, word.address, &mark);
		MUST(ibv_wr_complete(qp));
		if (flushes)
			await(queues.send_cq, 1, IBV_WC_SUCCESS);
		await(queues.send_cq, 2, IBV_WC_SUCCESS);
	} else {
		while (!__atomic_load_n(&words.values[1], __ATOMIC_ACQUIRE))
			;
		message_check(&record.message, 1);
		CHECK_EQ(words.values[1], mark);
		CHECK_EQ(words.values[0] | words.values[2], 0);
	}
	queues_destroy(&queues);
	MUST(ibv_dereg_mr(flushable));
	words_destroy(&words);
	region_destroy(record.region);
}

SCENARIO(atomic_write)
{
	commit(node, false);
}

SCENARIO(flush_and_atomic_write)
{
	commit(node, true);
}
