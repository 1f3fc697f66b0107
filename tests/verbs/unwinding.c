// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Runs the create calls while each of their points is failed in turn. */
#include <fcntl.h>
#include <sys/mman.h>

#include "scenario.h"
#include "support/frames.h"
#include "support/injection.h"
#include "support/opening.h"
#include "support/paged.h"

/* More pages than one device command can load. */
#define LARGE (20 << 20)

static struct node *self;
static struct ibv_cq *cq;
static struct ibv_srq *srq;
static struct ibv_xrcd *xrcd;
static struct ibv_mr *mr;
static struct ibv_dm *dm;
static struct ibv_rwq_ind_table *table;
static struct queues datagrams, raw;
static void *memory;

static bool try_context(void)
{
	return TRY(open_by_write(self->context->device), ibv_close_device(it));
}

static bool try_pd(void)
{
	return TRY(ibv_alloc_pd(self->context), ibv_dealloc_pd(it));
}

static struct ibv_xrcd *open_xrcd(void)
{
	struct ibv_xrcd_init_attr init = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = -1,
		.oflags = O_CREAT,
	};

	return ibv_open_xrcd(self->context, &init);
}

static bool try_xrcd(void)
{
	return TRY(open_xrcd(), ibv_close_xrcd(it));
}

static bool try_cq(void)
{
	return TRY(ibv_create_cq(self->context, 256, NULL, NULL, 0), ibv_destroy_cq(it));
}

static bool try_resize(void)
{
	return TRY(!ibv_resize_cq(cq, 1024), ibv_resize_cq(cq, 16));
}

static struct ibv_srq *create_srq(enum ibv_srq_type type)
{
	struct ibv_srq_init_attr_ex init = {
		.attr = { .max_wr = 16, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
		.srq_type = type,
		.pd = self->pd,
	};

	if (type == IBV_SRQT_XRC) {
		init.comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
		init.xrcd = xrcd;
		init.cq = cq;
	}
	return ibv_create_srq_ex(self->context, &init);
}

static bool try_srq(void)
{
	return TRY(create_srq(IBV_SRQT_BASIC), ibv_destroy_srq(it));
}

static bool try_xrc_srq(void)
{
	return TRY(create_srq(IBV_SRQT_XRC), ibv_destroy_srq(it));
}

static bool try_qp(enum ibv_qp_type type, struct ibv_srq *shared)
{
	struct ibv_qp_init_attr_ex init = {
		.qp_type = type,
		.send_cq = cq,
		.recv_cq = cq,
		.srq = shared,
		.cap = { 16, 16, 1, 1, 64 },
		.comp_mask = type == IBV_QPT_XRC_RECV ? IBV_QP_INIT_ATTR_XRCD : IBV_QP_INIT_ATTR_PD,
		.pd = self->pd,
		.xrcd = xrcd,
	};

	return TRY(ibv_create_qp_ex(self->context, &init), ibv_destroy_qp(it));
}

#define TRY_QP(name, type, shared) static bool try_##name(void) { return try_qp(type, shared); }

TRY_QP(rc_qp, IBV_QPT_RC, NULL)
TRY_QP(uc_qp, IBV_QPT_UC, NULL)
TRY_QP(ud_qp, IBV_QPT_UD, NULL)
TRY_QP(xrc_initiator, IBV_QPT_XRC_SEND, NULL)
TRY_QP(xrc_target, IBV_QPT_XRC_RECV, NULL)
TRY_QP(qp_on_srq, IBV_QPT_RC, srq)

static bool try_ah(void)
{
	struct ibv_ah_attr path = path_to_peer(self);

	return TRY(ibv_create_ah(self->pd, &path), ibv_destroy_ah(it));
}

static bool try_mr(void)
{
	return TRY(ibv_reg_mr(self->pd, memory, LARGE, FULL_ACCESS), ibv_dereg_mr(it));
}

static int move_mr(size_t length)
{
	return ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, memory, length, 0);
}

static bool try_reregistration(void)
{
	return TRY(!move_mr(20000), move_mr(100));
}

static bool try_mw_1(void)
{
	return TRY(ibv_alloc_mw(self->pd, IBV_MW_TYPE_1), ibv_dealloc_mw(it));
}

static bool try_mw_2(void)
{
	return TRY(ibv_alloc_mw(self->pd, IBV_MW_TYPE_2), ibv_dealloc_mw(it));
}

static bool try_multicast(void)
{
	const union ibv_gid group = { .raw = { 0xff, 0x18, [15] = 1 } };
	const uint16_t lid = 0xc100;
	struct ibv_qp *qp = datagrams.qp;

	return TRY(!ibv_attach_mcast(qp, &group, lid), ibv_detach_mcast(qp, &group, lid));
}

