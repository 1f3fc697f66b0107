// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* UD: the data, the GRH, the Q_Key, and a reply to the address that a completion gives. */
#include <arpa/inet.h>
#include <netinet/ip.h>
#include <string.h>

#include "scenario.h"

#define UD_MTU 4096

struct station {
	struct queues queues;
	struct ibv_mr *header;
	struct ibv_mr *data;
};

static struct station station_create(struct node *node)
{
	return (struct station){
		.queues = queues_connect(node, settings_for(IBV_QPT_UD)),
		.header = region_create(node, sizeof(struct ibv_grh)),
		.data = region_create(node, UD_MTU),
	};
}

static void station_destroy(struct station *station)
{
	queues_destroy(&station->queues);
	region_destroy(station->header);
	region_destroy(station->data);
}

/* Sends the seed's pattern. If the seed is odd, it is also sent as immediate data. */
static void transmit(struct station *station, struct ibv_ah *ah, uint32_t qkey, size_t length,
		     unsigned int seed)
{
	struct ibv_mr *region = region_create(station->queues.node, length);
	struct message message = message_place(region, length, 1 + seed % 4, seed);
	struct ibv_send_wr wr = request(seed % 2 ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND, &message,
					(struct target){});

	message_fill(&message, seed);
	wr.imm_data = htonl(seed);
	wr = addressed(wr, ah, station->queues.peer_qpn);
	wr.wr.ud.remote_qkey = qkey;
	CHECK_EQ(complete(&station->queues, wr).opcode, IBV_WC_SEND);
	region_destroy(region);
}

/*
 * Posts a receive with a separate piece for the GRH, and returns the message that will hold the
 * data.
 */
static struct message expect(struct station *station, size_t length, unsigned int seed)
{
	struct message data = message_place(station->data, length, 1 + seed % 3, ~seed);
	struct message all = { .count = 1 + data.count };

	all.pieces[0] = (struct ibv_sge){
		(uintptr_t)station->header->addr, sizeof(struct ibv_grh), station->header->lkey
	};
	memcpy(&all.pieces[1], data.pieces, data.count * sizeof(*data.pieces));
	memset(station->header->addr, 0, sizeof(struct ibv_grh));
	post_receive(&station->queues, &all, seed);
	return data;
}

/* The GRH holds the packet's IPv6 header, or its IPv4 header in the last 20 bytes. */
static void check_addresses(const struct node *node, const struct ibv_grh *grh)
{
	const struct iphdr *ipv4 = (const struct iphdr *)(grh + 1) - 1;

	if (is_ipv4(node)) {
		CHECK_EQ(ipv4->version, 4);
		CHECK(!memcmp(&ipv4->saddr, &node->peer_gid.raw[12], sizeof(ipv4->saddr)));
		CHECK(!memcmp(&ipv4->daddr, &node->gid.raw[12], sizeof(ipv4->daddr)));
	} else {
		CHECK_EQ(ntohl(grh->version_tclass_flow) >> 28, 6);
		CHECK(!memcmp(&grh->sgid, &node->peer_gid, sizeof(grh->sgid)));
		CHECK(!memcmp(&grh->dgid, &node->gid, sizeof(grh->dgid)));
	}
}

static struct ibv_wc receive(struct station *station, const struct message *data, unsigned int seed)
{
	struct ibv_wc done = await(station->queues.recv_cq, seed, IBV_WC_SUCCESS);
	const struct node *node = station->queues.node;

	message_check(data, seed);
	if (node->is_global)
		check_addresses(node, station->header->addr);
	CHECK_EQ(done.opcode, IBV_WC_RECV);
	CHECK_EQ(done.byte_len, sizeof(struct ibv_grh) + data->length);
	CHECK_EQ(done.src_qp, station->queues.peer_qpn);
	CHECK_EQ(done.slid, node->peer_lid);
	CHECK_EQ(!!(done.wc_flags & IBV_WC_GRH), node->is_global);
	CHECK_EQ(!!(done.wc_flags & IBV_WC_WITH_IMM), seed % 2);
	if (seed % 2)
		CHECK_EQ(ntohl(done.imm_data), seed);
	return done;
}

SCENARIO(datagram_sizes)
{
	static const size_t lengths[] = { 0, 1, 2, 3, 4, 255, 256, 257, 1024, UD_MTU - 1, UD_MTU };
	struct station station = station_create(node);
	unsigned int seed = 0;

	FOR_EACH(length, lengths) {
		unsigned int ask = ++seed, answer = ask + 1001;
		struct message data = expect(&station, *length, node->requester ? answer : ask);
		struct ibv_ah *ah;

		step("%zu bytes", *length);
		barrier(node);
		if (node->requester) {
			ah = address_of_peer(node);
			transmit(&station, ah, QKEY, *length, ask);
			receive(&station, &data, answer);
		} else {
			struct ibv_wc done = receive(&station, &data, ask);
			struct ibv_grh *grh = station.header->addr;

			ah = MADE(ibv_create_ah_from_wc(node->pd, &done, grh, PORT));
			transmit(&station, ah, QKEY, *length, answer);
		}
		MUST(ibv_destroy_ah(ah));
	}
	station_destroy(&station);
}

