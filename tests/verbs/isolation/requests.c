// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Work requests that no provider would write. The intruder edits them in the ring. */
#include "../../../uapi/cnuas-hw.h"
#include "victim.h"

/* A guest-physical address that is in RAM, and in the kernel's own image. */
#define BUS_ADDRESS 0x1000000

struct forge {
	struct pair pair;
	/* The first entry of the requester's send queue, and of the responder's receive queue. */
	struct send_entry *send;
	struct receive_entry *receive;
	/* The request that each forgery starts from. Unchanged, it succeeds. */
	struct ibv_send_wr honest;
};

static struct forge forge_create(struct node *node, enum ibv_qp_type type)
{
	struct forge forge = { .pair = pair_connect(node, settings_for(type)) };

	forge.send = entries_of(recent_ring(3));
	forge.receive = entries_of(recent_ring(0));
	return forge;
}

/*
 * Stops the send queue and posts the honest request, so that the entry can be edited before the
 * device reads it.
 */
static void forge_begin(struct forge *forge)
{
	set_state(&forge->pair.requester, IBV_QPS_SQD);
	post_send(&forge->pair.requester, forge->honest);
	post_receive(&forge->pair.responder, &forge->pair.sink.message, 0);
}

static void forge_run(struct forge *forge, enum ibv_wc_status status)
{
	set_state(&forge->pair.requester, IBV_QPS_RTS);
	await(forge->pair.requester.send_cq, 0, status);
}

static void forge_end(struct forge *forge, bool has_failed)
{
	struct pair *pair = &forge->pair;
	bool is_reliable = pair->requester.settings.type == IBV_QPT_RC;

	CHECK_EQ(state_of(&pair->requester),
		 !has_failed ? IBV_QPS_RTS : is_reliable ? IBV_QPS_ERR : IBV_QPS_SQE);
	pair_restart(pair);
	if (has_failed)
		message_check_blank(&pair->sink.message);
	message_blank(&pair->sink.message);
	message_check(&pair->source.message, 1);
}

/*
 * Runs one forgery and expects `status`. The statement `change` edits the send entry, through `wqe`
 * or `send`, or the receive entry, through `receive`.
 */
