// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Queries, and verbs that must be refused. Each of these runs alone. */
#include <string.h>

#include "scenario.h"

/* For a call that returns an object. */
#define CHECK_REFUSED(call, error) (errno = 0, CHECK(!(call)), CHECK_EQ(errno, error))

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

/* The largest queues can be had, and nothing larger. */
SCENARIO(queue_limits)
{
	struct ibv_device_attr device;

	MUST(ibv_query_device(node->context, &device));
	CHECK_REFUSED(ibv_create_cq(node->context, device.max_cqe + 1, NULL, NULL, 0), EINVAL);

	struct ibv_cq *cq = MADE(ibv_create_cq(node->context, device.max_cqe, NULL, NULL, 0));
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_RC,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { device.max_qp_wr, device.max_qp_wr,
			 device.max_sge, device.max_sge, MAX_INLINE },
	};
	uint32_t *limits[] = {
		&init.cap.max_send_wr, &init.cap.max_recv_wr, &init.cap.max_send_sge,
		&init.cap.max_recv_sge, &init.cap.max_inline_data,
	};

	FOR_EACH(limit, limits) {
		step("one more than limit %td", limit - limits);
		++**limit;
		CHECK_REFUSED(ibv_create_qp(node->pd, &init), EINVAL);
		--**limit;
	}
	MUST(ibv_destroy_qp(MADE(ibv_create_qp(node->pd, &init))));
	MUST(ibv_destroy_cq(cq));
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

/* Programs probe for features, and take only EOPNOTSUPP to mean "go on without it". */
SCENARIO(unsupported_verbs)
{
	struct ibv_context *context = node->context;
	struct ibv_mr *region = region_create(node, 1);
	struct settings datagrams = defaults;

	datagrams.type = IBV_QPT_UD;

	struct queues rc = queues_create(node, defaults), ud = queues_create(node, datagrams);
	struct ibv_qp_init_attr uc = {
		.qp_type = IBV_QPT_UC,
		.send_cq = rc.send_cq,
		.recv_cq = rc.recv_cq,
		.cap = { 1, 1, 1, 1, 0 },
	};
	struct ibv_srq_init_attr srq = { .attr = { .max_wr = 1, .max_sge = 1 } };
	struct ibv_xrcd_init_attr xrcd = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = -1,
	};
	struct ibv_alloc_dm_attr memory = { .length = 64 };
	struct ibv_cq_init_attr_ex cq = { .cqe = 1 };
	union ibv_gid group = { .raw = { 0xff, 0x0e, [15] = 1 } };
	struct ibv_send_wr *refused, atomic = { .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD };

	CHECK_REFUSED(ibv_create_qp(node->pd, &uc), EOPNOTSUPP);
	CHECK_REFUSED(ibv_create_srq(node->pd, &srq), EOPNOTSUPP);
	CHECK_REFUSED(ibv_open_xrcd(context, &xrcd), EOPNOTSUPP);
	CHECK_REFUSED(ibv_alloc_mw(node->pd, IBV_MW_TYPE_1), EOPNOTSUPP);
	CHECK_REFUSED(ibv_alloc_dm(context, &memory), EOPNOTSUPP);
	CHECK_REFUSED(ibv_alloc_td(context, &(struct ibv_td_init_attr){}), EOPNOTSUPP);
	CHECK_REFUSED(ibv_create_cq_ex(context, &cq), EOPNOTSUPP);
	CHECK_REFUSED(ibv_reg_dmabuf_mr(node->pd, 0, 4096, 0, -1, 0), EOPNOTSUPP);
	CHECK_REFUSED(ibv_reg_mr(node->pd, region->addr, 1, IBV_ACCESS_ON_DEMAND), EOPNOTSUPP);
	CHECK_EQ(ibv_resize_cq(rc.send_cq, 100), EOPNOTSUPP);
	CHECK_EQ(ibv_attach_mcast(ud.qp, &group, 0), EOPNOTSUPP);
	CHECK_EQ(ibv_query_ece(rc.qp, &(struct ibv_ece){}), EOPNOTSUPP);
	queues_start(&rc);
	CHECK_EQ(ibv_post_send(rc.qp, &atomic, &refused), EOPNOTSUPP);

	step("none of them is advertised");

	struct ibv_device_attr_ex device;

	MUST(ibv_query_device_ex(context, NULL, &device));
	CHECK_EQ(device.orig_attr.max_srq, 0);
	CHECK_EQ(device.orig_attr.max_mw, 0);
	CHECK_EQ(device.orig_attr.max_mcast_grp, 0);
	CHECK_EQ(device.orig_attr.atomic_cap, IBV_ATOMIC_NONE);
	CHECK_EQ(device.orig_attr.device_cap_flags & (IBV_DEVICE_XRC | IBV_DEVICE_MEM_WINDOW), 0);
	CHECK_EQ(device.odp_caps.general_caps, 0);
	CHECK_EQ(device.max_dm_size, 0);

	queues_destroy(&rc);
	queues_destroy(&ud);
	region_destroy(region);
}