/* A datagram with a wrong Q_Key is dropped, so the only receive goes to the second datagram. */
SCENARIO(wrong_qkey)
{
	struct station station = station_create(node);

	if (node->requester) {
		struct ibv_ah *ah = address_of_peer(node);

		barrier(node);
		transmit(&station, ah, QKEY + 1, 100, 1);
		transmit(&station, ah, QKEY, 100, 2);
		MUST(ibv_destroy_ah(ah));
	} else {
		struct message data = expect(&station, 100, 2);

		barrier(node);
		receive(&station, &data, 2);
	}
	station_destroy(&station);
}

/* The receiver finds the address handle's traffic class and flow label in the IP header. */
SCENARIO(header_fields_in_the_grh)
{
	struct station station = station_create(node);
	struct message data = expect(&station, 100, 1);
	const struct ibv_grh *grh = station.header->addr;
	const struct iphdr *ipv4 = (const struct iphdr *)(grh + 1) - 1;

	node->traffic_class = 0xb8;
	node->flow_label = 0xabcde;

	struct ibv_ah *ah = address_of_peer(node);

	barrier(node);
	transmit(&station, ah, QKEY, 100, 1);
	receive(&station, &data, 1);
	if (is_ipv4(node)) {
		CHECK_EQ(ipv4->tos, 0xb8);
		CHECK_EQ(ipv4->ttl, ROUTE_HOP_LIMIT);
	} else {
		CHECK_EQ(ntohl(grh->version_tclass_flow), 0x6b8abcde);
		CHECK_EQ(grh->hop_limit, ROUTE_HOP_LIMIT);
	}
	MUST(ibv_destroy_ah(ah));
	station_destroy(&station);
}

/*
 * On InfiniBand, the receiver sees the service level and GRH fields of the sender's path, and a
 * query of a queue pair returns that queue pair's own path.
 */
SCENARIO(infiniband_addresses)
{
	struct station station = station_create(node);
	struct message data = expect(&station, 100, 1);
	const struct ibv_grh *grh = station.header->addr;
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr queried;

	node->service_level = 5;
	node->traffic_class = 0xb8;
	node->flow_label = 0xabcde;

	struct ibv_ah *ah = address_of_peer(node);

	barrier(node);
	transmit(&station, ah, QKEY, 100, 1);
	CHECK_EQ(receive(&station, &data, 1).sl, 5);
	if (node->is_global) {
		CHECK_EQ(ntohl(grh->version_tclass_flow), 0x6b8abcde);
		CHECK_EQ(grh->hop_limit, PATH_HOP_LIMIT);
	}
	MUST(ibv_destroy_ah(ah));
	station_destroy(&station);

	struct queues queues = queues_connect(node, defaults);

	MUST(ibv_query_qp(queues.qp, &queried, IBV_QP_AV, &init));
	CHECK_EQ(queried.ah_attr.dlid, node->peer_lid);
	CHECK_EQ(queried.ah_attr.sl, 5);
	CHECK_EQ(queried.ah_attr.is_global, node->is_global);
	if (node->is_global)
		CHECK(!memcmp(&queried.ah_attr.grh.dgid, &node->peer_gid, sizeof(node->peer_gid)));
	queues_destroy(&queues);
}

/* A datagram over the MTU fails its send queue, and no packet leaves. */
SCENARIO(datagram_over_the_mtu)
{
	struct station station = station_create(node);
	struct message data = expect(&station, UD_MTU, 2);
	struct buffer longer = buffer_create(node, UD_MTU + 1);
	struct ibv_send_wr send = request(IBV_WR_SEND, &longer.message, (struct target){});
	struct ibv_ah *ah = address_of_peer(node);

	barrier(node);
	post_send(&station.queues, addressed(send, ah, station.queues.peer_qpn));
	await(station.queues.send_cq, 0, IBV_WC_LOC_LEN_ERR);
	CHECK_EQ(state_of(&station.queues), IBV_QPS_SQE);
	set_state(&station.queues, IBV_QPS_RTS);
	transmit(&station, ah, QKEY, UD_MTU, 2);
	receive(&station, &data, 2);
	MUST(ibv_destroy_ah(ah));
	region_destroy(longer.region);
	station_destroy(&station);
}
