/* SPDX-License-Identifier: GPL-2.0-only OR MIT */
/* One end of a scenario: an open device, and a TCP connection on which the two ends keep step. */
#ifndef NODE_H
#define NODE_H

#include <infiniband/verbs.h>
#include <stdbool.h>

#define PORT 1

struct node {
	struct ibv_context *context;
	struct ibv_pd *pd;
	int gid_index;
	union ibv_gid gid;
	union ibv_gid peer_gid;
	int control;
	/* The end that connected. It makes the requests, and the other end responds. */
	bool requester;
};

/* Opens the device, and finds its RoCEv2 GID for an IPv4 or IPv6 address. */
struct node node_open(const char *device, const char *address);
void node_close(struct node *node);

void node_accept(struct node *node, int tcp_port);
void node_connect(struct node *node, int tcp_port, const char *address);

/* Trades a value with the other end. Neither returns before both have called. */
void exchange(struct node *node, const void *mine, void *theirs, size_t size);
void barrier(struct node *node);

/* The way to the other end. */
struct ibv_ah_attr path_to_peer(const struct node *node);

#endif
