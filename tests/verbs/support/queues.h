/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* A queue pair with a CQ for each of its queues, and helpers to post and poll. */
#ifndef QUEUES_H
#define QUEUES_H

#include "message.h"

#define QKEY 0x11223344
/* The inline bytes that these queue pairs take, and the most that the adapter allows. */
#define MAX_INLINE 256
#define LONGEST_INLINE 960
/* So close to the end of the 24-bit range that the PSNs of nearly every connection wrap. */
#define FIRST_PSN 0xfffffd

struct settings {
	enum ibv_qp_type type;
	uint32_t depth;
	enum ibv_mtu mtu;
	unsigned int access;
	uint8_t timeout;
	uint8_t rnr_retry;
	uint8_t min_rnr_timer;
	/*
	 * These five are optional. The queue pair takes over `send_cq`, and destroys it in the end.
	 */
	uint32_t max_sge;
	uint64_t send_ops;
	struct ibv_cq *send_cq;
	struct ibv_srq *srq;
	struct ibv_xrcd *xrcd;
};

/* RC with all access rights, and with timeouts long enough for an emulated peer on a busy host. */
extern const struct settings defaults;
/* The defaults, with another type of queue pair. */
struct settings settings_for(enum ibv_qp_type type);

struct queues {
	struct node *node;
	struct settings settings;
	/* One channel for both CQs, so that their events arrive in order. */
	struct ibv_comp_channel *channel;
	struct ibv_cq *send_cq;
	struct ibv_cq *recv_cq;
	struct ibv_qp *qp;
	uint32_t peer_qpn;
};

/* Makes the queue pair, in the reset state. Until peer_qpn is changed, it is its own peer. */
struct queues queues_create(struct node *node, struct settings settings);
/*
 * Makes one transition, to INIT, RTR or RTS, with peer_qpn as the peer. Returns the error number.
 */
int queues_step(struct queues *queues, enum ibv_qp_state state);
/* Makes each transition from the present state up to `last`. */
void queues_advance(struct queues *queues, enum ibv_qp_state last);
/* Takes the queue pair from the reset state to RTS, or to RTR if it is an XRC target. */
void queues_start(struct queues *queues);
/* Makes a queue pair, connects it to the one that the other end makes, and starts it. */
struct queues queues_connect(struct node *node, struct settings settings);
/* Checks that no completion is left, and destroys the queue pair, its CQs and its channel. */
void queues_destroy(struct queues *queues);

void set_state(struct queues *queues, enum ibv_qp_state state);
enum ibv_qp_state state_of(struct queues *queues);

/* A signalled request for the message; a send ignores the target. */
struct ibv_send_wr request(enum ibv_wr_opcode opcode, struct message *message,
			   struct target target);
/* A signalled send without data. */
struct ibv_send_wr empty_send(uint64_t id);
/* Adds to a request the destination that it needs on UD. */
struct ibv_send_wr addressed(struct ibv_send_wr request, struct ibv_ah *ah, uint32_t qpn);

void post_send(struct queues *queues, struct ibv_send_wr request);
/* With NULL as the message, the receive has no room for data. */
void post_receive(struct queues *queues, struct message *message, uint64_t id);
void post_shared_receive(struct ibv_srq *srq, struct message *message, uint64_t id);

/* Polls for the next completion, which must have this id and status. */
struct ibv_wc await(struct ibv_cq *cq, uint64_t id, enum ibv_wc_status status);
/* Posts the request, and polls for its success. */
struct ibv_wc complete(struct queues *queues, struct ibv_send_wr request);
void check_empty(struct ibv_cq *cq);
/* Sleeps until the channel has an event, which must come from this CQ. */
void await_event(struct ibv_comp_channel *channel, struct ibv_cq *cq);

#endif
