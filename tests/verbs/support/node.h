/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* One end of a scenario: an open device, and a TCP connection on which the two ends keep step. */
#ifndef NODE_H
#define NODE_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#define PORT 1
/* Towards a group the path's counts. Towards a host, ib_core replaces it with the route's. */
#define PATH_HOP_LIMIT 33
/* What the harness sets for the scenarios that look at it. */
#define ROUTE_HOP_LIMIT 17

struct node {
	struct ibv_context *context;
	struct ibv_pd *pd;
	/* Its IP address, in the form of a GID. */
	union ibv_gid address;
	/* Packets have a GRH, or on RoCE an IP header. */
	bool is_global;
	int gid_index;
	union ibv_gid gid;
	union ibv_gid peer_gid;
	/* Zero on RoCE. */
	uint16_t lid;
	uint16_t peer_lid;
	uint8_t service_level;
	/* What goes in the IP header of each packet for the peer. */
	uint8_t traffic_class;
	uint32_t flow_label;
	int control;
	/* The end that connected. It makes the requests, and the other end responds. */
	bool requester;
};

/* Opens the device, and finds its LID, or else its RoCEv2 GID for an IPv4 or IPv6 address. */
struct node node_open(const char *device, const char *address);
/* The same context and protection domain, as its own peer. It is not to be closed. */
struct node node_alone(const struct node *node);
/* Like node_alone(), in a new context and protection domain. */
struct node node_reopen(const struct node *node);
void node_close(struct node *node);

void node_accept(struct node *node, int tcp_port);
void node_connect(struct node *node, int tcp_port, const char *address);

/* Trades a value with the other end. Neither returns before both have called. */
void exchange(struct node *node, const void *mine, void *theirs, size_t size);
void barrier(struct node *node);

/* The way to the other end. */
struct ibv_ah_attr path_to_peer(const struct node *node);
struct ibv_ah *address_of_peer(const struct node *node);

bool is_ipv4(const struct node *node);

#endif
