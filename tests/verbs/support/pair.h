/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * Both ends of a connection in one process, for scenarios that must control the order in which the
 * ends act.
 */
#ifndef PAIR_H
#define PAIR_H

#include "queues.h"

/* A length of several packets at the default MTU. The last packet is short and needs padding. */
#define PAIR_LENGTH 5001

struct pair {
	struct queues requester;
	struct queues responder;
	/* The requester's source holds the pattern of seed 1. The responder's sink starts blank. */
	struct buffer source;
	struct buffer sink;
};

/* Makes two queue pairs that know each other's numbers, in the reset state. */
struct pair pair_create(struct node *node, struct settings requester, struct settings responder);
/* Makes two queue pairs with the same settings, and starts them. */
struct pair pair_connect(struct node *node, struct settings settings);
void pair_start(struct pair *pair);
/* Takes both queue pairs through the reset state back to RTS, to recover from a failure. */
void pair_restart(struct pair *pair);
void pair_destroy(struct pair *pair);

/* A request from the source to the sink. */
struct ibv_send_wr pair_request(struct pair *pair, enum ibv_wr_opcode opcode);
/* Checks that the sink holds the source's pattern, and blanks it. */
void pair_check_arrival(struct pair *pair);
/* Sends the source to the sink, and checks it. */
void pair_send(struct pair *pair);
/* Posts a request that must fail with `status` and leave the sink blank. Then restarts the pair. */
void pair_fail(struct pair *pair, struct ibv_send_wr request, enum ibv_wc_status status);

/* Returns once the adapter has acted on the short requests that were posted before. */
void settle(struct node *node);

#endif
