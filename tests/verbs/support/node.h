/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* One end of a scenario: an open device, and a TCP connection that synchronises the two ends. */
#ifndef NODE_H
#define NODE_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#define PORT 1
/*
 * The hop limit in our address handles. On RoCE it applies only to multicast: for a unicast
 * address, ib_core replaces it with the route's.
 */
#define PATH_HOP_LIMIT 33
/* The routes' hop limit, which the harness sets for the scenarios that check it. */
#define ROUTE_HOP_LIMIT 17

struct node {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_device_attr limits;
	/* This end's IP address, in the form of a GID. */
	union ibv_gid address;
	/* Whether packets have a GRH, or on RoCE an IP header. */
	bool is_global;
	int gid_index;
	union ibv_gid gid;
	union ibv_gid peer_gid;
	/* The LIDs are zero on RoCE. */
	uint16_t lid;
	uint16_t peer_lid;
	uint8_t service_level;
	/* The traffic class and flow label for the IP header or GRH of each packet to the peer. */
	uint8_t traffic_class;
	uint32_t flow_label;
	int control;
	/*
	 * Whether this is the end that connected. That end makes the requests, and the other
	 * responds.
	 */
	bool requester;
};

/*
 * Opens the device. On InfiniBand it finds the port's LID, and on RoCE the RoCEv2 GID of the IPv4
 * or IPv6 address.
 */
struct node node_open(const char *device, const char *address);
/*
 * A copy of the node that is its own peer, for loopback. It shares the node's context and
 * protection domain, so do not close it.
 */
struct node node_alone(const struct node *node);
/* Like node_alone(), in a new context and protection domain. */
struct node node_reopen(const struct node *node);
void node_close(struct node *node);

void node_accept(struct node *node, int tcp_port);
void node_connect(struct node *node, int tcp_port, const char *address);

/*
 * Sends `mine` to the other end and receives `theirs`. Neither end returns before both have called.
 */
void exchange(struct node *node, const void *mine, void *theirs, size_t size);
void barrier(struct node *node);

/* The address vector that leads to the other end. */
struct ibv_ah_attr path_to_peer(const struct node *node);
struct ibv_ah *address_of_peer(const struct node *node);

bool is_ipv4(const struct node *node);

#endif
