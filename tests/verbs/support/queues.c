// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "queues.h"

#include "check.h"

const struct settings defaults = {
	.type = IBV_QPT_RC,
	.depth = 16,
	.mtu = IBV_MTU_1024,
	.access = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
	.timeout = 18,
	.rnr_retry = 7,
	.min_rnr_timer = 12,
};

struct settings settings_for(enum ibv_qp_type type)
{
	struct settings settings = defaults;

	settings.type = type;
	return settings;
}

struct queues queues_create(struct node *node, struct settings settings)
{
	uint32_t pieces = settings.max_sge ?: MAX_PIECES;
	struct ibv_comp_channel *channel = MADE(ibv_create_comp_channel(node->context));
	struct ibv_qp_init_attr_ex init = {
		.qp_type = settings.type,
		.send_cq = settings.send_cq ?:
			   MADE(ibv_create_cq(node->context, settings.depth, NULL, channel, 0)),
		.recv_cq = MADE(ibv_create_cq(node->context, settings.depth, NULL, channel, 0)),
		.srq = settings.srq,
		.cap = { settings.depth, settings.depth, pieces, pieces, MAX_INLINE },
		.comp_mask = (settings.xrcd ? IBV_QP_INIT_ATTR_XRCD : IBV_QP_INIT_ATTR_PD) |
			     (settings.send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = node->pd,
		.xrcd = settings.xrcd,
		.send_ops_flags = settings.send_ops,
	};
	struct ibv_qp *qp = MADE(ibv_create_qp_ex(node->context, &init));

