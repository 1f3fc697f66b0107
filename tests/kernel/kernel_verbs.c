// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * insmod kernel_verbs.ko scenario=NAME
 *
 * A kernel consumer of cnuas0, whose one queue pair talks to itself. Loading the module runs the
 * scenario, and fails if that does. The kernel's log then says why.
 */
#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/etherdevice.h>
#include <linux/module.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_verbs.h>

#define PORT 1
#define IPV4_GID 1
#define DEPTH 8
#define QKEY 0x1234
#define IMMEDIATE cpu_to_be32(0x01020304)
#define GRH sizeof(struct ib_grh)
#define HALF (2 * PAGE_SIZE)
#define PATIENCE (60 * HZ)

#define CHECK(condition) do {							\
	if (!(condition)) {							\
		pr_err("line %d: %s is false\n", __LINE__, #condition);		\
		return -EIO;							\
	}									\
} while (0)

/* For a call that returns an object, which is kept only if it is one. */
#define MAKE(object, call) do {							\
	typeof(object) made = (call);						\
	CHECK(!IS_ERR(made));							\
	(object) = made;							\
} while (0)

static char *scenario = "";
module_param(scenario, charp, 0);

static struct ib_device *device;
static struct ib_pd *pd;
static struct ib_cq *cq;
static struct ib_qp *qp;
static struct ib_ah *ah;
static struct rdma_ah_attr path;
/* Sends come from the first half, and receives land in the second. */
static u8 *buffer;
static dma_addr_t bus;

static DECLARE_COMPLETION(notified);
static DECLARE_COMPLETION(died);

static void on_completion(struct ib_cq *queue, void *context)
{
	complete(&notified);
}

static void on_event(struct ib_event_handler *handler, struct ib_event *event)
{
	if (event->event == IB_EVENT_DEVICE_FATAL)
		complete(&died);
}

