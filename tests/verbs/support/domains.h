/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* XRC domains, with their shared receive queues and connections. */
#ifndef DOMAINS_H
#define DOMAINS_H

#include "pair.h"

/* An XRC shared receive queue, its CQ, and the number by which requests address it. */
struct mailbox {
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	uint32_t number;
};

/* Opens an XRC domain. Callers that pass the same file share one domain; -1 gives a private one. */
struct ibv_xrcd *domain_open(struct node *node, int file);
struct mailbox mailbox_create(struct node *node, struct ibv_xrcd *domain);
void mailbox_destroy(struct mailbox *mailbox);
/* Connects a new XRC initiator to a new target in the domain. */
struct pair connect_to(struct node *node, struct ibv_xrcd *domain);

#endif
