// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Queries, and verbs that must be refused. Each scenario runs alone. */
#include <string.h>

#include "scenario.h"

SCENARIO(queries)
{
	struct queues queues = queues_create(node, defaults);
	struct ibv_device_attr_ex device;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr qp;
	__be16 pkey;

	MUST(ibv_query_device_ex(node->context, NULL, &device));
	CHECK_EQ(device.phys_port_cnt_ex, 1);
	CHECK_EQ(device.orig_attr.node_guid, ibv_get_device_guid(node->context->device));
	MUST(ibv_query_pkey(node->context, PORT, 0, &pkey));
	CHECK_EQ(pkey, 0xffff);

	CHECK_EQ(state_of(&queues), IBV_QPS_RESET);
	queues_start(&queues);
	MUST(ibv_query_qp(queues.qp, &qp, (IBV_QP_DEST_QPN << 1) - 1, &init));
	CHECK_EQ(qp.qp_state, IBV_QPS_RTS);
	CHECK_EQ(qp.path_mtu, defaults.mtu);
	CHECK_EQ(qp.qp_access_flags, defaults.access);
	CHECK_EQ(qp.timeout, defaults.timeout);
	CHECK_EQ(qp.rnr_retry, defaults.rnr_retry);
	CHECK_EQ(qp.dest_qp_num, queues.peer_qpn);
	CHECK_EQ(qp.sq_psn, FIRST_PSN);
	CHECK_EQ(qp.rq_psn, FIRST_PSN);
	CHECK_EQ(qp.port_num, PORT);
	CHECK_EQ(qp.ah_attr.grh.sgid_index, node->gid_index);
	CHECK(!memcmp(&qp.ah_attr.grh.dgid, &node->peer_gid, sizeof(node->peer_gid)));
	CHECK_EQ(init.qp_type, IBV_QPT_RC);
	CHECK(init.send_cq == queues.send_cq && init.recv_cq == queues.recv_cq);
	CHECK(init.cap.max_send_wr >= defaults.depth && init.cap.max_recv_wr >= defaults.depth);
	CHECK(init.cap.max_send_sge >= MAX_PIECES && init.cap.max_inline_data >= MAX_INLINE);
	queues_destroy(&queues);
}

