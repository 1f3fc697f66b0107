// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Raw packet queue pairs, and the rules that steer frames to them. */
#include <arpa/inet.h>
#include <linux/if_packet.h>
#include <unistd.h>

#include "scenario.h"
#include "support/frames.h"

/* Each field of a rule lets the frame with that value through, and stops one that differs there. */
SCENARIO(each_field_selects)
{
	const struct ether_addr own = own_mac();
	const struct { struct frame rule, match, miss; } cases[] = {
		{ { .to = { { 3, 1 } } }, { .to = { { 3, 1 } } }, { .to = { { 3, 2 } } } },
		{ { .vlan = 7 }, { .to = own, .vlan = 0x6007 }, { .to = own, .vlan = 8 } },
		{ { .vlan = 7 }, { .to = own, .vlan = 7, IP(4, 0, 0) }, { .to = own, IP(4, 0, 0) } },
		{ { IP(4, 0, 0) }, { .to = own, IP(4, 1, 2) }, { .to = own, IP(6, 1, 2) } },
		{ { IP(4, 1, 0) }, { .to = own, IP(4, 1, 2) }, { .to = own, IP(4, 2, 1) } },
		{ { IP(4, 0, 1) }, { .to = own, IP(4, 2, 1) }, { .to = own, IP(4, 1, 2) } },
		{ { IP(6, 1, 0) }, { .to = own, IP(6, 1, 2) }, { .to = own, IP(6, 2, 1) } },
		{ { IP(6, 0, 1) }, { .to = own, IP(6, 2, 1) }, { .to = own, IP(4, 2, 1) } },
		{ { PORTS(UDP, 0, 7000) }, { .to = own, IP(6, 1, 2), PORTS(UDP, 1, 7000) },
		  { .to = own, IP(6, 1, 2), PORTS(UDP, 7000, 1) } },
		{ { PORTS(TCP, 7000, 0) }, { .to = own, IP(4, 1, 2), PORTS(TCP, 7000, 1) },
		  { .to = own, IP(4, 1, 2), PORTS(UDP, 7000, 1) } },
	};
	struct raw_queue sender = raw_create(node), receiver = raw_create(node);

	FOR_EACH(it, cases) {
		struct rule rule = rule_for(it->rule);
		struct ibv_flow *flow;

		step("case %td", it - cases);
		/* Keep the guest's own traffic out. */
		memset(((struct ibv_flow_spec_eth *)rule.specifications)->mask.src_mac, 0xff, 2);
		memcpy(((struct ibv_flow_spec_eth *)rule.specifications)->val.src_mac, "\2\xff", 2);
		flow = flow_create(receiver.queues.qp, rule);
		raw_send(&sender, &it->miss, 1);
		raw_send(&sender, &it->match, 2);
		raw_expect(&receiver, &it->match, 2);
		CHECK_EQ(ibv_destroy_qp(receiver.queues.qp), EBUSY);
		MUST(ibv_destroy_flow(flow));
		raw_send(&sender, &it->match, 3);
	}
	raw_destroy(&sender);
	raw_destroy(&receiver);
}

/* Whether the netdev has received a plain frame with this serial, and no earlier one. */
static void expect_on_netdev(int tap, uint8_t serial)
{
	uint8_t bytes[MAX_FRAME];
	ssize_t length = recv(tap, bytes, sizeof(bytes), 0);

	CHECK(length > 0);
	CHECK_EQ(bytes[length - 1], serial);
}

SCENARIO(rules_go_in_order)
{
	const struct frame frame = { .to = own_mac() };
	int tap = socket(AF_PACKET, SOCK_RAW, htons(PLAIN_TYPE));
	struct raw_queue sender = raw_create(node), early = raw_create(node), late = raw_create(node);
	struct rule rule = rule_for(frame);
	struct ibv_flow_spec_eth *link = (void *)rule.specifications;

	link->val.ether_type = htons(PLAIN_TYPE);
	link->mask.ether_type = 0xffff;

	step("without a rule, the netdev gets the frame");
	raw_send(&sender, &frame, 1);
	expect_on_netdev(tap, 1);

	step("a rule takes it from the netdev");
	rule.attributes.priority = 2;

	struct ibv_flow *second = flow_create(late.queues.qp, rule);

	raw_send(&sender, &frame, 2);
	raw_expect(&late, &frame, 2);

	step("a rule with a lower priority goes first");
	rule.attributes.priority = 1;

	struct ibv_flow *first = flow_create(early.queues.qp, rule);

	raw_send(&sender, &frame, 3);
	raw_expect(&early, &frame, 3);
	MUST(ibv_destroy_flow(first));

	step("a rule that does not trap leaves the frame to the next");
	rule.attributes.flags = IBV_FLOW_ATTR_FLAGS_DONT_TRAP;
	first = flow_create(early.queues.qp, rule);
	raw_send(&sender, &frame, 4);
	raw_expect(&early, &frame, 4);
	raw_expect(&late, &frame, 4);
	MUST(ibv_destroy_flow(second));
	raw_send(&sender, &frame, 5);
	raw_expect(&early, &frame, 5);
	expect_on_netdev(tap, 5);

	MUST(ibv_destroy_flow(first));
	raw_destroy(&sender);
	raw_destroy(&early);
	raw_destroy(&late);
	close(tap);
}

/*
 * The responder has one queue without a rule, and one with a rule for one UDP port. TCP, RoCE and
 * other frames for its address pass them by. A sniffer shows that all of those did arrive.
 */
