// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* UD multicast. The requester sends to a group, which has members at both ends. */
#include <netinet/ip.h>
#include <rdma/rdma_cma.h>

#include "scenario.h"

#define MULTICAST_QPN 0xffffff
#define LENGTH 1000

struct member {
	struct queues queues;
	struct buffer header;
	struct buffer data;
};

static union ibv_gid ipv4_group(uint8_t number)
{
	return (union ibv_gid){ .raw = { [10] = 0xff, 0xff, 239, 192, 0, number } };
}

/* One of the organisation-local groups, in the node's IP version. */
static union ibv_gid group_number(const struct node *node, uint8_t number)
{
	union ibv_gid ipv6 = { .raw = { 0xff, 0x18, [15] = number } };

	return is_ipv4(node) ? ipv4_group(number) : ipv6;
}

static struct member member_create(struct queues queues)
{
	return (struct member){
		.queues = queues,
		.header = buffer_create(queues.node, sizeof(struct ibv_grh)),
		.data = buffer_create(queues.node, LENGTH),
	};
}

static void member_destroy(struct member *member)
{
	region_destroy(member->header.region);
	region_destroy(member->data.region);
}

static void expect(struct member *member)
{
	struct message both = {
		.pieces = { member->header.message.pieces[0], member->data.message.pieces[0] },
		.count = 2,
	};

	post_receive(&member->queues, &both, 0);
}

static void transmit(struct queues *queues, struct ibv_ah *ah, uint32_t qkey, unsigned int seed)
{
	struct buffer data = buffer_create(queues->node, LENGTH);
	struct ibv_send_wr wr = request(IBV_WR_SEND, &data.message, (struct target){});

	message_fill(&data.message, seed);
	wr = addressed(wr, ah, MULTICAST_QPN);
	wr.wr.ud.remote_qkey = qkey;
	complete(queues, wr);
	region_destroy(data.region);
}

/* Checks that the member's next datagram has this seed's pattern, and was sent to this group. */
static void receive(struct member *member, union ibv_gid group, unsigned int seed)
{
	struct ibv_wc done = await(member->queues.recv_cq, 0, IBV_WC_SUCCESS);
	size_t address_length = is_ipv4(member->queues.node) ? 4 : 16;
	const uint8_t *grh = (void *)member->header.message.pieces[0].addr;

	CHECK_EQ(done.byte_len, sizeof(struct ibv_grh) + LENGTH);
	message_check(&member->data.message, seed);
	/* An IPv4 header and a GRH both end with the destination address. */
	CHECK(!memcmp(grh + sizeof(struct ibv_grh) - address_length,
		      group.raw + sizeof(group) - address_length, address_length));
}

static uint8_t hop_limit_seen_by(const struct member *member)
{
	const struct ibv_grh *grh = (void *)member->header.message.pieces[0].addr;
	const struct iphdr *ipv4 = (const struct iphdr *)(grh + 1) - 1;

	return is_ipv4(member->queues.node) ? ipv4->ttl : grh->hop_limit;
}

static void send_to_group(struct queues *queues, union ibv_gid group, unsigned int seed)
{
	struct node towards = *queues->node;

	barrier(queues->node);
	if (!towards.requester)
		return;
	towards.peer_gid = group;

	struct ibv_ah *ah = address_of_peer(&towards);

	transmit(queues, ah, QKEY, seed);
	MUST(ibv_destroy_ah(ah));
}

/*
 * Each member has one receive posted. So a member has missed a datagram, as it should after
 * detaching, if that receive gets a later one.
 */
