// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "domains.h"

#include <fcntl.h>

#include "check.h"

struct ibv_xrcd *domain_open(struct node *node, int file)
{
	struct ibv_xrcd_init_attr init = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = file,
		.oflags = O_CREAT,
	};

	return MADE(ibv_open_xrcd(node->context, &init));
}

struct mailbox mailbox_create(struct node *node, struct ibv_xrcd *domain)
{
	struct ibv_srq_init_attr_ex init = {
		.attr = { .max_wr = 4, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = IBV_SRQT_XRC,
		.pd = node->pd,
		.xrcd = domain,
		.cq = MADE(ibv_create_cq(node->context, 4, NULL, NULL, 0)),
	};
	struct mailbox mailbox = { .cq = init.cq };

	mailbox.srq = MADE(ibv_create_srq_ex(node->context, &init));
	MUST(ibv_get_srq_num(mailbox.srq, &mailbox.number));
	return mailbox;
}

void mailbox_destroy(struct mailbox *mailbox)
{
	check_empty(mailbox->cq);
	MUST(ibv_destroy_srq(mailbox->srq));
	MUST(ibv_destroy_cq(mailbox->cq));
}

struct pair connect_to(struct node *node, struct ibv_xrcd *domain)
{
	struct settings target = settings_for(IBV_QPT_XRC_RECV);

	target.xrcd = domain;

	struct pair pair = pair_create(node, settings_for(IBV_QPT_XRC_SEND), target);

	pair_start(&pair);
	return pair;
}
