// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * A request that breaks a protection rule gets the status that the specification gives, and changes
 * no memory.
 *
 * The message is several packets long, and a region that is too short lacks just one byte. A device
 * that checked each packet only on arrival would write the first packets, and be caught.
 */
#include <stdint.h>

#include "scenario.h"

#define LENGTH 5000

enum flaw {
	NO_FLAW,
	WRONG_KEY_TAG,
	WRONG_KEY_INDEX,
	DEREGISTERED,
	OTHER_PD,
	PAST_THE_END,
	BEFORE_THE_START,
	ADDRESS_WRAPS,
	REGION_LACKS_RIGHT,
	FLAWS,
};

static const char *const flaw_names[FLAWS] = {
	"no flaw", "a wrong key tag", "a wrong key index", "a deregistered key", "another PD's key",
	"a range past the end", "a range before the start", "a range that wraps", "a missing right",
};

/* One end's memory in a trial. */
struct side {
	struct ibv_mr *memory;
	struct message message;
	/* The message as the device is told of it: with the key of `region`, and with the flaw. */
	struct message offered;
	struct ibv_pd *other_pd;
	struct ibv_mr *region;
	bool is_source;
};

/* Makes a side whose region fits its message exactly, except for the flaw. */
static struct side side_create(struct node *node, bool is_source, enum flaw flaw, int needed_right)
{
	struct side side = { .memory = region_create(node, LENGTH), .is_source = is_source };

	side.message = side.offered = message_place(side.memory, LENGTH, 1, flaw);
	side.other_pd = MADE(ibv_alloc_pd(node->context));
	if (is_source)
		message_fill(&side.message, 1);

	struct ibv_sge *piece = side.offered.pieces;
	uint8_t *start = (uint8_t *)(uintptr_t)piece->addr + (flaw == BEFORE_THE_START);
	int access = flaw == REGION_LACKS_RIGHT ? FULL_ACCESS & ~needed_right : FULL_ACCESS;

	side.region = MADE(ibv_reg_mr(flaw == OTHER_PD ? side.other_pd : node->pd, start,
				      LENGTH - (flaw == PAST_THE_END), access));
	piece->lkey = side.region->lkey;
	CHECK_EQ(side.region->rkey, side.region->lkey);
	if (flaw == WRONG_KEY_TAG)
		piece->lkey ^= 0x01;
	if (flaw == WRONG_KEY_INDEX)
		piece->lkey ^= 0x40000000;
	if (flaw == ADDRESS_WRAPS)
		piece->addr = UINT64_MAX - LENGTH / 2;
	if (flaw == DEREGISTERED) {
		MUST(ibv_dereg_mr(side.region));
		side.region = NULL;
	}
	return side;
}

static void side_check_and_destroy(struct side *side, bool transferred)
{
	if (side->is_source || transferred)
		message_check(&side->message, 1);
	else
		message_check_blank(&side->message);
	if (side->region)
		MUST(ibv_dereg_mr(side->region));
	MUST(ibv_dealloc_pd(side->other_pd));
	region_destroy(side->memory);
}

struct trial {
	enum ibv_wr_opcode opcode;
	/* Which end has the flaw, and the access right that that end's region needs. */
	bool at_requester;
	int right;
	enum flaw flaw;
	/* Rights that the responder's queue pair lacks. */
	unsigned int withheld;
	enum ibv_wc_status status;
	/*
	 * For a send, the status of its receive. If a failing trial leaves this unset, the receive
	 * must not complete.
	 */
	enum ibv_wc_status receive_status;
};

static void attempt(struct node *node, struct trial trial)
{
	bool is_source = node->requester != (trial.opcode == IBV_WR_RDMA_READ);
	bool receives = !node->requester && trial.opcode == IBV_WR_SEND;
	bool succeeds = trial.status == IBV_WC_SUCCESS;
	struct settings settings = defaults;

	step("opcode %d with %s", trial.opcode, flaw_names[trial.flaw]);
	settings.access &= ~trial.withheld;

	enum flaw flaw = node->requester == trial.at_requester ? trial.flaw : NO_FLAW;
	struct side side = side_create(node, is_source, flaw, trial.right);
	struct queues queues = queues_connect(node, settings);
	struct target mine = { side.offered.pieces->addr, side.offered.pieces->lkey }, target;

	if (receives)
		post_receive(&queues, &side.offered, 0);
	exchange(node, &mine, &target, sizeof(target));
	if (node->requester) {
		post_send(&queues, request(trial.opcode, &side.offered, target));
		await(queues.send_cq, 0, trial.status);
		CHECK_EQ(state_of(&queues), succeeds ? IBV_QPS_RTS : IBV_QPS_ERR);
	}
	barrier(node);
	if (receives && (succeeds || trial.receive_status))
		await(queues.recv_cq, 0, trial.receive_status);
	queues_destroy(&queues);
	side_check_and_destroy(&side, succeeds);
}