static int move_to(enum ib_qp_state state)
{
	bool rc = qp->qp_type == IB_QPT_RC;
	struct ib_qp_attr attr = {
		.qp_state = state,
		.port_num = PORT,
		.qkey = QKEY,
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

static int start(void)
{
	return move_to(IB_QPS_INIT) ?: move_to(IB_QPS_RTR) ?: move_to(IB_QPS_RTS);
}

static int make_qp(enum ib_qp_type type, struct ib_cq *completions)
{
	struct ib_qp_init_attr init = {
		.qp_type = type,
		.send_cq = completions,
		.recv_cq = completions,
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.cap = { DEPTH, DEPTH, 1, 1, 64 },
	};

	MAKE(qp, ib_create_qp(pd, &init));
	return start();
}

static void destroy_qp(void)
{
	if (qp)
		WARN_ON(ib_destroy_qp(qp));
	qp = NULL;
}

static int receive(u64 id)
{
	struct ib_sge sge = { bus + HALF, HALF, pd->local_dma_lkey };

	return ib_post_recv(qp, &(struct ib_recv_wr){ .wr_id = id, .sg_list = &sge, .num_sge = 1 }, NULL);
}

static int send(u64 id, u32 length, int flags)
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

/* Sleeps until a completion waits. One that came before the arming raises no event. */
static bool has_completion(void)
{
	while (!ib_req_notify_cq(cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS))
		if (!wait_for_completion_timeout(&notified, PATIENCE))
			return false;
	return true;
}

static struct ib_wc wc;

static bool completes(u64 id, enum ib_wc_status status)
{
	return has_completion() && ib_poll_cq(cq, 1, &wc) == 1 && wc.qp == qp && wc.wr_id == id &&
	       wc.status == status;
}

static bool arrives(u64 id, u32 length, u32 header)
{
	return completes(id, IB_WC_SUCCESS) && wc.opcode == IB_WC_RECV &&
	       wc.byte_len == header + length && wc.wc_flags & IB_WC_WITH_IMM &&
	       wc.ex.imm_data == IMMEDIATE && !memcmp(buffer, buffer + HALF + header, length);
}

static int connected(void)
{
	struct ib_rdma_wr write = {
		.wr = { .wr_id = 4, .opcode = IB_WR_RDMA_WRITE, .num_sge = 1 },
		.remote_addr = bus + HALF,
		.rkey = pd->local_dma_lkey,
	};
	const struct ib_send_wr *refused;

	CHECK(!make_qp(IB_QPT_RC, cq));
	/* Often enough for every ring to wrap. */
	for (u32 round = 0; round < 20 * DEPTH; round++) {
		u32 length = round % 2 ? round % 65 : HALF - round;

		get_random_bytes(buffer, HALF);
		CHECK(!receive(1));
		CHECK(!send(2, length, IB_SEND_SIGNALED | (round % 2 ? IB_SEND_INLINE : 0)));
		CHECK(arrives(1, length, 0));
		CHECK(completes(2, IB_WC_SUCCESS) && wc.opcode == IB_WC_SEND);
	}
	CHECK(send(3, 65, IB_SEND_INLINE) == -EINVAL);
	write.wr.opcode = IB_WR_ATOMIC_FETCH_AND_ADD;
	write.wr.sg_list = &(struct ib_sge){ bus, 8, pd->local_dma_lkey };
	CHECK(ib_post_send(qp, &write.wr, &refused) == -EOPNOTSUPP && refused == &write.wr);

	/* The DMA key names all memory, so no peer may use it. */
	CHECK(!ib_modify_qp(qp, &(struct ib_qp_attr){ .qp_access_flags = IB_ACCESS_REMOTE_WRITE },
			    IB_QP_ACCESS_FLAGS));
	memset(buffer + HALF, 0, HALF);
	write.wr.opcode = IB_WR_RDMA_WRITE;
	CHECK(!ib_post_send(qp, &write.wr, NULL));
	CHECK(has_completion() && ib_poll_cq(cq, 1, &wc) == 1 && wc.status != IB_WC_SUCCESS);
	CHECK(!memchr_inv(buffer + HALF, 0, HALF));
	CHECK(PTR_ERR(device->ops.get_dma_mr(pd, IB_ACCESS_REMOTE_READ)) == -EOPNOTSUPP);
	CHECK(PTR_ERR(ib_alloc_mr(pd, IB_MR_TYPE_MEM_REG, 1)) == -EOPNOTSUPP);
	return 0;
}

static int datagrams(void)
{
	CHECK(!make_qp(IB_QPT_UD, cq));
	MAKE(ah, rdma_create_ah(pd, &path, 0));
	get_random_bytes(buffer, HALF);
	CHECK(!receive(1) && !send(2, 1000, 0));
	CHECK(arrives(1, 1000, GRH));
	CHECK(wc.src_qp == qp->qp_num && wc.wc_flags & IB_WC_GRH);
	CHECK(wc.wc_flags & IB_WC_WITH_NETWORK_HDR_TYPE && wc.network_hdr_type == RDMA_NETWORK_IPV4);
	CHECK(wc.wc_flags & IB_WC_WITH_SMAC && ether_addr_equal_unaligned(wc.smac, path.roce.dmac));
	return 0;
}

/* A queue pair that is reset or destroyed takes its completions with it. */
static int stale_completions(void)
{
	CHECK(!make_qp(IB_QPT_RC, cq));
	for (int i = 0; i < DEPTH; i++)
		CHECK(!receive(1));
	CHECK(receive(1) == -ENOMEM);
	CHECK(!move_to(IB_QPS_ERR) && has_completion() && !move_to(IB_QPS_RESET));
	CHECK(!ib_req_notify_cq(cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS));
	CHECK(receive(2) == -EINVAL && send(2, 0, 0) == -EINVAL);

	CHECK(!start() && !receive(3) && !send(4, 1, IB_SEND_SIGNALED));
	CHECK(arrives(3, 1, 0) && has_completion());
	destroy_qp();
	CHECK(!ib_req_notify_cq(cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS));
	return 0;
}

static void count_flush(struct ib_cq *queue, struct ib_wc *completion)
{
	atomic_add(completion->status == IB_WC_WR_FLUSH_ERR, queue->cq_context);
}

/* Drains a queue pair that has one receive posted, as storage drivers do, after `meanwhile`. */
static int drain(enum ib_qp_type type, enum ib_poll_context poller, int (*meanwhile)(void))
{
	struct ib_cqe counted = { .done = count_flush };
	atomic_t flushed = ATOMIC_INIT(0);
	struct ib_cq *polled;
	int error;

	MAKE(polled, ib_alloc_cq(device, &flushed, 2 * DEPTH, 0, poller));
	error = make_qp(type, polled) ?: receive((uintptr_t)&counted) ?: meanwhile ? meanwhile() : 0;
	if (qp)
		ib_drain_qp(qp);
	destroy_qp();
	ib_free_cq(polled);
	CHECK(!error && atomic_read(&flushed) == 1);
	return 0;
}

static int draining(void)
{
	return drain(IB_QPT_RC, IB_POLL_SOFTIRQ, NULL) ?: drain(IB_QPT_RC, IB_POLL_DIRECT, NULL) ?:
	       drain(IB_QPT_UD, IB_POLL_WORKQUEUE, NULL);
}

static int await_death(void)
{
	pr_info("waiting for the device to die\n");
	CHECK(wait_for_completion_timeout(&died, PATIENCE));
	return 0;
}

static int dead_device(void)
{
	CHECK(!drain(IB_QPT_RC, IB_POLL_WORKQUEUE, await_death));
	CHECK(PTR_ERR(ib_alloc_cq(device, NULL, 1, 0, IB_POLL_DIRECT)) == -ENODEV);
	return 0;
}

static const struct {
	const char *name;
	int (*run)(void);
} scenarios[] = {
	{ "connected", connected },
	{ "datagrams", datagrams },
	{ "stale_completions", stale_completions },
	{ "draining", draining },
	{ "dead_device", dead_device },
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

/* Without it the module could not be removed. */
static void __exit kernel_verbs_exit(void)
{
}
module_exit(kernel_verbs_exit);

MODULE_DESCRIPTION("Tests of CnuasNIC's kernel verbs");
MODULE_LICENSE("Dual MIT/GPL");
