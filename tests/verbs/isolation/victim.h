/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/*
 * An intruder beside a victim: two users of one guest.
 *
 * The victim keeps a connection to the other guest busy with checked data, and sleeps on a
 * completion event and an asynchronous one in each round. It also has idle objects of every kind.
 * Once the intruder is done, these must be untouched and must still work.
 */
#ifndef VICTIM_H
#define VICTIM_H

#include "users.h"

/* All that names the victim's objects. The intruder is told everything but a Q_Key. */
struct victim {
	/* Its watched memory, and the keys that give every right to that. */
	uint64_t address;
	uint32_t region_key, window1_key, window2_key;
	uint32_t ah;
	uint32_t srqn;
	uint32_t busy_qpn, datagram_qpn;
	/* It has a request in its ring, for which the victim has not rung yet. */
	uint32_t dormant_qpn;
	/* None of its uverbs handles is higher. */
	uint32_t last_handle;
};

extern const struct victim *victim;

/* Sleeps until the victim has finished that many more rounds. */
void await_rounds(unsigned int count);
void beside_victim(struct node *node, void (*intrude)(struct node *node));

/* Defines a scenario with two ends. Its body is the intruder, who has an exposed node. */
#define INTRUSION(name)								\
	static void intrude_##name(struct node *node);				\
	SCENARIO(name)								\
	{									\
		beside_victim(node, intrude_##name);				\
	}									\
	static void intrude_##name(struct node *node)

#endif