static int resize_srq(uint32_t entries)
{
	return ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = entries }, IBV_SRQ_MAX_WR);
}

static bool try_srq_resize(void)
{
	return TRY(!resize_srq(1024), resize_srq(16));
}

static bool try_paged_mr(void)
{
	return TRY(ibv_reg_mr(self->pd, memory, LARGE, PAGED_ACCESS), ibv_dereg_mr(it));
}

static struct ibv_dm *allocate_dm(void)
{
	return ibv_alloc_dm(self->context, &(struct ibv_alloc_dm_attr){ .length = 2048 });
}

static bool try_dm(void)
{
	return TRY(allocate_dm(), ibv_free_dm(it));
}

static bool try_dm_copy(void)
{
	return TRY(!ibv_memcpy_to_dm(dm, 0, memory, 2048), 0);
}

static bool try_dm_mr(void)
{
	return TRY(ibv_reg_dm_mr(self->pd, dm, 0, 64, IBV_ACCESS_ZERO_BASED), ibv_dereg_mr(it));
}

TRY_QP(raw_qp, IBV_QPT_RAW_PACKET, NULL)

/* With specifications in the rule, one of Linux's own error paths would leak. */
static bool try_flow(void)
{
	struct rule rule = rule_of_type(IBV_FLOW_ATTR_NORMAL);

	return TRY(ibv_create_flow(raw.qp, &rule.attributes), ibv_destroy_flow(it));
}

static struct ibv_wq *create_wq(void)
{
	struct ibv_wq_init_attr init = { .max_wr = 16, .max_sge = 1, .pd = self->pd, .cq = cq };

	return ibv_create_wq(self->context, &init);
}

static bool try_wq(void)
{
	return TRY(create_wq(), ibv_destroy_wq(it));
}

static bool try_rss_qp(void)
{
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE |
			     IBV_QP_INIT_ATTR_RX_HASH,
		.pd = self->pd,
		.rwq_ind_tbl = table,
		.rx_hash_conf = { IBV_RX_HASH_FUNC_TOEPLITZ, 40, memory, IBV_RX_HASH_SRC_IPV4 },
	};

	return TRY(ibv_create_qp_ex(self->context, &init), ibv_destroy_qp(it));
}

static void walk_raw_packets(void)
{
	struct ibv_wq *wq = MADE(create_wq());
	struct ibv_rwq_ind_table_init_attr one_entry = { .ind_tbl = &wq };

	raw = queues_create(self, settings_for(IBV_QPT_RAW_PACKET));
	table = MADE(ibv_create_rwq_ind_table(self->context, &one_entry));
	WALK(raw_qp);
	WALK(flow);
	WALK(wq);
	WALK(rss_qp);
	MUST(ibv_destroy_rwq_ind_table(table));
	MUST(ibv_destroy_wq(wq));
	queues_destroy(&raw);
}

static void begin(struct node *node)
{
	self = node;
	xrcd = MADE(open_xrcd());
}

SCENARIO(unwinding_xrc_target)
{
	begin(node);
	WALK(xrc_target);
	MUST(ibv_close_xrcd(xrcd));
}

SCENARIO(unwinding)
{
	begin(node);
	memory = mmap(NULL, LARGE, PROT_READ | PROT_WRITE,
		      MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
	CHECK(memory != MAP_FAILED);
	cq = MADE(ibv_create_cq(node->context, 16, NULL, NULL, 0));
	srq = MADE(create_srq(IBV_SRQT_BASIC));
	mr = MADE(ibv_reg_mr(node->pd, memory, 100, FULL_ACCESS));
	dm = MADE(allocate_dm());
	datagrams = queues_create(node, settings_for(IBV_QPT_UD));

	WALK(context);
	WALK(pd);
	WALK(xrcd);
	WALK(cq);
	WALK(resize);
	WALK(srq);
	WALK(xrc_srq);
	WALK(rc_qp);
	WALK(uc_qp);
	WALK(ud_qp);
	WALK(xrc_initiator);
	WALK(qp_on_srq);
	WALK(ah);
	WALK(mr);
	WALK(reregistration);
	WALK(mw_1);
	WALK(mw_2);
	WALK(multicast);
	WALK(srq_resize);
	WALK(paged_mr);
	WALK(dm);
	WALK(dm_copy);
	WALK(dm_mr);
	/* Only InfiniBand has LIDs, and it has no raw packets. */
	if (!node->lid)
		walk_raw_packets();

	/* These calls would fail if an error path had leaked a reference to their object. */
	queues_destroy(&datagrams);
	MUST(ibv_free_dm(dm));
	MUST(ibv_dereg_mr(mr));
	MUST(ibv_destroy_srq(srq));
	MUST(ibv_close_xrcd(xrcd));
	MUST(ibv_destroy_cq(cq));
}
