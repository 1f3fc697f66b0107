// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "node.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

/* Parses an address into the form of a RoCEv2 GID: IPv6, or IPv4 mapped into IPv6. */
static struct in6_addr parse_address(const char *text)
{
	struct in6_addr address = { .s6_addr = { [10] = 0xff, [11] = 0xff } };

	if (!inet_pton(AF_INET, text, &address.s6_addr[12]))
		CHECK(inet_pton(AF_INET6, text, &address));
	return address;
}

static struct ibv_context *open_device(const char *name)
{
	struct ibv_device **devices = MADE(ibv_get_device_list(NULL));
	struct ibv_device **device = devices;

	while (*device && strcmp(ibv_get_device_name(*device), name))
		device++;
	if (!*device)
		FAIL("there is no device %s", name);

	struct ibv_context *context = MADE(ibv_open_device(*device));

	ibv_free_device_list(devices);
	return context;
}

struct node node_open(const char *device, const char *address)
{
	struct node node = { .context = open_device(device), .control = -1 };
	struct in6_addr wanted = parse_address(address);
	struct ibv_gid_entry gids[64];
	ssize_t count = ibv_query_gid_table(node.context, gids, ARRAY_SIZE(gids), 0);
	struct ibv_port_attr port;

	memcpy(&node.address, &wanted, sizeof(wanted));
	node.pd = MADE(ibv_alloc_pd(node.context));
	MUST(ibv_query_device(node.context, &node.limits));
	MUST(ibv_query_port(node.context, PORT, &port));
	if (port.link_layer == IBV_LINK_LAYER_INFINIBAND) {
		node.is_global = !IN6_IS_ADDR_V4MAPPED(&wanted);
		node.lid = node.peer_lid = port.lid;
		node.gid = node.peer_gid = gids[0].gid;
		return node;
	}
	node.is_global = true;
	for (struct ibv_gid_entry *entry = gids; entry - gids < count; entry++) {
		if (entry->gid_type == IBV_GID_TYPE_ROCE_V2 &&
		    !memcmp(&entry->gid, &wanted, sizeof(wanted))) {
			node.gid_index = entry->gid_index;
			node.gid = node.peer_gid = entry->gid;
			return node;
		}
	}
	FAIL("%s has no RoCEv2 GID for %s", device, address);
}

struct node node_alone(const struct node *node)
{
	struct node alone = *node;

	alone.peer_gid = node->gid;
	alone.peer_lid = node->lid;
	alone.control = -1;
	return alone;
}

struct node node_reopen(const struct node *node)
{
	struct node again = node_alone(node);

	again.context = MADE(ibv_open_device(node->context->device));
	again.pd = MADE(ibv_alloc_pd(again.context));
	return again;
}

void node_close(struct node *node)
{
	MUST(ibv_dealloc_pd(node->pd));
	MUST(ibv_close_device(node->context));
}

static void enable(int socket, int level, int option)
{
	MUST(setsockopt(socket, level, option, &(int){ 1 }, sizeof(int)));
}

static void greet(struct node *node)
{
	enable(node->control, IPPROTO_TCP, TCP_NODELAY);
	exchange(node, &node->gid, &node->peer_gid, sizeof(node->gid));
	exchange(node, &node->lid, &node->peer_lid, sizeof(node->lid));
}

void node_accept(struct node *node, int tcp_port)
{
	struct sockaddr_in6 any = { .sin6_family = AF_INET6, .sin6_port = htons(tcp_port) };
	int listener = socket(AF_INET6, SOCK_STREAM, 0);

	enable(listener, SOL_SOCKET, SO_REUSEADDR);
	MUST(bind(listener, (struct sockaddr *)&any, sizeof(any)));
	MUST(listen(listener, 1));
	node->control = accept(listener, NULL, NULL);
	MUST(close(listener));
	greet(node);
}

void node_connect(struct node *node, int tcp_port, const char *address)
{
	struct sockaddr_in6 peer = {
		.sin6_family = AF_INET6,
		.sin6_port = htons(tcp_port),
		.sin6_addr = parse_address(address),
	};

	node->requester = true;
	node->control = socket(AF_INET6, SOCK_STREAM, 0);
	MUST(connect(node->control, (struct sockaddr *)&peer, sizeof(peer)));
	greet(node);
}

void exchange(struct node *node, const void *mine, void *theirs, size_t size)
{
	if (send(node->control, mine, size, MSG_NOSIGNAL) != (ssize_t)size ||
	    recv(node->control, theirs, size, MSG_WAITALL) != (ssize_t)size)
		FAIL("the other end has gone");
}

void barrier(struct node *node)
{
	char token = 0;

	exchange(node, &token, &token, sizeof(token));
}

struct ibv_ah_attr path_to_peer(const struct node *node)
{
	return (struct ibv_ah_attr){
		.dlid = node->peer_lid,
		.sl = node->service_level,
		.is_global = node->is_global,
		.grh = {
			.dgid = node->peer_gid,
			.sgid_index = node->gid_index,
			.traffic_class = node->traffic_class,
			.hop_limit = PATH_HOP_LIMIT,
			.flow_label = node->flow_label,
		},
		.port_num = PORT,
	};
}

struct ibv_ah *address_of_peer(const struct node *node)
{
	struct ibv_ah_attr path = path_to_peer(node);

	return MADE(ibv_create_ah(node->pd, &path));
}

bool is_ipv4(const struct node *node)
{
	return IN6_IS_ADDR_V4MAPPED((const struct in6_addr *)&node->gid);
}
