/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* A queue pair with a CQ for each of its queues, and the work that goes through them. */
#ifndef QUEUES_H
#define QUEUES_H

#include "message.h"

#define QKEY 0x11223344
#define MAX_INLINE 256
/* So close to the end that nearly every connection's PSNs wrap. */
#define FIRST_PSN 0xfffffd

struct settings {
	enum ibv_qp_type type;
	uint32_t depth;
	enum ibv_mtu mtu;
	unsigned int access;
	uint8_t timeout;
	uint8_t rnr_retry;
};

/* RC, with every right, and with patience for a peer that is emulated on a busy host. */
extern const struct settings defaults;

struct queues {
	struct node *node;
	struct settings settings;
	/* Takes the events of both CQs, in order. */
	struct ibv_comp_channel *channel;
	struct ibv_cq *send_cq;
	struct ibv_cq *recv_cq;
	struct ibv_qp *qp;
	uint32_t peer_qpn;
};

/* Makes the queue pair, in the reset state. Its peer is itself. */
struct queues queues_create(struct node *node, struct settings settings);
/* Takes it from the reset state to RTS, towards peer_qpn. */
void queues_start(struct queues *queues);
/* Does both, together with the other end. */
struct queues queues_connect(struct node *node, struct settings settings);
/* Checks that no completion is left, and destroys them. */
void queues_destroy(struct queues *queues);

void set_state(struct queues *queues, enum ibv_qp_state state);
enum ibv_qp_state state_of(struct queues *queues);

/* A signalled request for the message; a send ignores the target. */
struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct message *message,
			   struct target target);
/* A signalled send without data. */
struct ibv_send_wr empty_send(uint64_t id);

void post_send(struct queues *queues, struct ibv_send_wr request);
/* Without a message, the receive has no room for data. */
void post_receive(struct queues *queues, struct message *message, uint64_t id);

/* Polls for the next completion, which must have this id and status. */
struct ibv_wc await(struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status);
/* Posts the request, and polls for its success. */
struct ibv_wc complete(struct queues *queues, struct ibv_send_wr request);
void check_empty(struct ibv_cq *cq);

#endif
