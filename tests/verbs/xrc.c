// SPDX-License-Identifier: GPL-2.0-only OR MIT
/*
 * XRC: one connection can reach every shared receive queue of a domain. Each scenario runs alone.
 */
#include <fcntl.h>
#include <stdio.h>

#include "scenario.h"
#include "support/domains.h"

static struct ibv_send_wr via(const struct mailbox *mailbox, struct ibv_send_wr wr)
{
	wr.qp_type.xrc.remote_srqn = mailbox->number;
	return wr;
}

static void deliver(struct pair *pair, struct mailbox *mailbox, struct message *room)
{
	post_shared_receive(mailbox->srq, room, mailbox->number);
	complete(&pair->requester, via(mailbox, pair_request(pair, IBV_WR_SEND)));

	struct ibv_wc done = await(mailbox->cq, mailbox->number, IBV_WC_SUCCESS);

	CHECK_EQ(done.byte_len, PAIR_LENGTH);
	CHECK_EQ(done.qp_num, pair->responder.qp->qp_num);
	message_check(room, 1);
	message_blank(room);
}

SCENARIO(every_operation_reaches_its_queue)
{
	struct ibv_xrcd *domain = domain_open(node, -1);
	struct mailbox mailboxes[] = { mailbox_create(node, domain), mailbox_create(node, domain) };
	struct pair pair = connect_to(node, domain);
	struct target source = target_of(&pair.source.message, pair.source.region->rkey);
	struct words words = words_create(node, 2);

	for (uint64_t round = 0; round < 10; round++) {
		struct mailbox *mailbox = &mailboxes[round % 2];

		step("round %lu", round);
		deliver(&pair, mailbox, &pair.sink.message);
		complete(&pair.requester, via(mailbox, pair_request(&pair, IBV_WR_RDMA_WRITE)));
		pair_check_arrival(&pair);
		complete(&pair.requester,
			 via(mailbox, request(IBV_WR_RDMA_READ, &pair.sink.message, source)));
		pair_check_arrival(&pair);
		complete(&pair.requester,
			 via(mailbox, fetch_and_add(&words, 1, word_at(&words, 0), 1)));
		CHECK_EQ(words.values[1], round);
	}
	CHECK_EQ(ibv_close_xrcd(domain), EBUSY);

	words_destroy(&words);
	pair_destroy(&pair);
	FOR_EACH(mailbox, mailboxes)
		mailbox_destroy(mailbox);
	MUST(ibv_close_xrcd(domain));
}

/*
 * An XRC target serves any context that has opened its domain's file, but no queue in another
 * domain.
 */
SCENARIO(domains_join_and_divide)
{
	FILE *file = MADE(tmpfile());
	struct node other = node_reopen(node);
	struct ibv_xrcd *domain = domain_open(node, fileno(file));
	struct ibv_xrcd *same = domain_open(&other, fileno(file)), *foreign = domain_open(node, -1);
	struct mailbox inside = mailbox_create(&other, same);
	struct mailbox outside = mailbox_create(node, foreign);
	struct buffer room = buffer_create(&other, PAIR_LENGTH);
	struct pair pair = connect_to(node, domain);
	struct ibv_qp_open_attr open = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = pair.responder.qp->qp_num,
		.xrcd = same,
		.qp_type = IBV_QPT_XRC_RECV,
	};

	step("the target lives while anybody has it open");
	MUST(ibv_destroy_qp(MADE(ibv_open_qp(other.context, &open))));
	deliver(&pair, &inside, &room.message);

	step("another domain");
	open.xrcd = foreign;
	CHECK_REFUSED(ibv_open_qp(node->context, &open), EINVAL);
	post_shared_receive(outside.srq, &pair.sink.message, 0);
	pair_fail(&pair, via(&outside, pair_request(&pair, IBV_WR_SEND)), IBV_WC_REM_INV_REQ_ERR);

	step("an R_Key counts only in the protection domain of the queue");
	pair_fail(&pair, via(&inside, pair_request(&pair, IBV_WR_RDMA_WRITE)),
		  IBV_WC_REM_ACCESS_ERR);

	pair_destroy(&pair);
	region_destroy(room.region);
	mailbox_destroy(&inside);
	mailbox_destroy(&outside);
	MUST(ibv_close_xrcd(domain));
	MUST(ibv_close_xrcd(same));
	MUST(ibv_close_xrcd(foreign));
	node_close(&other);
	MUST(fclose(file));
}
