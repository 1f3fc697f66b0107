/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Both ends of a connection in one process, for scenarios that must order what the two ends do. */
#ifndef PAIR_H
#define PAIR_H

#include "queues.h"

/* Several packets at the default MTU, of which the last is short and padded. */
#define PAIR_LENGTH 5001

struct pair {
	struct queues requester;
	struct queues responder;
	/* One for each end: the source holds pattern 1, and the sink starts blank. */
	struct buffer source;
	struct buffer sink;
};

/* Makes two queue pairs that know each other's numbers, in the reset state. */
struct pair pair_create(struct node *node, struct settings requester, struct settings responder);
/* Makes two alike, and starts them. */
struct pair pair_connect(struct node *node, struct settings settings);
void pair_start(struct pair *pair);
/* Takes both through the reset state to RTS, as after a failure. */
void pair_restart(struct pair *pair);
void pair_destroy(struct pair *pair);

/* A request from the source to the sink. */
struct ibv_send_wr pair_request(struct pair *pair, enum ibv_wr_opcode opcode);
/* Checks that the sink holds the source's pattern, and blanks it. */
void pair_check_arrival(struct pair *pair);
/* Sends the source to the sink, and checks it. */
void pair_send(struct pair *pair);
/* Posts a request that must fail so and leave the sink blank. Then restarts the pair. */
void pair_fail(struct pair *pair, struct ibv_send_wr request, enum ibv_wc_status status);

/* Returns once the adapter has acted on the short requests that were posted before. */
void settle(struct node *node);

#endif
