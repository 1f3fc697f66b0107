// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * insmod kernel_verbs.ko scenario=NAME
 *
 * A kernel consumer of cnuas0, with one queue pair that is connected to itself. Loading the module
 * runs the scenario. If the scenario fails, so does insmod, and the kernel's log says why.
 */
#include "scenario.h"

static char *scenario = "";
module_param(scenario, charp, 0);

struct ib_device *device;
struct ib_pd *pd;
struct ib_cq *cq;
struct ib_srq *srq;
struct ib_qp *qp;
struct ib_mr *mr;
struct ib_ah *ah;
struct rdma_ah_attr path;
u8 *buffer;
dma_addr_t bus;
struct ib_wc wc;

static DECLARE_COMPLETION(notified);
DECLARE_COMPLETION(died);
DECLARE_COMPLETION(ran_low);
DECLARE_COMPLETION(last_wqe);

static void on_completion(struct ib_cq *queue, void *context)
{
	complete(&notified);
}

static void on_event(struct ib_event_handler *handler, struct ib_event *event)
{
	if (event->event == IB_EVENT_DEVICE_FATAL)
		complete(&died);
}

static void on_queue_event(struct ib_event *event, void *context)
{
	if (event->event == IB_EVENT_SRQ_LIMIT_REACHED && event->element.srq == srq)
		complete(&ran_low);
	if (event->event == IB_EVENT_QP_LAST_WQE_REACHED && event->element.qp == qp)
		complete(&last_wqe);
}

