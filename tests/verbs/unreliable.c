// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* UC: sends and writes that nobody acknowledges. */
#include "scenario.h"

#define LONGEST 40000

SCENARIO(unreliable_messages)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
	};
	static const size_t lengths[] = { 0, 1, 1023, 1024, 1025, 2048, 5002, LONGEST };
	struct ibv_mr *region = region_create(node, LONGEST);
	struct queues queues = queues_connect(node, settings_for(IBV_QPT_UC));
	unsigned int seed = 0x01020300;

	FOR_EACH(opcode, opcodes) {
		bool is_send = *opcode == IBV_WR_SEND || *opcode == IBV_WR_SEND_WITH_IMM;
		bool is_silent = *opcode == IBV_WR_RDMA_WRITE;
		bool has_immediate = *opcode != IBV_WR_SEND && !is_silent;

		FOR_EACH(length, lengths) {
			int pieces = node->requester || is_send ? 3 : 1;
			struct message message = message_place(region, *length, pieces, ++seed);

			step("opcode %d with %zu bytes", *opcode, *length);
			if (!node->requester)
				post_receive(&queues, is_send ? &message : NULL, seed);

			struct target target = exchange_targets(node, &message, region->rkey);
			struct ibv_send_wr wr = request(*opcode, &message, target);

			if (node->requester) {
				message_fill(&message, seed);
				wr.imm_data = seed;
				complete(&queues, wr);
				/*
				 * A plain write gives the responder no completion, so follow it
				 * with a send that does.
				 */
				if (is_silent)
					complete(&queues, empty_send(0));
				continue;
			}

			struct ibv_wc done = await(queues.recv_cq, seed, IBV_WC_SUCCESS);

			message_check(&message, seed);
			CHECK_EQ(done.byte_len, is_silent ? 0 : *length);
			CHECK_EQ(!!(done.wc_flags & IBV_WC_WITH_IMM), has_immediate);
			CHECK(!has_immediate || done.imm_data == seed);
		}
	}
	queues_destroy(&queues);
	region_destroy(region);
}

/*
 * On UC, a message that would stall or fail an RC connection is dropped, and the next message
 * arrives.
 */
SCENARIO(unreliable_drops)
{
	struct pair pair = pair_connect(node, settings_for(IBV_QPT_UC));
	struct ibv_send_wr *refused, stray = pair_request(&pair, IBV_WR_RDMA_WRITE);
	struct ibv_send_wr read = pair_request(&pair, IBV_WR_RDMA_READ);
	struct words words = words_create(node, 2);
	struct ibv_send_wr atomic = fetch_and_add(&words, 1, word_at(&words, 0), 1);

	stray.wr.rdma.rkey ^= 1;
	complete(&pair.requester, stray);
	complete(&pair.requester, pair_request(&pair, IBV_WR_SEND));
	settle(node);
	message_check_blank(&pair.sink.message);

	CHECK_EQ(ibv_post_send(pair.requester.qp, &read, &refused), EINVAL);
	CHECK_EQ(ibv_post_send(pair.requester.qp, &atomic, &refused), EINVAL);
	pair_send(&pair);
	check_no_async(node);
	words_destroy(&words);
	pair_destroy(&pair);
}
