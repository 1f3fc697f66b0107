// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* How a path's attributes show in its packets. */
#include <arpa/inet.h>
#include <linux/if_packet.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <unistd.h>

#include "scenario.h"

#define ROCE_PORT 4791
#define BTH_LENGTH 12
#define ICRC_LENGTH 4

/*
 * Opens a packet socket on the netdev of the node's GID. On a VLAN, it sees only frames with that
 * VLAN's tag.
 */
static int open_tap(const struct node *node)
{
	int tap = socket(AF_PACKET, SOCK_DGRAM, 0);
	struct ibv_gid_entry gid;

	MUST(ibv_query_gid_ex(node->context, PORT, node->gid_index, &gid, 0));

	struct sockaddr_ll netdev = {
		.sll_family = AF_PACKET,
		.sll_protocol = htons(is_ipv4(node) ? ETH_P_IP : ETH_P_IPV6),
		.sll_ifindex = gid.ndev_ifindex,
	};

	MUST(bind(tap, (struct sockaddr *)&netdev, sizeof(netdev)));
	return tap;
}

/*
 * Checks the IP header of the next RoCE packet, and returns the length between its BTH and its
 * ICRC.
 */
static size_t next_packet(const struct node *node, int tap)
{
	union {
		struct { struct iphdr ip; struct udphdr udp; } v4;
		struct { struct ip6_hdr ip; struct udphdr udp; } v6;
	} seen;
	const struct udphdr *udp = is_ipv4(node) ? &seen.v4.udp : &seen.v6.udp;
	const uint8_t *protocol = is_ipv4(node) ? &seen.v4.ip.protocol : &seen.v6.ip.ip6_nxt;
	/* A connection's packets are ECN-capable. */
	const uint8_t traffic_class = node->traffic_class | IPTOS_ECN_ECT0;

	do
		CHECK(recv(tap, &seen, sizeof(seen), 0) > 0);
	while (*protocol != IPPROTO_UDP || ntohs(udp->dest) != ROCE_PORT);

	if (is_ipv4(node)) {
		CHECK_EQ(seen.v4.ip.tos, traffic_class);
		CHECK_EQ(seen.v4.ip.ttl, ROUTE_HOP_LIMIT);
	} else {
		CHECK_EQ(ntohl(seen.v6.ip.ip6_flow),
			 6 << 28 | traffic_class << 20 | node->flow_label);
		CHECK_EQ(seen.v6.ip.ip6_hlim, ROUTE_HOP_LIMIT);
	}
	/*
	 * The UDP source port must follow from the flow label. IPv4 has no flow label, so switches
	 * hash the port instead.
	 */
	CHECK_EQ(ntohs(udp->source), ibv_flow_label_to_udp_sport(node->flow_label));
	return ntohs(udp->len) - sizeof(*udp) - BTH_LENGTH - ICRC_LENGTH;
}

/*
 * The responder must be Soft-RoCE. Its packets pass through the netdev, where a packet socket sees
 * them; CnuasNIC's do not.
 */
SCENARIO(packets_as_the_path_says)
{
	struct settings settings = defaults;

	node->traffic_class = 0x68;
	node->flow_label = 0x54321;
	for (settings.mtu = IBV_MTU_256; settings.mtu <= IBV_MTU_4096; settings.mtu++) {
		size_t mtu = 128 << settings.mtu;
		struct buffer data = buffer_create(node, 2 * mtu + 100);
		struct queues queues = queues_connect(node, settings);

		step("MTU %zu", mtu);
		if (node->requester) {
			message_fill(&data.message, mtu);
			barrier(node);
			complete(&queues, request(IBV_WR_SEND, &data.message, (struct target){}));
		} else {
			int tap = open_tap(node);

			post_receive(&queues, &data.message, 0);
			barrier(node);
			CHECK_EQ(next_packet(node, tap), mtu);
			CHECK_EQ(next_packet(node, tap), mtu);
			CHECK_EQ(next_packet(node, tap), 100);
			await(queues.recv_cq, 0, IBV_WC_SUCCESS);
			message_check(&data.message, mtu);
			MUST(close(tap));
		}
		queues_destroy(&queues);
		region_destroy(data.region);
	}
}

/* Runs alone. */
SCENARIO(path_mtu_is_enforced)
{
	struct pair pair = pair_create(node, defaults, defaults);
	struct ibv_send_wr write = pair_request(&pair, IBV_WR_RDMA_WRITE);

	for (int mtu = defaults.mtu - 1; mtu <= (int)defaults.mtu + 1; mtu += 2) {
		step("packets that are cut for MTU %d", 128 << mtu);
		pair.requester.settings.mtu = mtu;
		pair_restart(&pair);
		pair_fail(&pair, write, IBV_WC_REM_INV_REQ_ERR);
	}

	step("a path MTU above the port's");
	MUST(system("ip link set eth0 mtu 1500"));
	set_state(&pair.requester, IBV_QPS_RESET);
	queues_advance(&pair.requester, IBV_QPS_INIT);
	CHECK_EQ(queues_step(&pair.requester, IBV_QPS_RTR), EINVAL);
	pair.requester.settings.mtu = IBV_MTU_1024;
	queues_start(&pair.requester);
	pair_send(&pair);
	MUST(system("ip link set eth0 mtu 9000"));
	pair_destroy(&pair);
}