int move_to(enum ib_qp_state state)
{
	bool rc = qp->qp_type == IB_QPT_RC;
	struct ib_qp_attr attr = {
		.qp_state = state,
		.port_num = PORT,
		.qkey = QKEY,
		.qp_access_flags = REMOTE,
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.ah_attr = path,
		.path_mtu = IB_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
	int mask = IB_QP_STATE;

	if (state == IB_QPS_INIT)
		mask |= IB_QP_PKEY_INDEX | IB_QP_PORT | (rc ? IB_QP_ACCESS_FLAGS : IB_QP_QKEY);
	if (state == IB_QPS_RTR && rc)
		mask |= IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN | IB_QP_RQ_PSN |
			IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER;
	if (state == IB_QPS_RTS)
		mask |= IB_QP_SQ_PSN;
	if (state == IB_QPS_RTS && rc)
		mask |= IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY | IB_QP_MAX_QP_RD_ATOMIC;
	return ib_modify_qp(qp, &attr, mask);
}

int start(void)
{
	return move_to(IB_QPS_INIT) ?: move_to(IB_QPS_RTR) ?: move_to(IB_QPS_RTS);
}

int make_srq(void)
{
	struct ib_srq_init_attr init = { .event_handler = on_queue_event, .attr = { DEPTH, 1 } };

	MAKE(srq, ib_create_srq(pd, &init));
	return 0;
}

int make_qp(enum ib_qp_type type, struct ib_cq *completions)
{
	struct ib_qp_init_attr init = {
		.qp_type = type,
		.send_cq = completions,
		.recv_cq = completions,
		.srq = srq,
		.event_handler = on_queue_event,
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.cap = { DEPTH, DEPTH, 1, 1, 64 },
	};

	MAKE(qp, ib_create_qp(pd, &init));
	return start();
}

void destroy_qp(void)
{
	if (qp)
		WARN_ON(ib_destroy_qp(qp));
	qp = NULL;
}

int receive(u64 id)
{
	struct ib_sge sge = { bus + HALF, HALF, pd->local_dma_lkey };
	struct ib_recv_wr request = { .wr_id = id, .sg_list = &sge, .num_sge = 1 };

	return srq ? ib_post_srq_recv(srq, &request, NULL) : ib_post_recv(qp, &request, NULL);
}

int send(u64 id, u32 length, int flags)
{
	struct ib_sge sge = {
		flags & IB_SEND_INLINE ? (uintptr_t)buffer : bus, length, pd->local_dma_lkey
	};
	struct ib_ud_wr request = {
		.wr = {
			.wr_id = id,
			.opcode = IB_WR_SEND_WITH_IMM,
			.ex.imm_data = IMMEDIATE,
			.send_flags = flags,
			.sg_list = &sge,
			.num_sge = 1,
		},
		.ah = ah,
		.remote_qpn = qp->qp_num,
		.remote_qkey = QKEY,
	};

	return ib_post_send(qp, &request.wr, NULL);
}

/* A completion that arrived before the arming raises no event, so ask for missed events too. */
bool has_completion(void)
{
	while (!ib_req_notify_cq(cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS))
		if (!wait_for_completion_timeout(&notified, PATIENCE))
			return false;
	return true;
}

bool completes(u64 id, enum ib_wc_status status)
{
	return has_completion() && ib_poll_cq(cq, 1, &wc) == 1 && wc.qp == qp && wc.wr_id == id &&
	       wc.status == status;
}

bool arrives(u64 id, u32 length, u32 header)
{
	return completes(id, IB_WC_SUCCESS) && wc.opcode == IB_WC_RECV &&
	       wc.byte_len == header + length && wc.wc_flags & IB_WC_WITH_IMM &&
	       wc.ex.imm_data == IMMEDIATE && !memcmp(buffer, buffer + HALF + header, length);
}

static const struct {
	const char *name;
	int (*run)(void);
} scenarios[] = {
	{ "connected", connected },
	{ "datagrams", datagrams },
	{ "stale_completions", stale_completions },
	{ "fast_registration", fast_registration },
	{ "atomics", atomics },
	{ "placement", placement },
	{ "shared_receives", shared_receives },
	{ "multicast", multicast },
	{ "draining", draining },
	{ "leaking", leaking },
	{ "dead_device", dead_device },
	{ "dead_device_with_srq", dead_device_with_srq },
#ifdef CONFIG_FAULT_INJECTION
	{ "unwinding", unwinding },
#endif
};

static int run(void)
{
	const struct ib_gid_attr *gid;

	MAKE(pd, ib_alloc_pd(device, 0));
	MAKE(cq, ib_create_cq(device, on_completion, NULL, NULL,
			      &(struct ib_cq_init_attr){ .cqe = 2 * DEPTH }));
	buffer = dma_alloc_coherent(device->dma_device, 2 * HALF, &bus, GFP_KERNEL);
	CHECK(buffer);
	MAKE(gid, rdma_get_gid_attr(device, PORT, IPV4_GID));
	path.type = RDMA_AH_ATTR_TYPE_ROCE;
	rdma_ah_set_port_num(&path, PORT);
	rdma_ah_set_grh(&path, (union ib_gid *)&gid->gid, 0, IPV4_GID, 64, 0);
	rdma_read_gid_l2_fields(gid, NULL, path.roce.dmac);
	rdma_put_gid_attr(gid);

	for (int i = 0; i < ARRAY_SIZE(scenarios); i++)
		if (!strcmp(scenario, scenarios[i].name))
			return scenarios[i].run();
	return -EINVAL;
}

static int outcome = -ENODEV;

static int add_device(struct ib_device *added)
{
	struct ib_event_handler handler;

	if (strcmp(dev_name(&added->dev), "cnuas0"))
		return -EOPNOTSUPP;
	device = added;
	INIT_IB_EVENT_HANDLER(&handler, device, on_event);
	ib_register_event_handler(&handler);
	outcome = run();
	ib_unregister_event_handler(&handler);

	destroy_qp();
	if (srq)
		ib_destroy_srq(srq);
	if (mr)
		WARN_ON(ib_dereg_mr(mr));
	if (ah)
		rdma_destroy_ah(ah, 0);
	if (buffer)
		dma_free_coherent(device->dma_device, 2 * HALF, buffer, bus);
	if (cq)
		ib_destroy_cq(cq);
	if (pd)
		ib_dealloc_pd(pd);
	return 0;
}

static int __init kernel_verbs_init(void)
{
	static struct ib_client client = { .name = KBUILD_MODNAME, .add = add_device };
	int error = ib_register_client(&client);

	if (!error)
		ib_unregister_client(&client);
	return error ?: outcome;
}
module_init(kernel_verbs_init);

/* A module without an exit function cannot be removed. */
static void __exit kernel_verbs_exit(void)
{
}
module_exit(kernel_verbs_exit);

MODULE_DESCRIPTION("Tests of CnuasNIC's kernel verbs");
MODULE_LICENSE("Dual MIT/GPL");