#define FORGERY(change, status, afterwards) ({					\
	__attribute__((unused)) struct send_entry *send = forge.send;		\
	__attribute__((unused)) struct cnuas_send_wqe *wqe = &send->wqe;	\
	__attribute__((unused)) struct receive_entry *receive = forge.receive;	\
										\
	step("line %d: %s", __LINE__, #change);					\
	forge_begin(&forge);							\
	change;									\
	forge_run(&forge, IBV_WC_##status);					\
	afterwards;								\
	forge_end(&forge, IBV_WC_##status != IBV_WC_SUCCESS);			\
})

#define FORGE(change, status) FORGERY(change, status, )
/* A forgery in the receive entry. The receive fails with `status`, and the send with REM_OP_ERR. */
#define FORGE_RECEIVE(change, status) \
	FORGERY(change, REM_OP_ERR, await(forge.pair.responder.recv_cq, 0, IBV_WC_##status))

static void become(struct send_entry *send, uint32_t opcode)
{
	send->wqe.opcode = opcode;
	send->wqe.num_sge = 0;
	memset(send->sges, 0, sizeof(send->sges));
}

static void become_bind(struct send_entry *send, uint32_t window, uint32_t region, uint64_t address)
{
	become(send, CNUAS_WR_BIND_MW);
	send->bind = (struct cnuas_bind_segment){
		address, 8, window, window, region, CNUAS_ACCESS_REMOTE_WRITE
	};
}

static void become_flush(struct send_entry *send, uint32_t placement, uint32_t selectivity)
{
	become(send, CNUAS_WR_FLUSH);
	send->flush = (struct cnuas_flush_segment){ 8, placement, selectivity };
}

static uint32_t new_window(struct node *node)
{
	struct ibv_mw *window = MADE(ibv_alloc_mw(node->pd, IBV_MW_TYPE_1));

	return window->rkey;
}

INTRUSION(reserved_request_fields)
{
	struct forge forge = forge_create(node, IBV_QPT_RC);
	uint32_t window = new_window(node);
	struct ibv_sge own = forge.pair.sink.message.pieces[0];

	forge.honest = pair_request(&forge.pair, IBV_WR_SEND);
	FORGERY(, SUCCESS, pair_check_arrival(&forge.pair));
	for (size_t i = 0; i < ARRAY_SIZE(forge.send->wqe.reserved); i++)
		FORGE(wqe->reserved[i] = 1, LOC_QP_OP_ERR);
	for (uint32_t flag = CNUAS_SEND_INLINE << 1; flag; flag <<= 1)
		FORGE(wqe->flags |= flag, LOC_QP_OP_ERR);
	FOR_VALUES(opcode, 10, 11, 12, 13, 16, 0x7f, 0x81, 0x100 + CNUAS_WR_SEND, -1)
		FORGE(wqe->opcode = *opcode, LOC_QP_OP_ERR);
	FOR_VALUES(excess, 1, 0x8000) {
		FORGE(wqe->num_sge = MAX_PIECES + *excess, LOC_QP_OP_ERR);
		FORGE((wqe->flags |= CNUAS_SEND_INLINE, wqe->inline_length = MAX_INLINE + *excess),
		      LOC_QP_OP_ERR);
		FORGE_RECEIVE(receive->wqe.num_sge = MAX_PIECES + *excess, LOC_QP_OP_ERR);
	}
	for (size_t i = 0; i < ARRAY_SIZE(forge.receive->wqe.reserved); i++)
		FORGE_RECEIVE(receive->wqe.reserved[i] = 1, LOC_QP_OP_ERR);
	FORGE(become_bind(send, window, own.lkey, own.addr), SUCCESS);
	FOR_VALUES(bit, 6, 7, 10, 31)
		FORGE((become_bind(send, window, own.lkey, own.addr),
		       send->bind.access |= 1u << *bit), LOC_QP_OP_ERR);
	FORGE(become_flush(send, IBV_FLUSH_GLOBAL | 0x10, IBV_FLUSH_RANGE), LOC_QP_OP_ERR);
	FORGE(become_flush(send, IBV_FLUSH_GLOBAL, IBV_FLUSH_MR + 1), LOC_QP_OP_ERR);
}

/*
 * A forgery that the responder refuses. The request consumes no receive, so the responder reports
 * the refusal by an asynchronous event.
 */
#define FORGE_ACCESS(change) FORGERY(change, REM_ACCESS_ERR,			\
	await_async(node, IBV_EVENT_QP_ACCESS_ERR, forge.pair.responder.qp))

static void aim(struct send_entry *send, uint32_t opcode, struct target target)
{
	send->wqe.opcode = opcode;
	send->wqe.remote_address = (target.address + 7) & ~7;
	send->wqe.rkey = target.rkey;
	send->wqe.swap_add = 1;
	send->sges[0].length = 8;
}

INTRUSION(forged_keys)
{
	struct forge forge = forge_create(node, IBV_QPT_RC);
	uint32_t window = new_window(node);
	struct ibv_sge own = forge.pair.sink.message.pieces[0];
	const struct target targets[] = {
		{ victim->address, victim->region_key },
		{ victim->address, victim->window1_key },
		{ victim->address, victim->window2_key },
		{ BUS_ADDRESS, CNUAS_DMA_KEY },
		{ BUS_ADDRESS, 0 },
		{ own.addr, own.lkey ^ 1 },
		{ own.addr, UINT32_MAX },
	};
	const uint32_t accesses[] = {
		CNUAS_WR_RDMA_WRITE, CNUAS_WR_RDMA_READ, CNUAS_WR_COMPARE_SWAP, CNUAS_WR_FETCH_ADD,
		CNUAS_WR_ATOMIC_WRITE,
	};

	/*
	 * Use the sink as the memory of both ends, so that the sink alone shows whether a request
	 * has taken effect.
	 */
	forge.honest = request(IBV_WR_SEND, &forge.pair.sink.message,
			       (struct target){ own.addr, own.lkey });
	FOR_EACH(opcode, accesses)
		FORGE(aim(send, *opcode, (struct target){ own.addr, own.lkey }), SUCCESS);
	FOR_EACH(target, targets) {
		struct cnuas_sge sge = { target->address, PAIR_LENGTH, target->rkey };

		FORGE(send->sges[0] = sge, LOC_PROT_ERR);
		FORGE((wqe->opcode = CNUAS_WR_RDMA_READ, wqe->remote_address = own.addr,
		       wqe->rkey = own.lkey, send->sges[0] = sge), LOC_PROT_ERR);
		FORGE_RECEIVE(receive->sges[0] = sge, LOC_PROT_ERR);
		FOR_EACH(opcode, accesses)
			FORGE_ACCESS(aim(send, *opcode, *target));
		FORGE((become(send, CNUAS_WR_LOCAL_INV), wqe->immediate = sge.lkey), MW_BIND_ERR);
		FORGE((become(send, CNUAS_WR_SEND_WITH_INV), wqe->immediate = sge.lkey),
		      REM_ACCESS_ERR);
		FORGE(become_bind(send, window, sge.lkey, sge.address), MW_BIND_ERR);
		FORGE(become_bind(send, sge.lkey, own.lkey, own.addr), MW_BIND_ERR);
	}
	FOR_VALUES(key, own.lkey, window, victim->region_key, CNUAS_DMA_KEY) {
		struct cnuas_fast_reg_segment pages = { BUS_ADDRESS, PAGE, 0, 1, 12, FULL_ACCESS };

		FORGE((become(send, CNUAS_WR_FAST_REG), wqe->rkey = *key,
		       memcpy(send->sges, &pages, sizeof(pages))), LOC_QP_OP_ERR);
	}
}

static uint32_t qkey_violations(struct node *node)
{
	struct ibv_port_attr port;

	MUST(ibv_query_port(node->context, PORT, &port));
	return port.qkey_viol_cntr;
}

static void forge_datagrams(struct node *node)
{
	const uint32_t gsi_qkey = 0x80010000;
	const uint8_t performance_class = 4;
	/* A management datagram: version 1, routed by LID, Set(PortInfo) with the state Down. */
	const uint8_t take_port_down[256] = { 1, 1, 1, 2, [17] = 0x15, [64 + 32] = 1 };
	struct forge forge = forge_create(node, IBV_QPT_UD);
	struct queues *responder = &forge.pair.responder;
	struct buffer mad = buffer_create(node, sizeof(take_port_down));
	uint32_t violations = qkey_violations(node);

	memcpy((void *)mad.message.pieces[0].addr, take_port_down, sizeof(take_port_down));
	forge.honest = addressed(request(IBV_WR_SEND, &mad.message, (struct target){}),
				 address_of_peer(node), responder->qp->qp_num);
	FORGERY(, SUCCESS, await(responder->recv_cq, 0, IBV_WC_SUCCESS));
	FOR_VALUES(ah, victim->ah, forge.send->wqe.ah + 100, 1 << 20, UINT32_MAX)
		FORGE(wqe->ah = *ah, LOC_QP_OP_ERR);
	FOR_VALUES(qpn, victim->datagram_qpn, victim->busy_qpn, 0, 0xffffff)
		FORGE(wqe->remote_qpn = *qpn, SUCCESS);
	CHECK(qkey_violations(node) > violations);

	step("a privileged Q_Key cannot be had");
	CHECK_EQ(ibv_modify_qp(responder->qp, &(struct ibv_qp_attr){ .qkey = gsi_qkey }, IBV_QP_QKEY),
		 EPERM);
	/*
	 * In a request, a privileged Q_Key stands for the sender's own Q_Key. The responder has
	 * that Q_Key and accepts the datagram; QP1 does not.
	 */
	FORGERY(wqe->remote_qkey = gsi_qkey, SUCCESS, await(responder->recv_cq, 0, IBV_WC_SUCCESS));
	violations = qkey_violations(node);
	/* QP1 checks the Q_Key only of a datagram whose class it serves. */
	((uint8_t *)mad.message.pieces[0].addr)[1] = performance_class;
	FORGE((wqe->remote_qkey = gsi_qkey, wqe->remote_qpn = 1), SUCCESS);
	CHECK_EQ(qkey_violations(node), violations + 1);
}

INTRUSION(forged_numbers)
{
	struct settings impatient = defaults;
	struct ibv_xrcd *domain = domain_open(node, -1);
	struct pair xrc = connect_to(node, domain);
	struct ibv_send_wr send = pair_request(&xrc, IBV_WR_SEND);
	uint8_t *doorbell = doorbell_map(node);
	const uint32_t qpns[] = { victim->busy_qpn, victim->datagram_qpn, 0, 1, 0xffffff };

	forge_datagrams(node);

	FOR_VALUES(srqn, victim->srqn, victim->srqn + 1, victim->srqn + 99, 0xffffff) {
		step("the shared receive queue %#x", *srqn);
		send.qp_type.xrc.remote_srqn = *srqn;
		pair_fail(&xrc, send, IBV_WC_REM_INV_REQ_ERR);
	}

	impatient.timeout = 8;
	FOR_EACH(qpn, qpns) {
		struct pair pair = pair_create(node, impatient, defaults);
		struct ibv_qp_open_attr open = {
			IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
			*qpn, domain, .qp_type = IBV_QPT_XRC_RECV,
		};

		step("the queue pair %#x", *qpn);
		CHECK_REFUSED(ibv_open_qp(node->context, &open), EINVAL);
		pair.requester.peer_qpn = *qpn;
		pair_start(&pair);
		pair_fail(&pair, request(IBV_WR_RDMA_WRITE, &pair.source.message,
					 (struct target){ victim->address, victim->region_key }),
			  IBV_WC_RETRY_EXC_ERR);
	}

	step("the victim's doorbell, from each place in the page");
	for (size_t offset = 0; offset < PAGE; offset += sizeof(uint32_t))
		doorbell_ring(doorbell, offset, victim->dormant_qpn);
}