SCENARIO(no_rule_no_traffic)
{
	struct frame wanted = { .to = own_mac(), IP(4, 1, 2), PORTS(UDP, 9, 7000) }, other;
	struct raw_queue ruled = raw_create(node), blind = raw_create(node);
	struct raw_queue sniffer = raw_create(node);
	struct ibv_flow *flow = flow_create(ruled.queues.qp, rule_for(wanted));
	struct queues connection = queues_connect(node, defaults);
	struct ibv_flow *all = flow_create(sniffer.queues.qp, rule_of_type(IBV_FLOW_ATTR_SNIFFER));
	struct ether_addr peer;
	struct ibv_wc seen;
	int roce_frames = 0, tcp_frames = 0;

	post_receive(&connection, NULL, 1);
	exchange(node, &wanted.to, &peer, sizeof(peer));
	if (node->requester) {
		wanted.to = peer;
		other = wanted;
		other.destination_port++;
		complete(&connection, empty_send(0));
		raw_send(&blind, &other, 1);
		other.to = (struct ether_addr){ { 0xff, 0xff, 0xff, 0xff, 0xff, 0xff } };
		raw_send(&blind, &other, 2);
		raw_send(&blind, &wanted, 3);
	} else {
		await(connection.recv_cq, 1, IBV_WC_SUCCESS);
		raw_expect(&ruled, &wanted, 3);
	}
	barrier(node);
	MUST(ibv_destroy_flow(all));
	MUST(ibv_destroy_flow(flow));
	while (ibv_poll_cq(sniffer.queues.recv_cq, 1, &seen)) {
		const uint8_t *bytes = (uint8_t *)sniffer.slots->addr + seen.wr_id * MAX_FRAME;

		tcp_frames += bytes[23] == IPPROTO_TCP;
		roce_frames += bytes[23] == IPPROTO_UDP && (bytes[36] << 8 | bytes[37]) == 4791;
	}
	CHECK(tcp_frames >= 2 && roce_frames >= 2);
	queues_destroy(&connection);
	raw_destroy(&sniffer);
	raw_destroy(&ruled);
	raw_destroy(&blind);
}

/* The responder's default rule gets the frames that its netdev has not asked for. */
SCENARIO(default_rule_takes_the_rest)
{
	struct frame unclaimed = { .to = { { 2, 0xee, 0, 0, 0, 1 } } }, claimed = {};
	struct raw_queue raw = raw_create(node);
	struct rule rule = rule_of_type(IBV_FLOW_ATTR_ALL_DEFAULT);
	struct ibv_flow *flow = flow_create(raw.queues.qp, rule);
	struct ether_addr own = own_mac();
	struct ibv_wc seen;

	exchange(node, &own, &claimed.to, sizeof(own));
	if (node->requester) {
		raw_send(&raw, &claimed, 1);
		raw_send(&raw, &unclaimed, 2);
	}
	/* The peer's kernel may send to groups that this netdev is not in. */
	for (bool is_done = node->requester; !is_done;) {
		const uint8_t *bytes = (uint8_t *)raw.slots->addr + raw.next_slot * MAX_FRAME;

		await(raw.queues.recv_cq, raw.next_slot++, IBV_WC_SUCCESS);
		is_done = !memcmp(bytes, &unclaimed.to, ETH_ALEN);
		CHECK(is_done || bytes[0] & 1);
	}
	barrier(node);
	MUST(ibv_destroy_flow(flow));
	while (ibv_poll_cq(raw.queues.recv_cq, 1, &seen))
		;
	raw_destroy(&raw);
}

SCENARIO(raw_misuse)
{
	struct raw_queue raw = raw_create(node);
	struct queues datagrams = queues_create(node, settings_for(IBV_QPT_UD));
	struct rule rule = rule_for((struct frame){ .vlan = 1 }), twice = rule, tunnel = rule;
	size_t length = sizeof(struct ibv_flow_spec_eth);
	struct ibv_flow_spec_tunnel vxlan = { .type = IBV_FLOW_SPEC_VXLAN_TUNNEL, sizeof(vxlan) };

	memcpy(twice.specifications + length, rule.specifications, length);
	twice.attributes.size += length;
	twice.attributes.num_of_specs++;
	memcpy(tunnel.specifications, &vxlan, sizeof(vxlan));
	CHECK_REFUSED(ibv_create_flow(datagrams.qp, &rule.attributes), EOPNOTSUPP);
	CHECK_REFUSED(ibv_create_flow(raw.queues.qp, &twice.attributes), EINVAL);
	CHECK_REFUSED(ibv_create_flow(raw.queues.qp, &tunnel.attributes), EOPNOTSUPP);

	/* The first is shorter than an Ethernet header, and the second exceeds the MTU. */
	for (size_t bytes = 13; bytes < 10000; bytes += 9100) {
		struct buffer buffer = buffer_create(node, bytes);

		step("a frame of %zu bytes", bytes);
		post_send(&raw.queues, request(IBV_WR_SEND, &buffer.message, (struct target){}));
		await(raw.queues.send_cq, 0, IBV_WC_LOC_LEN_ERR);
		set_state(&raw.queues, IBV_QPS_RESET);
		queues_start(&raw.queues);
		region_destroy(buffer.region);
	}
	queues_destroy(&datagrams);
	raw_destroy(&raw);
}