/* Each mistake is refused, and the queue pair works afterwards. */
SCENARIO(misuse)
{
	struct queues queues = queues_create(node, defaults);
	struct ibv_sge pieces[64] = {};
	struct ibv_send_wr *refused, good = empty_send(1), bad = empty_send(2);

	step("objects in use");
	CHECK_EQ(ibv_destroy_cq(queues.send_cq), EBUSY);
	CHECK_EQ(ibv_dealloc_pd(node->pd), EBUSY);

	step("bad regions");
	CHECK_REFUSED(ibv_reg_mr(node->pd, NULL, 4096, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	CHECK_REFUSED(ibv_reg_mr(node->pd, pieces, 1, IBV_ACCESS_REMOTE_WRITE), EINVAL);

	step("the reset state");
	CHECK_EQ(ibv_post_send(queues.qp, &good, &refused), EINVAL);
	CHECK_EQ(ibv_modify_qp(queues.qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_RTS },
			       IBV_QP_STATE), EINVAL);
	CHECK_EQ(state_of(&queues), IBV_QPS_RESET);

	step("a list whose second request has too many pieces");
	queues_start(&queues);
	post_receive(&queues, NULL, 1);
	good.next = &bad;
	bad.sg_list = pieces;
	bad.num_sge = ARRAY_SIZE(pieces);
	CHECK_EQ(ibv_post_send(queues.qp, &good, &refused), EINVAL);
	CHECK(refused == &bad);
	await(queues.send_cq, 1, IBV_WC_SUCCESS);
	await(queues.recv_cq, 1, IBV_WC_SUCCESS);

	step("a full queue");
	good.next = NULL;
	for (uint32_t i = 0; i < defaults.depth; i++)
		post_send(&queues, good);
	CHECK_EQ(ibv_post_send(queues.qp, &good, &refused), ENOMEM);
	for (uint32_t i = 0; i < defaults.depth; i++) {
		post_receive(&queues, NULL, i);
		await(queues.recv_cq, i, IBV_WC_SUCCESS);
		await(queues.send_cq, 1, IBV_WC_SUCCESS);
	}
	queues_destroy(&queues);
}

/*
 * Unsupported verbs must fail with EOPNOTSUPP. Programs probe for features, and take no other error
 * to mean "go on without it".
 */
SCENARIO(unsupported_verbs)
{
	struct ibv_context *context = node->context;
	struct queues rc = queues_create(node, defaults);
	struct ibv_qp_init_attr_ex segmenting = {
		.qp_type = IBV_QPT_UD,
		.send_cq = rc.send_cq,
		.recv_cq = rc.recv_cq,
		.cap = { 1, 1, 1, 1, 0 },
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = node->pd,
		.send_ops_flags = IBV_QP_EX_WITH_TSO,
	};
	struct ibv_srq_init_attr_ex matching = {
		.attr = { .max_wr = 1, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ |
			     IBV_SRQ_INIT_ATTR_TM,
		.srq_type = IBV_SRQT_TM,
		.pd = node->pd,
		.cq = rc.recv_cq,
		.tm_cap = { 1, 1 },
	};
	struct ibv_cq_init_attr_ex tagged = { .cqe = 1, .wc_flags = IBV_WC_EX_WITH_FLOW_TAG };
	struct ibv_flow_attr flow = { .size = sizeof(flow), .port = PORT };
	struct ibv_modify_cq_attr moderation = { IBV_CQ_ATTR_MODERATE, { 1, 1 } };
	struct ibv_qp_rate_limit_attr rate = { .rate_limit = 1000 };
	struct ibv_send_wr *refused, segmented = { .opcode = IBV_WR_TSO };

	CHECK_REFUSED(ibv_create_qp_ex(context, &segmenting), EOPNOTSUPP);
	CHECK_REFUSED(ibv_create_srq_ex(context, &matching), EOPNOTSUPP);
	CHECK_REFUSED(ibv_create_cq_ex(context, &tagged), EOPNOTSUPP);
	CHECK_REFUSED(ibv_create_flow(rc.qp, &flow), EOPNOTSUPP);
	CHECK_REFUSED(ibv_create_counters(context, &(struct ibv_counters_init_attr){}), EOPNOTSUPP);
	CHECK_REFUSED(ibv_alloc_null_mr(node->pd), EOPNOTSUPP);
	CHECK_EQ(ibv_modify_cq(rc.send_cq, &moderation), EOPNOTSUPP);
	queues_start(&rc);
	CHECK_EQ(ibv_modify_qp_rate_limit(rc.qp, &rate), EOPNOTSUPP);
	CHECK_EQ(ibv_post_send(rc.qp, &segmented, &refused), EOPNOTSUPP);

	step("none of them is advertised");

	struct ibv_device_attr_ex device;
	const int absent = IBV_DEVICE_AUTO_PATH_MIG | IBV_DEVICE_RESIZE_MAX_WR |
			   IBV_DEVICE_RAW_IP_CSUM;

	MUST(ibv_query_device_ex(context, NULL, &device));
	CHECK_EQ(device.orig_attr.device_cap_flags & absent, 0);
	CHECK_EQ(device.raw_packet_caps, 0);
	CHECK_EQ(device.tso_caps.max_tso, 0);
	CHECK_EQ(device.tm_caps.max_num_tags, 0);
	CHECK_EQ(device.cq_mod_caps.max_cq_count, 0);
	CHECK_EQ(device.packet_pacing_caps.qp_rate_limit_max, 0);

	queues_destroy(&rc);
}
