// SPDX-License-Identifier: GPL-2.0-only OR MIT
/* Work queues, and receive-side scaling over them. */
#include "scenario.h"
#include "support/frames.h"

#define LOG_QUEUES 2
#define QUEUES (1 << LOG_QUEUES)
#define FRAMES 64
#define KEY_LENGTH 40
#define IPV4_ADDRESSES 26

/* Computes the hash bit by bit, as its definition reads. */
static uint32_t toeplitz(const uint8_t *key, const uint8_t *input, size_t length)
{
	uint32_t hash = 0, window = key[0] << 24 | key[1] << 16 | key[2] << 8 | key[3];

	for (size_t bit = 0; bit < 8 * length; bit++) {
		if (input[bit / 8] & 0x80 >> bit % 8)
			hash ^= window;
		window = window << 1 | (key[4 + bit / 8] >> (7 - bit % 8) & 1);
	}
	return hash;
}

static void set_wq_state(struct ibv_wq *wq, enum ibv_wq_state state)
{
	MUST(ibv_modify_wq(wq, &(struct ibv_wq_attr){
		.attr_mask = IBV_WQ_ATTR_STATE, .wq_state = state,
	}));
}

static void post_to(struct ibv_wq *wq, struct ibv_mr *room, uint64_t id)
{
	struct ibv_sge piece = { (uintptr_t)room->addr, MAX_FRAME, room->lkey };
	struct ibv_recv_wr *refused, receive = { id, .sg_list = &piece, .num_sge = 1 };

	MUST(ibv_post_wq_recv(wq, &receive, &refused));
}

SCENARIO(hash_chooses_the_work_queue)
{
	struct raw_queue sender = raw_create(node);
	struct ibv_mr *room = region_create(node, MAX_FRAME);
	struct ibv_cq *cq = MADE(ibv_create_cq(node->context, 2 * QUEUES, NULL, NULL, 0));
	struct ibv_wq_init_attr wq_init = { .max_wr = 1, .max_sge = 1, .pd = node->pd, .cq = cq };
	struct ibv_wq *queues[QUEUES];
	uint8_t key[KEY_LENGTH];
	unsigned int used = 0;

	for (int i = 0; i < KEY_LENGTH; i++)
		key[i] = 37 * i * i + 11;
	FOR_EACH(wq, queues) {
		*wq = MADE(ibv_create_wq(node->context, &wq_init));
		set_wq_state(*wq, IBV_WQS_RDY);
		post_to(*wq, room, wq - queues);
	}

	struct ibv_rwq_ind_table_init_attr table_init = { LOG_QUEUES, queues, 0 };
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE |
			     IBV_QP_INIT_ATTR_RX_HASH,
		.pd = node->pd,
		.rwq_ind_tbl = MADE(ibv_create_rwq_ind_table(node->context, &table_init)),
		.rx_hash_conf = {
			IBV_RX_HASH_FUNC_TOEPLITZ, KEY_LENGTH, key,
			IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4 |
			IBV_RX_HASH_SRC_PORT_UDP | IBV_RX_HASH_DST_PORT_UDP,
		},
	};
	struct ibv_qp *qp = MADE(ibv_create_qp_ex(node->context, &init));
	struct frame frame = { .to = own_mac(), IP(4, 0, 2), PORTS(UDP, 0, 7000) };
	struct ibv_flow *flow = flow_create(qp, rule_for(frame));

	for (int serial = 1; serial <= FRAMES; serial++) {
		uint8_t bytes[MAX_FRAME];

		step("frame %d", serial);
		frame.source_host = serial;
		frame.source_port = 1009 * serial;

		size_t length = frame_build(&frame, serial, bytes);
		uint32_t index = toeplitz(key, bytes + IPV4_ADDRESSES, 12) % QUEUES;

		raw_send(&sender, &frame, serial);
		CHECK_EQ(await(cq, index, IBV_WC_SUCCESS).byte_len, length);
		CHECK(!memcmp(room->addr, bytes, length));
		post_to(queues[index], room, index);
		used |= 1 << index;
	}
	CHECK_EQ(used, (1 << QUEUES) - 1);

	step("each object holds those below it");
	CHECK_EQ(ibv_destroy_wq(queues[0]), EBUSY);
	CHECK_EQ(ibv_destroy_rwq_ind_table(init.rwq_ind_tbl), EBUSY);
	CHECK_EQ(ibv_destroy_cq(cq), EBUSY);

	step("the error state flushes");
	set_wq_state(queues[1], IBV_WQS_ERR);
	await(cq, 1, IBV_WC_WR_FLUSH_ERR);

	MUST(ibv_destroy_flow(flow));
	MUST(ibv_destroy_qp(qp));
	MUST(ibv_destroy_rwq_ind_table(init.rwq_ind_tbl));
	FOR_EACH(wq, queues)
		MUST(ibv_destroy_wq(*wq));
	MUST(ibv_destroy_cq(cq));
	region_destroy(room);
	raw_destroy(&sender);
}