/* Tries each flaw that applies, after showing that the same request succeeds without one. */
static void attempt_each_flaw(struct node *node, struct trial trial)
{
	attempt(node, (struct trial){ .opcode = trial.opcode });
	for (trial.flaw = NO_FLAW + 1; trial.flaw < FLAWS; trial.flaw++)
		if (trial.flaw != REGION_LACKS_RIGHT || trial.right)
			attempt(node, trial);
}

/* A region cannot allow remote writes without local writes, so a trial must withhold both. */
#define ANY_WRITE (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE)

SCENARIO(write_target)
{
	attempt_each_flaw(node, (struct trial){
		.opcode = IBV_WR_RDMA_WRITE,
		.right = IBV_ACCESS_REMOTE_WRITE,
		.status = IBV_WC_REM_ACCESS_ERR,
	});
}

SCENARIO(read_source)
{
	attempt_each_flaw(node, (struct trial){
		.opcode = IBV_WR_RDMA_READ,
		.right = IBV_ACCESS_REMOTE_READ,
		.status = IBV_WC_REM_ACCESS_ERR,
	});
}

SCENARIO(read_target)
{
	attempt_each_flaw(node, (struct trial){
		.opcode = IBV_WR_RDMA_READ,
		.at_requester = true,
		.right = ANY_WRITE,
		.status = IBV_WC_LOC_PROT_ERR,
	});
}

SCENARIO(send_and_write_source)
{
	struct trial trial = { .at_requester = true, .status = IBV_WC_LOC_PROT_ERR };

	trial.opcode = IBV_WR_SEND;
	attempt_each_flaw(node, trial);
	trial.opcode = IBV_WR_RDMA_WRITE;
	attempt_each_flaw(node, trial);
}

SCENARIO(receive_buffer)
{
	attempt_each_flaw(node, (struct trial){
		.opcode = IBV_WR_SEND,
		.right = ANY_WRITE,
		.status = IBV_WC_REM_OP_ERR,
		.receive_status = IBV_WC_LOC_PROT_ERR,
	});
}

/*
 * If the responder's queue pair does not allow an operation, the request is invalid, whatever its
 * key.
 */
SCENARIO(queue_pair_rights)
{
	attempt(node, (struct trial){
		.opcode = IBV_WR_RDMA_WRITE,
		.withheld = IBV_ACCESS_REMOTE_WRITE,
		.status = IBV_WC_REM_INV_REQ_ERR,
	});
	attempt(node, (struct trial){
		.opcode = IBV_WR_RDMA_READ,
		.withheld = IBV_ACCESS_REMOTE_READ,
		.status = IBV_WC_REM_INV_REQ_ERR,
	});
}

/*
 * Two freshly loaded drivers that do the same things must still give out different queue pair
 * numbers and keys. A program that mistakes its own for the peer's then fails.
 */
SCENARIO(own_numbers_are_not_the_peers)
{
	struct buffer buffer = buffer_create(node, LENGTH);
	struct queues queues = queues_connect(node, defaults);
	struct target target = exchange_targets(node, &buffer.message, buffer.region->rkey);

	CHECK(queues.qp->qp_num != queues.peer_qpn);
	if (node->requester) {
		target.rkey = buffer.region->rkey;
		post_send(&queues, request(IBV_WR_RDMA_WRITE, &buffer.message, target));
		await(queues.send_cq, 0, IBV_WC_REM_ACCESS_ERR);
	}
	barrier(node);
	queues_destroy(&queues);
	region_destroy(buffer.region);
}

SCENARIO(receive_too_short)
{
	struct ibv_mr *region = region_create(node, 100);
	struct message message = message_place(region, node->requester ? 100 : 99, 2, 1);
	struct queues queues = queues_connect(node, defaults);

	if (node->requester) {
		message_fill(&message, 1);
		post_send(&queues, request(IBV_WR_SEND, &message, (struct target){}));
		await(queues.send_cq, 0, IBV_WC_REM_INV_REQ_ERR);
	} else {
		post_receive(&queues, &message, 0);
		await(queues.recv_cq, 0, IBV_WC_LOC_LEN_ERR);
		message_check_blank(&message);
	}
	queues_destroy(&queues);
	region_destroy(region);
}
