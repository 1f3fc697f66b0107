// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Connections that have to wait, to recover, or to share the adapter with a great deal of work. */
#include <poll.h>

#include "scenario.h"

/*
 * Runs alone. The retry timer must not run during an RNR wait. The timeout is 1 ms, so all seven
 * retries would run out early in one wait of 164 ms.
 */
SCENARIO(rnr_wait_outlasts_the_timeout)
{
	const uint64_t wait = 163840000;
	struct settings settings = defaults;

	settings.timeout = 8;
	settings.min_rnr_timer = 28;
	settings.rnr_retry = 2;

	struct pair pair = pair_connect(node, settings);
	uint64_t start = now();

	pair_fail(&pair, empty_send(0), IBV_WC_RNR_RETRY_EXC_ERR);
	CHECK(now() - start >= settings.rnr_retry * wait);
	pair_destroy(&pair);
}

/*
 * Runs alone. The first send is lost, because the responder is not ready. The retry timer is off,
 * so only a sequence NAK can cause its retransmission.
 */
SCENARIO(gap_in_the_sequence)
{
	struct settings untimed = defaults;

	untimed.timeout = 0;

	struct pair pair = pair_create(node, untimed, untimed);

	queues_start(&pair.requester);
	post_send(&pair.requester, empty_send(1));
	settle(node);
	queues_start(&pair.responder);
	for (uint64_t id = 1; id <= 2; id++)
		post_receive(&pair.responder, NULL, id);
	post_send(&pair.requester, empty_send(2));
	for (uint64_t id = 1; id <= 2; id++) {
		await(pair.requester.send_cq, id, IBV_WC_SUCCESS);
		await(pair.responder.recv_cq, id, IBV_WC_SUCCESS);
	}
	pair_destroy(&pair);
}

/* Both ends fill 32 deep queues at once with writes and reads, and allow 67 ms for an answer. */
SCENARIO(deep_queues)
{
	struct buffer source = buffer_create(node, 16384), sink = buffer_create(node, 16384);
	struct settings settings = defaults;
	struct queues all[32];

	settings.timeout = 14;
	settings.depth = 512;
	message_fill(&source.message, 1);
	FOR_EACH(queues, all)
		*queues = queues_connect(node, settings);

	struct target from = exchange_targets(node, &source.message, source.region->rkey);
	struct target to = exchange_targets(node, &sink.message, sink.region->rkey);
	struct ibv_send_wr *list = MADE(calloc(settings.depth, sizeof(*list)));

	for (uint32_t depth = 2; depth <= settings.depth; depth *= 4) {
		step("a depth of %u", depth);
		for (uint32_t i = 0; i < depth; i++) {
			list[i] = i % 4 ? request(IBV_WR_RDMA_WRITE, &source.message, to) :
					  request(IBV_WR_RDMA_READ, &sink.message, from);
			list[i].wr_id = i;
			list[i].next = i + 1 < depth ? &list[i + 1] : NULL;
		}
		message_blank(&sink.message);
		barrier(node);
		FOR_EACH(queues, all)
			post_send(queues, *list);
		FOR_EACH(queues, all)
			for (uint32_t i = 0; i < depth; i++)
				await(queues->send_cq, i, IBV_WC_SUCCESS);
		barrier(node);
		message_check(&sink.message, 1);
	}
	free(list);
	FOR_EACH(queues, all)
		queues_destroy(queues);
	region_destroy(source.region);
	region_destroy(sink.region);
}

#define GSI_QPN 1
#define GSI_QKEY 0x80010000
#define MAD_LENGTH 256

/*
 * Sends writes, and datagrams that the peer's kernel must process, until the peer sends something
 * on the control connection.
 */
static void flood(struct queues *connection, struct ibv_send_wr write)
{
	struct node *node = connection->node, self = node_alone(node);
	struct queues datagrams = queues_create(&self, settings_for(IBV_QPT_UD));
	struct buffer mad = buffer_create(node, MAD_LENGTH);
	struct ibv_ah *ah = address_of_peer(node);
	struct ibv_send_wr notice = request(IBV_WR_SEND, &mad.message, (struct target){});
	/*
	 * A MAD header: base version 1, the baseboard management class (which no agent serves),
	 * class version 1, and the method Send.
	 */
	const uint8_t header[] = { 1, 5, 1, 3 };

	memcpy((void *)mad.message.pieces[0].addr, header, sizeof(header));
	queues_start(&datagrams);
	MUST(ibv_modify_qp(datagrams.qp, &(struct ibv_qp_attr){ .qkey = GSI_QKEY }, IBV_QP_QKEY));
	notice = addressed(notice, ah, GSI_QPN);
	notice.wr.ud.remote_qkey = GSI_QKEY;

	for (bool first = true; first || !poll(&(struct pollfd){ node->control, POLLIN, 0 }, 1, 0);
	     first = false) {
		for (uint32_t i = 0; i < defaults.depth; i++) {
			post_send(connection, write);
			post_send(&datagrams, notice);
		}
		for (uint32_t i = 0; i < defaults.depth; i++) {
			await(connection->send_cq, 0, IBV_WC_SUCCESS);
			await(datagrams.send_cq, 0, IBV_WC_SUCCESS);
		}
		if (first)
			barrier(node);
	}
	MUST(ibv_destroy_ah(ah));
	region_destroy(mad.region);
	queues_destroy(&datagrams);
}

/*
 * A flood must not lock up the responder's kernel. The flood ends only when the responder, on its
 * one CPU, has finished its other work.
 */
SCENARIO(work_under_a_flood)
{
	struct queues queues = queues_connect(node, defaults);
	struct buffer data = buffer_create(node, 16384);
	struct target target = exchange_targets(node, &data.message, data.region->rkey);
	struct node self = node_alone(node);

	if (node->requester) {
		message_fill(&data.message, 1);
		flood(&queues, request(IBV_WR_RDMA_WRITE, &data.message, target));
	} else {
		barrier(node);
		for (int round = 0; round < 4; round++) {
			step("round %d", round);
			MUST(system("true"));
			settle(&self);
		}
	}
	queues_destroy(&queues);
	message_check(&data.message, 1);
	region_destroy(data.region);
}
