/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* Ethernet frames, and the flow steering rules that select them. */
#ifndef FRAMES_H
#define FRAMES_H

#include <net/ethernet.h>
#include <netinet/in.h>

#include "queues.h"

#define MAX_FRAME 1518
/* Where a test frame that has no IP header goes: an EtherType for local experiments. */
#define PLAIN_TYPE 0x88b5

/* The header fields of a test frame. Those that are zero leave their header out. */
struct frame {
	struct ether_addr to;
	uint16_t vlan;
	/* 4 or 6. */
	int ip_version;
	/* The last byte of each IP address. They are in networks that no guest has. */
	uint8_t source_host;
	uint8_t destination_host;
	/* IPPROTO_TCP or IPPROTO_UDP. */
	uint8_t protocol;
	uint16_t source_port;
	uint16_t destination_port;
};

/* Parts of a frame's initialiser. */
#define IP(version, from, to) .ip_version = version, .source_host = from, .destination_host = to
#define PORTS(kind, from, to) .protocol = IPPROTO_##kind, .source_port = from, .destination_port = to

/* A raw packet queue pair, with a registered slot for each receive that it has posted. */
struct raw_queue {
	struct queues queues;
	struct ibv_mr *slots;
	uint32_t next_slot;
};

struct ether_addr own_mac(void);

/* Writes the frame, with `serial` in its last byte, and returns its length. */
size_t frame_build(const struct frame *frame, uint8_t serial, uint8_t bytes[MAX_FRAME]);

/* Makes a queue pair that is ready to send, with a full receive queue and no rule. */
struct raw_queue raw_create(struct node *node);
void raw_destroy(struct raw_queue *raw);
void raw_send(struct raw_queue *raw, const struct frame *frame, uint8_t serial);
/* Waits for the next frame, which must be this one. */
void raw_expect(struct raw_queue *raw, const struct frame *frame, uint8_t serial);

/* A rule for the frames that equal `wanted` in each field that is not zero there. */
struct rule {
	struct ibv_flow_attr attributes;
	uint8_t specifications[256];
};

struct rule rule_for(struct frame wanted);
/* A rule without specifications, such as a sniffer. */
struct rule rule_of_type(enum ibv_flow_attr_type type);
struct ibv_flow *flow_create(struct ibv_qp *qp, struct rule rule);

#endif
