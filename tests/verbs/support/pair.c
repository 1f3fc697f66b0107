// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "pair.h"

#include "check.h"

struct pair pair_create(struct node *node, struct settings requester, struct settings responder)
{
	struct pair pair = {
		.requester = queues_create(node, requester),
		.responder = queues_create(node, responder),
		.source = buffer_create(node, PAIR_LENGTH),
		.sink = buffer_create(node, PAIR_LENGTH),
	};

	message_fill(&pair.source.message, 1);
	pair.requester.peer_qpn = pair.responder.qp->qp_num;
	pair.responder.peer_qpn = pair.requester.qp->qp_num;
	return pair;
}

struct pair pair_connect(struct node *node, struct settings settings)
{
	struct pair pair = pair_create(node, settings, settings);

	pair_start(&pair);
	return pair;
}

void pair_start(struct pair *pair)
{
	queues_start(&pair->requester);
	queues_start(&pair->responder);
}

void pair_restart(struct pair *pair)
{
	set_state(&pair->requester, IBV_QPS_RESET);
	set_state(&pair->responder, IBV_QPS_RESET);
	pair_start(pair);
}

void pair_destroy(struct pair *pair)
{
	queues_destroy(&pair->requester);
	queues_destroy(&pair->responder);
	region_destroy(pair->source.region);
	region_destroy(pair->sink.region);
}

struct ibv_send_wr pair_request(struct pair *pair, enum ibv_wr_opcode opcode)
{
	return request(opcode, &pair->source.message,
		       target_of(&pair->sink.message, pair->sink.region->rkey));
}

void pair_check_arrival(struct pair *pair)
{
	message_check(&pair->sink.message, 1);
	message_blank(&pair->sink.message);
}

void pair_send(struct pair *pair)
{
	post_receive(&pair->responder, &pair->sink.message, 0);
	complete(&pair->requester, pair_request(pair, IBV_WR_SEND));
	CHECK_EQ(await(pair->responder.recv_cq, 0, IBV_WC_SUCCESS).byte_len, PAIR_LENGTH);
	pair_check_arrival(pair);
}

void pair_fail(struct pair *pair, struct ibv_send_wr request, enum ibv_wc_status status)
{
	post_send(&pair->requester, request);
	await(pair->requester.send_cq, request.wr_id, status);
	message_check_blank(&pair->sink.message);
	pair_restart(pair);
}

/*
 * The adapter serves queue pairs in turn. So once a new queue pair has had several turns, the short
 * requests that were posted earlier are done.
 */
void settle(struct node *node)
{
	struct pair pair = pair_connect(node, defaults);

	for (int i = 0; i < 4; i++)
		pair_send(&pair);
	pair_destroy(&pair);
}
