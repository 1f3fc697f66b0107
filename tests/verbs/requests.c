// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * The effects of a request's opcode and flags, and how a connection copes with a peer that is not
 * ready.
 */
#include <arpa/inet.h>
#include <string.h>

#include "scenario.h"

#define LONGEST 5000

SCENARIO(immediate_data)
{
	static const enum ibv_wr_opcode opcodes[] = {
		IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM,
	};
	static const size_t lengths[] = { 0, 1, 1024, LONGEST };
	struct ibv_mr *region = region_create(node, LONGEST);
	struct queues queues = queues_connect(node, defaults);
	unsigned int seed = 0x01020300;

	FOR_EACH(opcode, opcodes) {
		bool is_send = *opcode == IBV_WR_SEND_WITH_IMM;

		FOR_EACH(length, lengths) {
			struct message message = message_place(region, *length, 1, ++seed);

			step("opcode %d with %zu bytes", *opcode, *length);
			if (!node->requester)
				post_receive(&queues, is_send ? &message : NULL, seed);

			struct target target = exchange_targets(node, &message, region->rkey);
			struct ibv_send_wr wr = request(*opcode, &message, target);

			if (node->requester) {
				message_fill(&message, seed);
				wr.imm_data = htonl(seed);
				complete(&queues, wr);
				continue;
			}

			struct ibv_wc done = await(queues.recv_cq, seed, IBV_WC_SUCCESS);

			message_check(&message, seed);
			CHECK_EQ(done.opcode, is_send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
			CHECK_EQ(done.byte_len, *length);
			CHECK(done.wc_flags & IBV_WC_WITH_IMM);
			CHECK_EQ(ntohl(done.imm_data), seed);
		}
	}
	queues_destroy(&queues);
	region_destroy(region);
}

/* Inline data needs no key, and has been copied when the post returns. */
SCENARIO(inline_data)
{
	static const size_t lengths[] = { 0, 1, 15, 16, 17, 64, MAX_INLINE - 1, MAX_INLINE };
	struct ibv_mr *region = region_create(node, MAX_INLINE);
	struct queues queues = queues_connect(node, defaults);

	FOR_EACH(length, lengths) {
		struct message message = message_place(region, *length, 3, node->requester);

		step("%zu bytes", *length);
		if (node->requester) {
			struct ibv_send_wr wr = request(IBV_WR_SEND, &message, (struct target){});

			message_fill(&message, *length);
			FOR_EACH(piece, message.pieces)
				piece->lkey = 0;
			wr.send_flags |= IBV_SEND_INLINE;
			post_send(&queues, wr);
			memset(region->addr, 0, region->length);
			barrier(node);
			await(queues.send_cq, 0, IBV_WC_SUCCESS);
		} else {
			/*
			 * Post the receive only now, so that the send succeeds after the requester
			 * has overwritten its buffer.
			 */
			barrier(node);
			post_receive(&queues, &message, 0);
			CHECK_EQ(await(queues.recv_cq, 0, IBV_WC_SUCCESS).byte_len, *length);
			message_check(&message, *length);
		}
	}
	queues_destroy(&queues);
	region_destroy(region);
}

/*
 * One signalled send frees the entries of all unsignalled sends before it. The ring wraps many
 * times.
 */
SCENARIO(unsignalled_sends)
{
	struct queues queues = queues_connect(node, defaults);
	uint64_t depth = defaults.depth;

	for (uint64_t first = 0; first < 10 * depth; first += depth) {
		for (uint64_t id = first; !node->requester && id < first + depth; id++)
			post_receive(&queues, NULL, id);
		barrier(node);
		for (uint64_t id = first; id < first + depth; id++) {
			if (!node->requester)
				await(queues.recv_cq, id, IBV_WC_SUCCESS);
			else if (id + 1 < first + depth)
				post_send(&queues, (struct ibv_send_wr){ .opcode = IBV_WR_SEND });
			else
				complete(&queues, empty_send(id));
		}
	}
	queues_destroy(&queues);
}

/*
 * A fenced send is posted in one list with a read into the same memory. It must send the data that
 * the read has fetched.
 */
SCENARIO(fence)
{
	const size_t length = 200000;
	struct ibv_mr *first = region_create(node, length), *second = region_create(node, length);
	struct message original = message_place(first, length, 1, 1);
	struct message echo = message_place(second, length, 2, 2);
	struct queues queues = queues_connect(node, defaults);

	if (!node->requester) {
		message_fill(&original, 3);
		post_receive(&queues, &echo, 0);
	}

	struct target target = exchange_targets(node, &original, first->rkey);

	if (node->requester) {
		struct ibv_send_wr fetch = request(IBV_WR_RDMA_READ, &echo, target);
		struct ibv_send_wr give_back = request(IBV_WR_SEND, &echo, target);

		fetch.next = &give_back;
		give_back.wr_id = 1;
		give_back.send_flags |= IBV_SEND_FENCE;
		complete(&queues, fetch);
		await(queues.send_cq, 1, IBV_WC_SUCCESS);
	} else {
		await(queues.recv_cq, 0, IBV_WC_SUCCESS);
	}
	message_check(&echo, 3);
	queues_destroy(&queues);
	region_destroy(first);
	region_destroy(second);
}

/* A send waits for a receive that comes late, unless its queue pair allows no RNR retry. */
SCENARIO(receiver_not_ready)
{
	struct settings impatience = defaults;

	impatience.rnr_retry = 0;

	struct queues patient = queues_connect(node, defaults);
	struct queues impatient = queues_connect(node, impatience);

	if (node->requester) {
		/* Once the second send has had its RNR NAK, the first has had one too. */
		post_send(&patient, empty_send(1));
		post_send(&impatient, empty_send(2));
		await(impatient.send_cq, 2, IBV_WC_RNR_RETRY_EXC_ERR);
		check_empty(patient.send_cq);
		barrier(node);
		await(patient.send_cq, 1, IBV_WC_SUCCESS);
	} else {
		barrier(node);
		post_receive(&patient, NULL, 3);
		await(patient.recv_cq, 3, IBV_WC_SUCCESS);
	}
	queues_destroy(&patient);
	queues_destroy(&impatient);
}

SCENARIO(silent_peer)
{
	struct settings hasty = defaults;

	hasty.timeout = 8;

	struct queues queues = queues_connect(node, hasty);

	if (!node->requester)
		set_state(&queues, IBV_QPS_RESET);
	barrier(node);
	if (node->requester) {
		post_send(&queues, empty_send(1));
		await(queues.send_cq, 1, IBV_WC_RETRY_EXC_ERR);
		CHECK_EQ(state_of(&queues), IBV_QPS_ERR);
	}
	queues_destroy(&queues);
}
