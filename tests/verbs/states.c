// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* The SQD and SQE states, and the events of a queue pair and a port. Each scenario runs alone. */
#include "scenario.h"

static bool is_draining(struct queues *queues)
{
	struct ibv_qp_attr attributes;
	struct ibv_qp_init_attr init;

	MUST(ibv_query_qp(queues->qp, &attributes, IBV_QP_STATE, &init));
	CHECK_EQ(attributes.qp_state, IBV_QPS_SQD);
	return attributes.sq_draining;
}

/* In SQD, requests that have begun run to their end, later ones wait, and receiving still works. */
SCENARIO(send_queue_drain)
{
	struct pair pair = pair_connect(node, defaults);
	struct ibv_qp_attr drain = { .qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1 };

	step("a send that finds no receive holds the drain up");
	post_send(&pair.requester, empty_send(1));
	settle(node);
	MUST(ibv_modify_qp(pair.requester.qp, &drain, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY));
	post_send(&pair.requester, pair_request(&pair, IBV_WR_RDMA_WRITE));
	CHECK(is_draining(&pair.requester));
	check_no_async(node);

	post_receive(&pair.responder, NULL, 2);
	await_async(node, IBV_EVENT_SQ_DRAINED, pair.requester.qp);
	await(pair.requester.send_cq, 1, IBV_WC_SUCCESS);
	await(pair.responder.recv_cq, 2, IBV_WC_SUCCESS);
	CHECK(!is_draining(&pair.requester));

	step("drained");
	post_receive(&pair.requester, NULL, 3);
	complete(&pair.responder, empty_send(0));
	await(pair.requester.recv_cq, 3, IBV_WC_SUCCESS);
	settle(node);
	message_check_blank(&pair.sink.message);

	step("resumed");
	set_state(&pair.requester, IBV_QPS_RTS);
	await(pair.requester.send_cq, 0, IBV_WC_SUCCESS);
	pair_check_arrival(&pair);

	step("no event unless it is asked for");
	set_state(&pair.requester, IBV_QPS_SQD);
	CHECK(!is_draining(&pair.requester));
	settle(node);
	check_no_async(node);
	pair_destroy(&pair);
}

/* A bad request on UC or UD stops only the send queue, and the queue pair can go back to RTS. */
SCENARIO(send_queue_error)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_UC, IBV_QPT_UD };
	struct ibv_ah *ah = address_of_peer(node);

	FOR_EACH(type, types) {
		struct pair pair = pair_connect(node, settings_for(*type));
		struct queues *ours = &pair.requester, *theirs = &pair.responder;
		struct ibv_send_wr good = addressed(empty_send(1), ah, ours->peer_qpn), bad = good;

		step("type %d", *type);
		bad.sg_list = &(struct ibv_sge){ 0, 1, pair.source.region->lkey ^ 1 };
		bad.num_sge = 1;
		bad.next = &good;
		post_receive(ours, &pair.sink.message, 2);
		post_receive(theirs, &pair.sink.message, 3);
		post_send(ours, bad);
		await(ours->send_cq, 1, IBV_WC_LOC_PROT_ERR);
		await(ours->send_cq, 1, IBV_WC_WR_FLUSH_ERR);
		CHECK_EQ(state_of(ours), IBV_QPS_SQE);
		post_send(ours, good);
		await(ours->send_cq, 1, IBV_WC_WR_FLUSH_ERR);

		complete(theirs, addressed(empty_send(0), ah, theirs->peer_qpn));
		await(ours->recv_cq, 2, IBV_WC_SUCCESS);
		check_empty(theirs->recv_cq);

		set_state(ours, IBV_QPS_RTS);
		complete(ours, good);
		await(theirs->recv_cq, 3, IBV_WC_SUCCESS);
		pair_destroy(&pair);
	}
	MUST(ibv_destroy_ah(ah));
}

SCENARIO(responder_events)
{
	struct pair pair = pair_create(node, defaults, defaults);
	struct ibv_send_wr write = pair_request(&pair, IBV_WR_RDMA_WRITE), stray = write;

	step("the first request in RTR, and only that");
	queues_start(&pair.requester);
	queues_advance(&pair.responder, IBV_QPS_RTR);
	pair_send(&pair);
	pair_send(&pair);
	await_async(node, IBV_EVENT_COMM_EST, pair.responder.qp);

	step("a wrong key");
	stray.wr.rdma.rkey ^= 1;
	pair.responder.settings.access &= ~IBV_ACCESS_REMOTE_WRITE;
	pair_fail(&pair, stray, IBV_WC_REM_ACCESS_ERR);
	await_async(node, IBV_EVENT_QP_ACCESS_ERR, pair.responder.qp);

	step("an operation that is not enabled");
	pair_fail(&pair, write, IBV_WC_REM_INV_REQ_ERR);
	await_async(node, IBV_EVENT_QP_REQ_ERR, pair.responder.qp);
	check_no_async(node);
	pair_destroy(&pair);
}

SCENARIO(port_events)
{
	static const struct {
		const char *command;
		enum ibv_event_type event;
	} changes[] = {
		{ "ip address add 192.0.2.77/24 dev eth0", IBV_EVENT_GID_CHANGE },
		{ "ip address delete 192.0.2.77/24 dev eth0", IBV_EVENT_GID_CHANGE },
		{ "ip link set eth0 down", IBV_EVENT_PORT_ERR },
		{ "cnuas-load", IBV_EVENT_PORT_ACTIVE },
	};

	FOR_EACH(change, changes) {
		/*
		 * Watch from a new context, which has no events left over from the previous change.
		 */
		struct node watcher = node_reopen(node);

		step("%s", change->command);
		MUST(system(change->command));
		await_port_event(&watcher, change->event);
		node_close(&watcher);
	}
}