SCENARIO(attach_and_detach)
{
	const union ibv_gid first = group_number(node, 1), second = group_number(node, 2);
	struct queues sender = queues_connect(node, settings_for(IBV_QPT_UD));
	struct queues connected = queues_create(node, defaults);
	struct member members[3];

	FOR_EACH(member, members) {
		*member = member_create(queues_connect(node, settings_for(IBV_QPT_UD)));
		MUST(ibv_attach_mcast(member->queues.qp, &first, 0));
		expect(member);
	}

	step("each member gets one copy, though it has attached twice");
	MUST(ibv_attach_mcast(members[1].queues.qp, &first, 0));
	send_to_group(&sender, first, 1);
	FOR_EACH(member, members) {
		receive(member, first, 1);
		CHECK_EQ(hop_limit_seen_by(member), PATH_HOP_LIMIT);
		expect(member);
	}

	step("one member changes groups");
	MUST(ibv_detach_mcast(members[0].queues.qp, &first, 0));
	MUST(ibv_attach_mcast(members[0].queues.qp, &second, 0));
	send_to_group(&sender, group_number(node, 3), 2);
	send_to_group(&sender, first, 3);
	send_to_group(&sender, second, 4);
	receive(&members[0], second, 4);
	receive(&members[1], first, 3);
	receive(&members[2], first, 3);

	step("mistakes");
	CHECK_EQ(ibv_detach_mcast(members[0].queues.qp, &first, 0), EINVAL);
	CHECK_EQ(ibv_attach_mcast(members[0].queues.qp, &node->gid, 0), EINVAL);
	CHECK_EQ(ibv_attach_mcast(connected.qp, &first, 0), EINVAL);
	CHECK_EQ(ibv_destroy_qp(members[0].queues.qp), EBUSY);

	FOR_EACH(member, members) {
		MUST(ibv_detach_mcast(member->queues.qp, member == members ? &second : &first, 0));
		queues_destroy(&member->queues);
		member_destroy(member);
	}
	queues_destroy(&connected);
	queues_destroy(&sender);
}

static struct sockaddr_in ipv4_address(union ibv_gid gid)
{
	struct sockaddr_in address = { .sin_family = AF_INET };

	memcpy(&address.sin_addr, &gid.raw[12], sizeof(address.sin_addr));
	return address;
}

/*
 * Both ends join, so the sender receives its own datagrams too. After leaving one group, an end
 * receives only from the other.
 */
SCENARIO(joins_through_rdma_cm)
{
	struct sockaddr_in own = ipv4_address(node->address), groups[2];
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_UD, .cap = { 4, 4, 2, 2, 0 } };
	struct rdma_ud_param ways[2];
	struct node joined = *node;
	struct ibv_ah *ahs[2];
	struct rdma_cm_id *id;

	MUST(rdma_create_id(NULL, &id, NULL, RDMA_PS_UDP));
	MUST(rdma_bind_addr(id, (struct sockaddr *)&own));
	MUST(rdma_create_qp(id, NULL, &init));
	joined.pd = id->pd;

	struct member member = member_create((struct queues){
		.node = &joined, .qp = id->qp, .send_cq = id->send_cq, .recv_cq = id->recv_cq,
	});

	for (int i = 0; i < 2; i++) {
		step("group %d", i);
		groups[i] = ipv4_address(ipv4_group(1 + i));
		MUST(rdma_join_multicast(id, (struct sockaddr *)&groups[i], NULL));
		ways[i] = id->event->param.ud;
		MUST(rdma_ack_cm_event(id->event));
		id->event = NULL;
		ahs[i] = MADE(ibv_create_ah(id->pd, &ways[i].ah_attr));
		expect(&member);
		barrier(node);
		if (node->requester)
			transmit(&member.queues, ahs[i], ways[i].qkey, i);
		receive(&member, ways[i].ah_attr.grh.dgid, i);
	}

	step("after leaving the first");
	MUST(rdma_leave_multicast(id, (struct sockaddr *)&groups[0]));
	expect(&member);
	barrier(node);
	for (int i = 0; node->requester && i < 2; i++)
		transmit(&member.queues, ahs[i], ways[i].qkey, 10 + i);
	receive(&member, ways[1].ah_attr.grh.dgid, 11);

	MUST(rdma_leave_multicast(id, (struct sockaddr *)&groups[1]));
	FOR_EACH(ah, ahs)
		MUST(ibv_destroy_ah(*ah));
	member_destroy(&member);
	rdma_destroy_qp(id);
	MUST(rdma_destroy_id(id));
}
