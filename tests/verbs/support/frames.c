// SPDX-License-Identifier: GPL-2.0-only OR MIT
#include "frames.h"

#include <arpa/inet.h>
#include <netinet/ether.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"

/* Room for a TCP header, and some data. */
#define SEGMENT_LENGTH 61
#define IPV4_NETWORK 0xc6336400 /* 198.51.100.0 */
#define IPV6_NETWORK 0x20, 0x01, 0x0d, 0xb8, 0xff, 0xff

#define APPEND(end, ...) mempcpy(end, &(__VA_ARGS__), sizeof(__VA_ARGS__))

struct ether_addr own_mac(void)
{
	FILE *file = MADE(fopen("/sys/class/net/eth0/address", "r"));
	char text[18];

	CHECK(fgets(text, sizeof(text), file));
	fclose(file);
	return *(struct ether_addr *)MADE(ether_aton(text));
}

size_t frame_build(const struct frame *frame, uint8_t serial, uint8_t bytes[MAX_FRAME])
{
	uint16_t segment[SEGMENT_LENGTH] = {
		htons(frame->source_port), htons(frame->destination_port),
	};
	uint8_t *end = APPEND(bytes, frame->to);

	end = APPEND(end, (struct ether_addr){ { 2, 0xff, 0, 0, 0, 1 } });
	if (frame->vlan)
		end = APPEND(end, (uint16_t[]){ htons(ETH_P_8021Q), htons(frame->vlan) });
	if (frame->ip_version == 4) {
		end = APPEND(end, (uint16_t){ htons(ETH_P_IP) });
		end = APPEND(end, (struct iphdr){
			.version = 4, .ihl = 5, .ttl = 1, .protocol = frame->protocol,
			.tot_len = htons(sizeof(struct iphdr) + SEGMENT_LENGTH),
			.saddr = htonl(IPV4_NETWORK | frame->source_host),
			.daddr = htonl(IPV4_NETWORK | frame->destination_host),
		});
	} else if (frame->ip_version == 6) {
		end = APPEND(end, (uint16_t){ htons(ETH_P_IPV6) });
		end = APPEND(end, (struct ip6_hdr){
			.ip6_flow = htonl(6 << 28), .ip6_plen = htons(SEGMENT_LENGTH),
			.ip6_nxt = frame->protocol, .ip6_hlim = 1,
			.ip6_src.s6_addr = { IPV6_NETWORK, [15] = frame->source_host },
			.ip6_dst.s6_addr = { IPV6_NETWORK, [15] = frame->destination_host },
		});
	} else {
		end = APPEND(end, (uint16_t){ htons(PLAIN_TYPE) });
	}
	end = mempcpy(end, segment, SEGMENT_LENGTH);
	end[-1] = serial;
	return end - bytes;
}

static uint8_t *slot_at(const struct raw_queue *raw, uint32_t index)
{
	return (uint8_t *)raw->slots->addr + index * MAX_FRAME;
}

static void post_slot(struct raw_queue *raw, uint32_t index)
{
	struct message slot = {
		{ { (uintptr_t)slot_at(raw, index), MAX_FRAME, raw->slots->lkey } }, .count = 1,
	};

	post_receive(&raw->queues, &slot, index);
}

struct raw_queue raw_create(struct node *node)
{
	struct raw_queue raw = { .queues = queues_create(node, settings_for(IBV_QPT_RAW_PACKET)) };
	uint32_t depth = raw.queues.settings.depth;

	raw.slots = region_create(node, depth * MAX_FRAME);
	queues_start(&raw.queues);
	for (uint32_t index = 0; index < depth; index++)
		post_slot(&raw, index);
	return raw;
}

void raw_destroy(struct raw_queue *raw)
{
	queues_destroy(&raw->queues);
	region_destroy(raw->slots);
}

void raw_send(struct raw_queue *raw, const struct frame *frame, uint8_t serial)
{
	uint8_t bytes[MAX_FRAME];
	struct message message = {
		{ { (uintptr_t)bytes, frame_build(frame, serial, bytes), 0 } }, .count = 1,
	};
	struct ibv_send_wr send = request(IBV_WR_SEND, &message, (struct target){});

	send.send_flags |= IBV_SEND_INLINE;
	complete(&raw->queues, send);
}

void raw_expect(struct raw_queue *raw, const struct frame *frame, uint8_t serial)
{
	uint8_t expected[MAX_FRAME];
	size_t length = frame_build(frame, serial, expected);
	uint32_t index = raw->next_slot++ % raw->queues.settings.depth;

	CHECK_EQ(await(raw->queues.recv_cq, index, IBV_WC_SUCCESS).byte_len, length);
	CHECK_EQ(slot_at(raw, index)[length - 1], serial);
	CHECK(!memcmp(slot_at(raw, index), expected, length));
	post_slot(raw, index);
}

#define MASK(field) ((field) ? ~0 : 0)

struct rule rule_for(struct frame wanted)
{
	struct rule rule = rule_of_type(IBV_FLOW_ATTR_NORMAL);
	struct ibv_flow_spec_eth link = {
		IBV_FLOW_SPEC_ETH, sizeof(link),
		.val = { .vlan_tag = htons(wanted.vlan) },
		.mask = { .vlan_tag = htons(MASK(wanted.vlan) & 0xfff) },
	};
	struct ibv_flow_spec_ipv4 ipv4 = {
		IBV_FLOW_SPEC_IPV4, sizeof(ipv4),
		{ htonl(IPV4_NETWORK | wanted.source_host),
		  htonl(IPV4_NETWORK | wanted.destination_host) },
		{ MASK(wanted.source_host), MASK(wanted.destination_host) },
	};
	struct ibv_flow_spec_ipv6 ipv6 = {
		IBV_FLOW_SPEC_IPV6, sizeof(ipv6),
		{ .src_ip[15] = wanted.source_host, .dst_ip[15] = wanted.destination_host },
		{ .src_ip[15] = MASK(wanted.source_host),
		  .dst_ip[15] = MASK(wanted.destination_host) },
	};
	struct ibv_flow_spec_tcp_udp ports = {
		wanted.protocol == IPPROTO_TCP ? IBV_FLOW_SPEC_TCP : IBV_FLOW_SPEC_UDP, sizeof(ports),
		{ htons(wanted.destination_port), htons(wanted.source_port) },
		{ MASK(wanted.destination_port), MASK(wanted.source_port) },
	};

	memcpy(link.val.dst_mac, &wanted.to, ETH_ALEN);
	memset(link.mask.dst_mac, MASK(wanted.to.ether_addr_octet[0]), ETH_ALEN);

	uint8_t *end = APPEND(rule.specifications, link);

	if (wanted.ip_version)
		end = wanted.ip_version == 4 ? APPEND(end, ipv4) : APPEND(end, ipv6);
	if (wanted.protocol)
		end = APPEND(end, ports);
	rule.attributes.num_of_specs = 1 + !!wanted.ip_version + !!wanted.protocol;
	rule.attributes.size = end - (uint8_t *)&rule;
	return rule;
}

struct rule rule_of_type(enum ibv_flow_attr_type type)
{
	return (struct rule){
		.attributes = { .type = type, .size = sizeof(struct ibv_flow_attr), .port = PORT },
	};
}

struct ibv_flow *flow_create(struct ibv_qp *qp, struct rule rule)
{
	return MADE(ibv_create_flow(qp, &rule.attributes));
}
