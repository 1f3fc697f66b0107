/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * An intruder and a victim: two users of one guest.
 *
 * The victim keeps a connection to the other guest busy with checked data. In each round it sleeps
 * on a completion event and on an asynchronous event. It also has idle objects of every kind. Once
 * the intruder is done, those objects must be untouched and must still work.
 */
#ifndef VICTIM_H
#define VICTIM_H

#include "users.h"

/*
 * The keys and numbers of the victim's objects. The intruder is told everything except the Q_Key.
 */
struct victim {
	/* The victim's watched memory, and keys that give all rights to it. */
	uint64_t address;
	uint32_t region_key, window1_key, window2_key;
	uint32_t ah;
	uint32_t srqn;
	uint32_t busy_qpn, datagram_qpn;
	/* A queue pair with a request in its ring, whose doorbell the victim has not rung yet. */
	uint32_t dormant_qpn;
	/* An upper bound on the victim's uverbs handles. */
	uint32_t last_handle;
};

extern const struct victim *victim;

/* Sleeps until the victim has finished that many more rounds. */
void await_rounds(unsigned int count);
void beside_victim(struct node *node, void (*intrude)(struct node *node));

/*
 * Defines a scenario with two ends. The body runs as the intruder, with a node from node_exposed().
 */
#define INTRUSION(name)								\
	static void intrude_##name(struct node *node);				\
	SCENARIO(name)								\
	{									\
		beside_victim(node, intrude_##name);				\
	}									\
	static void intrude_##name(struct node *node)

#endif