	return (struct queues){
		.node = node,
		.settings = settings,
		.channel = channel,
		.send_cq = init.send_cq,
		.recv_cq = init.recv_cq,
		.qp = qp,
		.peer_qpn = qp->qp_num,
	};
}

/* The attributes that the specification requires for the transition to `state`. */
static int required(enum ibv_qp_type type, enum ibv_qp_state state)
{
	bool is_connected = type != IBV_QPT_UD;
	bool responds = type == IBV_QPT_RC || type == IBV_QPT_XRC_RECV;
	bool retries = type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND;
	int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	int patience = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;

	if (type == IBV_QPT_RAW_PACKET)
		return state == IBV_QPS_INIT ? IBV_QP_PORT : 0;
	if (state == IBV_QPS_INIT)
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		       (is_connected ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY);
	if (state == IBV_QPS_RTR)
		return (is_connected ? path : 0) |
		       (responds ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
	return IBV_QP_SQ_PSN | (retries ? patience | IBV_QP_MAX_QP_RD_ATOMIC : 0);
}

int queues_step(struct queues *queues, enum ibv_qp_state state)
{
	const struct ibv_device_attr device = queues->node->limits;
	struct ibv_qp_attr attributes = {
		.qp_state = state,
		.port_num = PORT,
		.qp_access_flags = queues->settings.access,
		.qkey = QKEY,
		.ah_attr = path_to_peer(queues->node),
		.path_mtu = queues->settings.mtu,
		.dest_qp_num = queues->peer_qpn,
		.rq_psn = FIRST_PSN,
		.sq_psn = FIRST_PSN,
		.max_dest_rd_atomic = device.max_qp_rd_atom,
		.max_rd_atomic = device.max_qp_init_rd_atom,
		.min_rnr_timer = queues->settings.min_rnr_timer,
		.timeout = queues->settings.timeout,
		.retry_cnt = 7,
		.rnr_retry = queues->settings.rnr_retry,
	};

	return ibv_modify_qp(queues->qp, &attributes,
			     IBV_QP_STATE | required(queues->settings.type, state));
}

void queues_advance(struct queues *queues, enum ibv_qp_state last)
{
	while (queues->qp->state < last)
		MUST(queues_step(queues, queues->qp->state + 1));
}

void queues_start(struct queues *queues)
{
	queues_advance(queues, queues->settings.xrcd ? IBV_QPS_RTR : IBV_QPS_RTS);
}

struct queues queues_connect(struct node *node, struct settings settings)
{
	struct queues queues = queues_create(node, settings);

	exchange(node, &queues.qp->qp_num, &queues.peer_qpn, sizeof(queues.peer_qpn));
	queues_start(&queues);
	barrier(node);
	return queues;
}

void queues_destroy(struct queues *queues)
{
	/*
	 * Wait for the other end. Until it is done, it may retransmit and need another
	 * acknowledgement.
	 */
	if (queues->node->control >= 0)
		barrier(queues->node);
	check_empty(queues->send_cq);
	check_empty(queues->recv_cq);
	MUST(ibv_destroy_qp(queues->qp));
	MUST(ibv_destroy_cq(queues->send_cq));
	MUST(ibv_destroy_cq(queues->recv_cq));
	MUST(ibv_destroy_comp_channel(queues->channel));
}

void set_state(struct queues *queues, enum ibv_qp_state state)
{
	MUST(ibv_modify_qp(queues->qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE));
}

enum ibv_qp_state state_of(struct queues *queues)
{
	struct ibv_qp_attr attributes;
	struct ibv_qp_init_attr init;

	MUST(ibv_query_qp(queues->qp, &attributes, IBV_QP_STATE, &init));
	return attributes.qp_state;
}

struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct message *message, struct target target)
{
	return (struct ibv_send_wr){
		.opcode = opcode,
		.send_flags = IBV_SEND_SIGNALED,
		.sg_list = message->pieces,
		.num_sge = message->count,
		.wr.rdma = { target.address, target.rkey },
	};
}

struct ibv_send_wr empty_send(uint64_t id)
{
	return (struct ibv_send_wr){
		.wr_id = id,
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED,
	};
}

struct ibv_send_wr addressed(struct ibv_send_wr request, struct ibv_ah *ah, uint32_t qpn)
{
	request.wr.ud.ah = ah;
	request.wr.ud.remote_qpn = qpn;
	request.wr.ud.remote_qkey = QKEY;
	return request;
}

void post_send(struct queues *queues, struct ibv_send_wr request)
{
	struct ibv_send_wr *refused;

	MUST(ibv_post_send(queues->qp, &request, &refused));
}

static struct ibv_recv_wr receive_into(struct message *message, uint64_t id)
{
	return (struct ibv_recv_wr){
		.wr_id = id,
		.sg_list = message ? message->pieces : NULL,
		.num_sge = message ? message->count : 0,
	};
}

void post_receive(struct queues *queues, struct message *message, uint64_t id)
{
	struct ibv_recv_wr *refused, receive = receive_into(message, id);

	MUST(ibv_post_recv(queues->qp, &receive, &refused));
}

void post_shared_receive(struct ibv_srq *srq, struct message *message, uint64_t id)
{
	struct ibv_recv_wr *refused, receive = receive_into(message, id);

	MUST(ibv_post_srq_recv(srq, &receive, &refused));
}

struct ibv_wc await(struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status)
{
	struct ibv_wc completion;
	int polled;

	do
		polled = ibv_poll_cq(cq, 1, &completion);
	while (!polled);
	CHECK_EQ(polled, 1);
	if (completion.wr_id != id || completion.status != status)
		FAIL("request %lu ended in \"%s\"; expected was request %lu with \"%s\"",
		     completion.wr_id, ibv_wc_status_str(completion.status), id,
		     ibv_wc_status_str(status));
	return completion;
}

struct ibv_wc complete(struct queues *queues, struct ibv_send_wr request)
{
	post_send(queues, request);

	struct ibv_wc completion = await(queues->send_cq, request.wr_id, IBV_WC_SUCCESS);

	CHECK_EQ(completion.qp_num, queues->qp->qp_num);
	return completion;
}

void check_empty(struct ibv_cq *cq)
{
	struct ibv_wc completion = {};

	if (ibv_poll_cq(cq, 1, &completion))
		FAIL("an extra completion: request %lu, \"%s\"", completion.wr_id,
		     ibv_wc_status_str(completion.status));
}

void await_event(struct ibv_comp_channel *channel, struct ibv_cq *cq)
{
	struct ibv_cq *source;
	void *context;

	MUST(ibv_get_cq_event(channel, &source, &context));
	CHECK(source == cq);
	ibv_ack_cq_events(source, 1);
}
