/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* XRC domains, and what is in them. */
#ifndef DOMAINS_H
#define DOMAINS_H

#include "pair.h"

/* A shared receive queue in a domain, with the number by which requests name it. */
struct mailbox {
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	uint32_t number;
};

/* Those who give the same file get the same domain. With -1 it is private. */
struct ibv_xrcd *domain_open(struct node *node, int file);
struct mailbox mailbox_create(struct node *node, struct ibv_xrcd *domain);
void mailbox_destroy(struct mailbox *mailbox);
/* An initiator, and its target in the domain. */
struct pair connect_to(struct node *node, struct ibv_xrcd *domain);

#endif
